"""Actions that choose among a finite number, in one dimension or in several. Only these can have a mask."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from border_jax.spaces.action import ActionSpec, CategoricalActions


@dataclass(frozen=True)
class DiscreteActions(CategoricalActions):
    kind, space = "discrete", spaces.Discrete
    dtype: str
    start: int = 0
    names: tuple[Any, ...] = ()  # A table's actions have names, as text or numbers, in which the policy then answers.

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if key != "names" or value}

    @classmethod
    def from_space(cls, space: "spaces.Discrete[Any]") -> Self:
        return cls(int(space.n), str(space.dtype), int(space.start))

    @property
    def counts(self) -> tuple[int, ...]:
        return (self.size,)

    @cached_property
    def _scalar(self) -> type:
        return np.dtype(self.dtype).type

    def zeros(self) -> np.ndarray:
        return np.zeros((), np.int32)

    def to_env(self, action: Any, xp: Any = np) -> Any:
        if self.names and xp is np:
            return np.array(self.names)[action] if np.ndim(action) else self.names[action]
        return self._scalar(action + self.start) if xp is np else action + self.start

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        if self.names:
            index = {name: number for number, name in enumerate(self.names)}
            return np.array([index.get(name, -1) for name in actions.ravel().tolist()])
        return actions.reshape(len(actions)) - self.start

    def fits(self, other: ActionSpec) -> bool:
        if not isinstance(other, DiscreteActions) or (self.names and other.names and self.names != other.names):
            return False
        return (self.size, self.start) == (other.size, other.start)

    def __str__(self) -> str:
        return f"Discrete({self.size})" + (f" named {', '.join(map(str, self.names))}" if self.names else "")


@dataclass(frozen=True)
class MultiDiscreteActions(CategoricalActions):
    """Flat, whatever the space's shape."""

    kind, space = "multi-discrete", spaces.MultiDiscrete

    dtype: str
    shape: tuple[int, ...]
    nvec: tuple[int, ...]
    start: tuple[int, ...]

    @classmethod
    def from_space(cls, space: Any) -> Self:
        nvec, start = (tuple(map(int, array.ravel())) for array in (space.nvec, space.start))
        return cls(sum(nvec), str(space.dtype), tuple(map(int, space.shape)), nvec, start)

    @property
    def counts(self) -> tuple[int, ...]:
        return self.nvec

    def zeros(self) -> np.ndarray:
        return np.zeros(len(self.nvec), np.int32)

    def to_env(self, action: Any, xp: Any = np) -> Any:
        action = (action + np.array(self.start, np.int32)).reshape((*action.shape[:-1], *self.shape))
        return action.astype(self.dtype) if xp is np else action

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(len(actions), -1) - np.array(self.start, np.int32)

    def fits(self, other: ActionSpec) -> bool:
        return isinstance(other, MultiDiscreteActions) and (self.nvec, self.start) == (other.nvec, other.start)

    def __str__(self) -> str:
        return f"MultiDiscrete({list(self.nvec)})"


@dataclass(frozen=True)
class MultiBinaryActions(MultiDiscreteActions):
    kind, space = "multi-binary", spaces.MultiBinary  # type: ignore[assignment]

    @classmethod
    def from_space(cls, space: Any) -> Self:
        return super().from_space(spaces.MultiDiscrete(np.full(space.shape, 2), space.dtype))

    def __str__(self) -> str:
        return f"MultiBinary({len(self.nvec)})"


DISCRETE_KINDS = (DiscreteActions.kind, MultiDiscreteActions.kind, MultiBinaryActions.kind)
