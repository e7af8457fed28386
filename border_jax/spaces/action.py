"""Kinds of action. Each converts between an environment's actions and those that agents and replay see."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError

_KINDS: dict[str, type["ActionSpec"]] = {}
_TOLERANCE = 0.01  # of a dataset's actions beyond their bounds, on the agents' scale


@dataclass(frozen=True)
class ActionSpec(ABC):
    """Base of the kinds of action. A frozen dataclass that sets `kind` and `space` is used for that space.

    An agent names the kinds that it takes in `actions`. The conversions keep any leading axes.
    """

    kind: ClassVar[str]
    space: ClassVar[type]
    advice: ClassVar[str] = "an agent of your own"
    size: int  # of a network's output

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    @staticmethod
    def of(space: spaces.Space[Any]) -> "ActionSpec":
        for kind in reversed(_KINDS.values()):  # a user's kind comes before a built-in one
            if isinstance(space, kind.space):
                return kind.from_space(space)
        known = ", ".join(sorted({kind.space.__name__ for kind in _KINDS.values()}))
        raise ConfigError(f"the action space {type(space).__name__} is not supported; use {known}")

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "ActionSpec":
        if data["kind"] not in _KINDS:
            raise ConfigError(f"its actions are of the kind {data['kind']!r}; import the module that defines it first")
        fields: Any = {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
        return _KINDS[fields.pop("kind")](**fields)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, **dataclasses.asdict(self)}

    @classmethod
    @abstractmethod
    def from_space(cls, space: Any) -> Self: ...

    @abstractmethod
    def zeros(self) -> np.ndarray:
        """One action as agents see it."""

    @abstractmethod
    def from_uniform(self, draws: Any) -> Any:
        """Uniformly random actions, from draws in [0, 1) of their shape."""

    @abstractmethod
    def to_env(self, action: Any, xp: Any = np) -> Any: ...

    @abstractmethod
    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """A batch of the environment's actions as agents see them, even if they are outside the space."""

    @abstractmethod
    def nearest(self, actions: np.ndarray) -> np.ndarray:
        """The nearest actions inside the space, as agents see them."""

    def legal_from_uniform(self, draws: Any, mask: Any) -> Any:
        """As `from_uniform`, among the actions that a mask allows, if there is one."""
        return self.from_uniform(draws)

    def as_input(self, actions: Any) -> Any:
        """A batch as float vectors, for a network that values them."""
        return actions.reshape(len(actions), -1).astype(np.float32)

    def distance(self, actions: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Between the rows of two batches as agents see them. By default, 1 where they differ at all."""
        return (actions != others).reshape(len(actions), -1).any(-1).astype(np.float32)

    def outside(self, actions: np.ndarray, may_clip: bool) -> np.ndarray:
        """Which of a dataset's actions to refuse. With `may_clip`, they are what an env was sent, and clipped."""
        return self.nearest(actions) != actions

    def perturb(self, action: Any, noise: float, rng: np.random.Generator, mask: Any = None) -> Any:
        """An environment's action, or with the chance `noise` a random one."""
        draws = rng.random(self.zeros().shape)
        return self.to_env(self.legal_from_uniform(draws, mask)) if rng.random() < noise else action

    def fits(self, other: "ActionSpec") -> bool:
        """Whether a policy for one works in the other."""
        return self == other


@dataclass(frozen=True)
class ContinuousActions(ActionSpec):
    """A flat vector within [-1, 1]."""

    kind, space, advice = "continuous", spaces.Box, "sac or td3"
    dtype: str
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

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

    def zeros(self) -> np.ndarray:
        return np.zeros(self.size, np.float32)

    def from_uniform(self, draws: Any) -> Any:
        return 2 * draws - 1

    def to_env(self, action: Any, xp: Any = np) -> Any:
        low, high, middle, radius = self._bounds
        action = xp.minimum(xp.maximum(middle + radius * action, low), high)
        action = action if "float" in self.dtype else xp.round(action)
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
        """With Gaussian noise of that deviation, on the agents' scale."""
        return self.to_env(self.from_env(action[None])[0] + rng.normal(0, noise, self.size)) if noise else action

    def fits(self, other: ActionSpec) -> bool:
        """Bounds that were read off a dataset are a little off its env's."""
        if not isinstance(other, ContinuousActions) or other.size != self.size:
            return False
        return np.allclose([self.low, self.high], [other.low, other.high], rtol=0.01)

    def __str__(self) -> str:
        return f"Box{list(self.shape)} within {min(self.low, default=0):g}..{max(self.high, default=0):g}"
