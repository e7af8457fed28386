"""Continuous actions."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError
from border_jax.spaces.action import ActionSpec

_MOST_SHOWN = 8  # A message lists the bounds of up to so many dimensions.
_TOLERANCE = 0.01  # A dataset's actions may pass their bounds by so much, on the agents' scale.


@dataclass(frozen=True)
class ContinuousActions(ActionSpec):
    """A flat vector within [-1, 1]."""

    kind, space, advice = "continuous", spaces.Box, "sac or td3"
    dtype: str
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    whole: tuple[bool, ...] = ()  # For floats of which some are whole numbers, which ones those are.

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if key != "whole" or value}

    def rounding(self, whole: Sequence[bool]) -> Self:
        """A copy that answers with whole numbers in those dimensions."""
        return dataclasses.replace(self, whole=tuple(map(bool, whole))) if any(whole) else self

    @classmethod
    def from_space(cls, space: spaces.Box) -> Self:
        if not (np.isfinite(space.low).all() and np.isfinite(space.high).all()):
            raise ConfigError(f"the action space {space} has infinite bounds; give it finite ones")
        low, high = (tuple(map(float, bound.ravel())) for bound in (space.low, space.high))
        return cls(len(low), str(space.dtype), tuple(map(int, space.shape)), low, high)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        low, high = (np.array(bound, np.result_type(self.dtype, np.float32)) for bound in (self.low, self.high))
        return low, high, low / 2 + high / 2, high / 2 - low / 2

    @property
    def n_continuous(self) -> int:
        return self.size

    def split(self, actions: Any) -> tuple[Any, Any]:
        return None, actions

    def join(self, discrete: Any, continuous: Any) -> Any:
        return continuous

    def zeros(self) -> np.ndarray:
        return np.zeros(self.size, np.float32)

    def from_uniform(self, draws: Any) -> Any:
        return 2 * draws - 1

    def to_env(self, action: Any, xp: Any = np) -> Any:
        low, high, middle, radius = self._bounds
        action = xp.minimum(xp.maximum(middle + radius * action, low), high)
        action = action if "float" in self.dtype else xp.round(action)
        action = xp.where(np.array(self.whole), xp.round(action), action) if self.whole else action
        action = action.reshape((*action.shape[:-1], *self.shape))
        return action.astype(self.dtype) if xp is np else action

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        _, _, middle, radius = self._bounds
        return (actions.reshape(len(actions), self.size) - middle) / np.where(radius > 0, radius, 1)

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        return np.clip(actions, -1, 1)

    def outside(self, actions: np.ndarray, may_clip: bool) -> np.ndarray:
        return np.abs(actions) > (np.inf if may_clip else 1 + _TOLERANCE)

    def distance(self, actions: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.linalg.norm((actions - others) * self._bounds[3], axis=-1)

    def perturb(self, action: Any, noise: float, rng: np.random.Generator, mask: Any = None) -> Any:
        """Add Gaussian noise of that deviation, on the agents' scale."""
        return self.to_env(self.from_env(action[None])[0] + rng.normal(0, noise, self.size)) if noise else action

    def fits(self, other: ActionSpec) -> bool:
        """Bounds that were read off a dataset are a little off its env's."""
        if not isinstance(other, ContinuousActions) or other.size != self.size:
            return False
        return np.allclose([self.low, self.high], [other.low, other.high], rtol=0.01)

    def __str__(self) -> str:
        if len(set(zip(self.low, self.high, strict=True))) > 1 and self.size <= _MOST_SHOWN:
            bounds = ", ".join(f"{low:g}..{high:g}" for low, high in zip(self.low, self.high, strict=True))
            return f"Box{list(self.shape)} within {bounds}"
        return f"Box{list(self.shape)} within {min(self.low, default=0):g}..{max(self.high, default=0):g}"
