"""Kinds of action. Each converts between an environment's actions and those that agents and replay see."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError

if TYPE_CHECKING:
    from border_jax.spaces.choice import ChoiceActions

_KINDS: dict[str, type["ActionSpec"]] = {}
_TOLERANCE = 0.01  # of a dataset's actions beyond their bounds, on the agents' scale


@dataclass(frozen=True)
class ActionSpec(ABC):
    """Base of the kinds of action. A frozen dataclass that sets `kind` and `space` is used for that space.

    An agent names the kinds that it takes in `actions`. The conversions keep any leading axes.
    """

    kind: ClassVar[str]
    space: ClassVar[Any]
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
        known = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
        raise ConfigError(f"the action space {type(space).__name__} is not supported; use {known}")

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "ActionSpec":
        if data["kind"] not in _KINDS:
            raise ConfigError(f"its actions are of the kind {data['kind']!r}; import the module that defines it first")
        fields: Any = {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
        return _KINDS[fields.pop("kind")](**fields)

    @property
    def kind_for_agents(self) -> str:
        return self.kind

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

    @property
    def choices(self) -> "ChoiceActions | None":
        """Its discrete dimensions, which alone can have a mask."""
        return None

    @property
    def n_amounts(self) -> int:
        """Its continuous dimensions."""
        return 0

    def split(self, actions: Any) -> tuple[Any, Any]:
        """The choices and the amounts, of actions as agents see them."""
        return actions, np.zeros((*actions.shape[: actions.ndim - self.zeros().ndim], 0), np.float32)

    def join(self, choices: Any, amounts: Any) -> Any:
        return choices

    @property
    def parts(self) -> Mapping[str, "ActionSpec"]:
        """By their paths, under which datasets and ONNX have them."""
        return {"": self}

    def named(self, action: Any) -> dict[str, Any]:
        """The parts of an environment's action."""
        return {"": action}

    def from_parts(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        """A batch as agents see it, from each part's."""
        return parts[""]

    def from_named(self, named: Mapping[str, Any]) -> Any:
        return named[""]

    def stacked(self, actions: Sequence[Any]) -> Any:
        """An environment's actions as one batch."""
        each = list(map(self.named, actions))
        return self.from_named({name: np.array([action[name] for action in each]) for name in self.parts})

    def allows(self, mask: Any, action: Any) -> Any:
        assert self.choices
        return self.choices.allows(mask, self.split(action)[0])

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
    def n_amounts(self) -> int:
        return self.size

    def split(self, actions: Any) -> tuple[Any, Any]:
        return None, actions

    def join(self, choices: Any, amounts: Any) -> Any:
        return amounts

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
        """With Gaussian noise of that deviation, on the agents' scale."""
        return self.to_env(self.from_env(action[None])[0] + rng.normal(0, noise, self.size)) if noise else action

    def fits(self, other: ActionSpec) -> bool:
        """Bounds that were read off a dataset are a little off its env's."""
        if not isinstance(other, ContinuousActions) or other.size != self.size:
            return False
        return np.allclose([self.low, self.high], [other.low, other.high], rtol=0.01)

    def __str__(self) -> str:
        return f"Box{list(self.shape)} within {min(self.low, default=0):g}..{max(self.high, default=0):g}"
