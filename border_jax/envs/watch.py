"""Which call to a host env is under way, so that one that hangs can be named, and given up."""

import threading
import time
from contextvars import ContextVar

STALL_SECONDS = 60.0  # before a warning names the env


class Abandoned(BaseException):
    """Work gave way to a request to stop. An env's own `except Exception` must not catch it."""


class EnvWatch:
    """The training thread holds `turn` except inside an env, so whoever takes it has the run to themselves."""

    def __init__(self) -> None:
        self.name, self.give_up = "", False
        self.since: float | None = None
        self.turn = threading.Lock()
        self.turn.acquire()

    def __call__(self, name: str) -> "EnvWatch":
        self.name = name
        return self

    def __enter__(self) -> None:
        if self.give_up:
            raise Abandoned
        self.turn.release()
        self.since = time.monotonic()

    def __exit__(self, *exception: object) -> None:
        if self.since is not None:
            self.since = None
            self.turn.acquire()

    def interrupt(self) -> None:
        """From a signal handler, which runs in the training thread."""
        if self.give_up and self.since is not None:
            self.__exit__()
            raise Abandoned


CURRENT_WATCH: ContextVar[EnvWatch | None] = ContextVar("watch", default=None)
