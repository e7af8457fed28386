"""Reasons to stop that come from outside: signals and the time limit."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from border_jax.utils.processes import STOP_SIGNALS

_LEAST_SECONDS_OF_WORK = 1.0
_ECHO_SECONDS = 0.5  # launchers such as `timeout` pass on a signal that the whole group got anyway


class StopRequests:
    """While entered, a stop signal only sets a flag, which the loop reads between chunks."""

    def __init__(self, deadline: float | None = None) -> None:
        """`deadline` is on `time.monotonic`."""
        self.signal: int | None = None
        self._deadline, self._signalled_at = deadline, 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._signalled_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at > _ECHO_SECONDS:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait, as for an env that hangs

    def start_work(self) -> None:
        """Even a limit that start-up has used up lets some work happen, or resubmitting would never end."""
        if self._deadline is not None:
            self._deadline = max(self._deadline, time.monotonic() + _LEAST_SECONDS_OF_WORK)

    @property
    def out_of_time(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline


def raise_for_signal(number: int | None) -> None:
    """After the save, end the program as the signal asked."""
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    if number:
        raise SystemExit(128 + number)
