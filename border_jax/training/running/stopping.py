"""Reasons to stop that come from outside, and what happens when an env keeps the loop from hearing them."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FrameType

from border_jax.distributed import is_distributed
from border_jax.envs import watch as env_watch
from border_jax.envs.watch import CURRENT_WATCH, EnvWatch
from border_jax.utils.processes import STOP_SIGNALS

logger = logging.getLogger(__name__)
_LEAST_SECONDS_OF_WORK = 1.0
_ECHO_SECONDS = 0.5  # Launchers such as `timeout` pass on a signal that the whole group got anyway.
_GRACE_SECONDS = 2.0  # An env has so long to return after a signal, and again after it was interrupted.
_LOOK_SECONDS = 0.25
_UNDO: list[Callable[[], object]] = []


def _put_back(undo: list[Callable[[], object]]) -> None:
    for step in undo:
        step()
    _UNDO.clear()


# A process that an env forks must not pass its own signals off as the trainer's.
os.register_at_fork(after_in_child=lambda: _put_back(_UNDO))


class StopRequests:
    """A stop signal sets a flag, which the loop reads between chunks.

    An env that does not return is then interrupted. If it is deaf to that too, a thread calls `rescue` and exits.
    """

    def __init__(self, deadline: float | None = None) -> None:
        """`deadline` is on `time.monotonic`."""
        self.signal: int | None = None
        self.rescue: Callable[[], object] = lambda: None
        self._deadline, self._signalled_at = deadline, 0.0
        self._watch, self._handled = EnvWatch(), False

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(CURRENT_WATCH.reset, CURRENT_WATCH.set(self._watch))
            news, bell = map(stack.enter_context, socket.socketpair())
            news.settimeout(_LOOK_SECONDS)
            bell.setblocking(False)
            if threading.current_thread() is threading.main_thread():
                _UNDO[:] = [
                    partial(signal.signal, n, signal.signal(n, self._handle) or signal.SIG_DFL) for n in STOP_SIGNALS
                ]
                # Python runs no handler while the env is inside a C call, but this still rings.
                before = signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
                _UNDO.append(partial(signal.set_wakeup_fd, before))
                stack.callback(_put_back, _UNDO.copy())
            watchdog = threading.Thread(target=self._keep_watch, args=(news,), name="watchdog", daemon=True)
            watchdog.start()
            stack.callback(watchdog.join)
            stack.callback(bell.send, b"\0")
            yield

    def _note(self, number: int) -> None:
        if self.signal is None:
            self._signalled_at, self.signal = time.monotonic(), number

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._note(number)
        again, self._handled = self._handled, True
        if again and number == signal.SIGINT and time.monotonic() - self._signalled_at > _ECHO_SECONDS:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the save.
        self._watch.interrupt(frame)

    def _keep_watch(self, news: socket.socket) -> None:
        watch, warned = self._watch, None
        while True:
            with suppress(TimeoutError):
                if not (number := news.recv(1)[0]):
                    return
                if number in STOP_SIGNALS:
                    self._note(number)
            now, since = time.monotonic(), watch.since
            if since is not None and since != warned and now - since > env_watch.STALL_SECONDS:
                warned = since
                logger.warning(
                    "%s has not returned for %d s. SIGTERM saves the run and ends it.", watch.name, now - since
                )
            # Several processes can only save together, at the end of a chunk.
            if self.signal and now - self._signalled_at > _GRACE_SECONDS and not is_distributed():
                self._give_up(self.signal, 0 if since is None else now - max(since, self._signalled_at))

    def _give_up(self, number: int, seconds_in_env: float) -> None:
        watch = self._watch
        watch.give_up = True
        if seconds_in_env > 2 * _GRACE_SECONDS and watch.turn.acquire(blocking=False):
            try:
                self.rescue()
            except Exception as error:
                logger.error("%s", error)
                os._exit(1)
            os._exit(128 + number)
        if seconds_in_env > _GRACE_SECONDS / 2:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def start_work(self) -> None:
        """Even a limit that start-up has used up lets some work happen, or resubmitting would never end."""
        if self._deadline is not None:
            self._deadline = max(self._deadline, time.monotonic() + _LEAST_SECONDS_OF_WORK)

    @property
    def out_of_time(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline
