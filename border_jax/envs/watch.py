"""Which call to a host env is under way, so that one that hangs can be named, and given up."""

import threading
import time
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from types import FrameType

STALL_SECONDS = 60.0  # After that, a warning names the env.


class Abandoned(BaseException):
    """Work gave way to a request to stop. An env's own `except Exception` must not catch it."""


class EnvWatch:
    """The training thread holds `turn` except inside an env, so whoever takes it has the run to themselves."""

    def __init__(self) -> None:
        self.name, self.give_up = "", False
        self.since: float | None = None
        self.turn = threading.Lock()
        self.turn.acquire()

    def __call__(self, name: str, optional: bool = True) -> "EnvWatch":
        """An optional call is not even begun once the run has given up."""
        if self.give_up and optional:
            raise Abandoned
        self.name = name
        return self

    def __enter__(self) -> None:
        self.turn.release()
        self.since = time.monotonic()

    def __exit__(self, *exception: object) -> None:
        self.since = None
        self.turn.acquire()

    def interrupt(self, frame: FrameType | None) -> None:
        """A signal handler calls this in the training thread, which may be inside one of the two methods above."""
        if self.give_up and self.since is not None and frame and frame.f_globals is not globals():
            raise Abandoned


CURRENT_WATCH: ContextVar[EnvWatch | None] = ContextVar("watch", default=None)


def watched(name: str, optional: bool = True) -> AbstractContextManager[None]:
    watch = CURRENT_WATCH.get()
    return watch(name, optional) if watch and watch.since is None else nullcontext()
