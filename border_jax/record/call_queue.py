"""Makes one recorder's calls, in order and on a thread of its own, so that a dead server holds up only itself."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

MAX_WAITING = 100_000  # With more calls than this waiting, the oldest give way.
_SLOW_SECONDS = 0.1


class CallQueue:
    def __init__(self, name: str, threaded: bool) -> None:
        self.name, self.moved_at = name, 0.0
        self._threaded, self._closed, self._slow = threaded, False, False
        self._jobs: OrderedDict[Hashable, Callable[[], None]] = OrderedDict()
        self._job: Callable[[], None] | None = None
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return bool(self._job or self._jobs)

    @property
    def keeps_up(self) -> bool:
        return not (self.busy or self._slow)

    def send(self, job: Callable[[], None], key: Hashable = None) -> None:
        """A job replaces a waiting one with the same key."""
        if not self._threaded:
            job()
            return
        with self._changed:
            self._jobs.pop(key, None)
            self._jobs[key or object()] = job
            if len(self._jobs) > MAX_WAITING:
                self._jobs.popitem(last=False)
            self._changed.notify_all()
        if not self._thread:
            self._thread = threading.Thread(target=self._work, name=self.name, daemon=True)
            self._thread.start()

    def wait(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self.busy, seconds)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._job = None
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._jobs or self._closed)
                if self._closed:
                    return
                job = self._job = self._jobs.popitem(last=False)[1]
            began = time.monotonic()
            job()
            self.moved_at = time.monotonic()
            self._slow = self.moved_at - began > _SLOW_SECONDS
