"""What a subclass can do, given what its parent can."""

from collections.abc import Iterable
from inspect import getattr_static
from typing import Any


def inherit_unless_overridden(cls: type, ability: str, methods: Iterable[str], otherwise: Any) -> None:
    """Set the class attribute `ability` to `otherwise`, if `cls` replaces one of the methods that it rests on.

    A class that sets the attribute itself keeps its own value.
    """
    owner = next(base for base in cls.__mro__ if ability in vars(base))
    if any(getattr_static(cls, name, None) is not getattr_static(owner, name, None) for name in methods):
        setattr(cls, ability, otherwise)
