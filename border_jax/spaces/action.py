"""Actions: between the environment's scale and the agents'."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError


@dataclass(frozen=True)
class ActionSpec:
    """Agents and replay see an index from 0, or a flat vector within [-1, 1]."""

    size: int  # the number of choices, or of dimensions
    discrete: bool
    dtype: str
    start: int = 0
    shape: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> "ActionSpec":
        if isinstance(space, spaces.Discrete):
            return cls(int(space.n), True, str(space.dtype), int(space.start))
        if not isinstance(space, spaces.Box):
            raise ConfigError(f"the action space {type(space).__name__} is not supported; use Discrete or Box")
        if not (np.isfinite(space.low).all() and np.isfinite(space.high).all()):
            raise ConfigError(f"the action space {space} has infinite bounds; give it finite ones")
        low, high = (tuple(map(float, bound.ravel())) for bound in (space.low, space.high))
        return cls(len(low), False, str(space.dtype), 0, tuple(map(int, space.shape)), low, high)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        low, high = (np.array(bound, np.result_type(self.dtype, np.float32)) for bound in (self.low, self.high))
        return low, high, low / 2 + high / 2, high / 2 - low / 2

    @cached_property
    def _scalar(self) -> type:
        return np.dtype(self.dtype).type

    def zeros(self) -> np.ndarray:
        return np.zeros((), np.int32) if self.discrete else np.zeros(self.size, np.float32)

    def to_env(self, action: Any, xp: Any = np) -> Any:
        if self.discrete:
            return self._scalar(action + self.start) if xp is np else action + self.start
        low, high, middle, radius = self._bounds
        action = xp.minimum(xp.maximum(middle + radius * action, low), high)
        action = action if "float" in self.dtype else xp.round(action)
        action = action.reshape((*action.shape[:-1], *self.shape))
        return action.astype(self.dtype) if xp is np else action

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """A batch of the environment's actions on the agents' scale, unclipped."""
        if self.discrete:
            return actions - self.start
        _, _, middle, radius = self._bounds
        return (actions.reshape(len(actions), self.size) - middle) / np.where(radius > 0, radius, 1)
