"""Keeping a sweep's jobs going until all have ended, or a signal asks them to."""

import logging
import signal
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from border_jax.sweeps.engines import Engine
from border_jax.sweeps.job import Advanced, Ended, Reporter, Scored, Share, Warned, pack
from border_jax.utils.processes import STOP_SIGNALS, raise_for_signal

logger = logging.getLogger(__name__)
Task = Callable[[Reporter], Any]

MAX_RESTARTS = 3
_SECONDS_BETWEEN_LOOKS = 0.1


class Runner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._signal: int | None = None
        self._warnings: set[str] = set()
        self._running: dict[str, tuple[Any, Share]] = {}

    def run(
        self, tasks: Iterable[tuple[str, Task]], shares: Sequence[Share], retries: int = 0
    ) -> Generator[tuple[str, Advanced | Scored | Ended], None, None]:
        """Run the tasks, and yield each one's progress and its end, by name.

        After a stop signal, raises once all have saved.

        A task is taken from `tasks` only when there is room for it. One that fails is continued `retries` times,
        unless its input was bad.
        """
        tasks, free, failures, packed = iter(tasks), list(shares), Counter[str](), dict[str, Any]()
        waiting, running = deque[str](), self._running
        with self._listening(running):
            while True:
                while free and not self._signal:
                    if not waiting and (task := next(tasks, None)):
                        waiting.append(task[0])
                        packed[task[0]] = pack(task[1])
                    if not waiting:
                        break
                    name, share = waiting.popleft(), free.pop(0)
                    running[name] = self._engine.start(packed[name], share), share
                if not running:
                    break
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                for name, message in self._news(running):
                    if isinstance(message, Ended):
                        job, share = running.pop(name)
                        job.close()
                        free.append(share)
                        if message.lost and self._signal:
                            continue
                        failed = bool(message.error) and not message.bad_input
                        failures[name] += failed
                        allowed = MAX_RESTARTS if message.lost else retries
                        if failed and failures[name] <= allowed and name not in self._asked_to_stop:
                            logger.warning("%s: %s; continuing it from its last checkpoint", name, message.error)
                            waiting.appendleft(name)
                            continue
                    yield name, message
        raise_for_signal(self._signal)

    def stop(self, name: str) -> None:
        """Ask that task to save and end."""
        if name in self._running and name not in self._asked_to_stop:
            self._asked_to_stop.add(name)
            self._running[name][0].stop()

    def _news(self, running: dict[str, tuple[Any, Share]]) -> Iterator[tuple[str, Advanced | Scored | Ended]]:
        for name, (job, _) in list(running.items()):
            if self._signal:
                self.stop(name)
            for message in job.poll():
                if not isinstance(message, Warned):
                    yield name, message
                elif message.text not in self._warnings:  # Every seed would say the same.
                    self._warnings.add(message.text)
                    logger.warning("%s: %s", name, message.text)

    @contextmanager
    def _listening(self, running: dict[str, tuple[Any, Share]]) -> Iterator[None]:
        self._asked_to_stop: set[str] = set()
        with ExitStack() as stack:
            stack.callback(lambda: [job.close() for job, _ in running.values()])
            if threading.current_thread() is threading.main_thread():
                for number in STOP_SIGNALS:
                    stack.callback(signal.signal, number, signal.signal(number, self._handle) or signal.SIG_DFL)
            yield

    def _handle(self, number: int, frame: object) -> None:
        if self._signal is None:
            self._signal, self._signalled_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at > 1:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the saves.
