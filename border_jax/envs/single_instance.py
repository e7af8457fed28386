"""`single_instance`: within a scope the env is made once, and whoever asks for it borrows that one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_held: ContextVar[list[Any] | None] = ContextVar("held", default=None)


@contextmanager
def keeping_the_instance() -> Iterator[None]:
    """It closes the env at its end."""
    held: list[Any] = []
    before = _held.set(held)
    try:
        yield
    finally:
        _held.reset(before)
        close_the_instance(held)


def close_the_instance(held: list[Any] | None = None) -> None:
    held = _held.get() if held is None else held
    while held:
        held.pop().close()


def borrow(make: Callable[[], Any]) -> Any:
    if (held := _held.get()) is None:
        return make()
    held[:] = held or [make()]
    return _Borrowed(held[0])


class _Borrowed:
    def __init__(self, envs: Any) -> None:
        self.envs = envs

    def __getattr__(self, name: str) -> Any:
        return getattr(self.envs, name)

    def close(self) -> None:
        pass
