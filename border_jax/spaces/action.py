"""Kinds of action. Each converts between an environment's actions and those that agents and replay see."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError

_KINDS: dict[str, type["ActionSpec"]] = {}


@dataclass(frozen=True)
class ActionSpec(ABC):
    """Base of the kinds of action. A frozen dataclass that sets `kind` and `space` is used for that space.

    An agent names the kinds that it takes in `actions`. The conversions keep any leading axes.
    """

    kind: ClassVar[str]
    space: ClassVar[Any]
    advice: ClassVar[str] = "an agent of your own"
    size: int  # A network's output has this size.

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    @staticmethod
    def of(space: spaces.Space[Any]) -> "ActionSpec":
        """Return the description of a Gymnasium space, of whichever kind takes it."""
        for kind in reversed(_KINDS.values()):  # A user's kind comes before a built-in one.
            if isinstance(space, kind.space):
                return kind.from_space(space)
        known = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
        raise ConfigError(f"the action space {type(space).__name__} is not supported; use {known}")

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "ActionSpec":
        """Return the description that `to_dict` stored."""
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
    def from_space(cls, space: Any) -> Self:
        """Return the description of a space of this kind."""

    @abstractmethod
    def zeros(self) -> np.ndarray:
        """One action as agents see it."""

    @abstractmethod
    def from_uniform(self, draws: Any) -> Any:
        """Turn draws in [0, 1), of the actions' shape, into uniformly random actions."""

    @abstractmethod
    def to_env(self, action: Any, xp: Any = np) -> Any:
        """Return an agent's action as the env takes it. `xp` is NumPy or `jax.numpy`."""

    @abstractmethod
    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """Return a batch of the env's actions as agents see them, even if they are outside the space."""

    @abstractmethod
    def nearest(self, actions: np.ndarray) -> np.ndarray:
        """Return the nearest actions inside the space, as agents see them."""

    def legal_from_uniform(self, draws: Any, mask: Any) -> Any:
        """Do as `from_uniform` does, among the actions that a mask allows, if there is one."""
        return self.from_uniform(draws)

    @property
    def discrete(self) -> "CategoricalActions | None":
        """The discrete dimensions of the action, which alone can have a mask."""
        return None

    @property
    def n_continuous(self) -> int:
        """The number of its continuous dimensions."""
        return 0

    def split(self, actions: Any) -> tuple[Any, Any]:
        """Return the discrete and the continuous part of actions as agents see them."""
        return actions, np.zeros((*actions.shape[: actions.ndim - self.zeros().ndim], 0), np.float32)

    def join(self, discrete: Any, continuous: Any) -> Any:
        """Return the actions that have those parts."""
        return discrete

    @property
    def parts(self) -> Mapping[str, "ActionSpec"]:
        """By their paths, under which datasets and ONNX have them."""
        return {"": self}

    def named(self, action: Any) -> dict[str, Any]:
        """Return the parts of an env's action, by name."""
        return {"": action}

    def from_parts(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return a batch as agents see it, from a batch of each part."""
        return parts[""]

    def from_named(self, named: Mapping[str, Any]) -> Any:
        """Return the env's action that has those parts. It undoes `named`."""
        return named[""]

    def stacked(self, actions: Sequence[Any]) -> Any:
        """Return several of an env's actions as one batch."""
        each = list(map(self.named, actions))
        return self.from_named({name: np.array([action[name] for action in each]) for name in self.parts})

    def allows(self, mask: Any, action: Any) -> Any:
        """Return whether the mask allows that action."""
        assert self.discrete
        return self.discrete.allows(mask, self.split(action)[0])

    def as_input(self, actions: Any) -> Any:
        """Return a batch as float vectors, for a network that values them."""
        return actions.reshape(len(actions), -1).astype(np.float32)

    def distance(self, actions: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the distance between the rows of two batches, as agents see them.

        By default, 1 where they differ at all.
        """
        return (actions != others).reshape(len(actions), -1).any(-1).astype(np.float32)

    def outside(self, actions: np.ndarray, may_clip: bool) -> np.ndarray:
        """Which of a dataset's actions to refuse. With `may_clip`, they are what an env was sent, and clipped."""
        return self.nearest(actions) != actions

    def perturb(self, action: Any, noise: float, rng: np.random.Generator, mask: Any = None) -> Any:
        """Return an environment's action, or with the probability `noise` a random one."""
        draws = rng.random(self.zeros().shape)
        return self.to_env(self.legal_from_uniform(draws, mask)) if rng.random() < noise else action

    def fits(self, other: "ActionSpec") -> bool:
        """Whether a policy for one works in the other."""
        return self == other


@dataclass(frozen=True)
class CategoricalActions(ActionSpec):
    """Agents see an index from 0 for each dimension. A mask has `size` entries: the dimensions' masks end to end."""

    advice = "dqn or iqn"

    @property
    @abstractmethod
    def counts(self) -> tuple[int, ...]:
        """The number of choices in each dimension."""

    @property
    def discrete(self) -> "CategoricalActions":
        return self

    @cached_property
    def _limits(self) -> np.ndarray:
        return np.reshape(np.array(self.counts, np.int32), self.zeros().shape)

    def from_uniform(self, draws: Any) -> Any:
        return (draws * self._limits.astype(np.float32)).astype(np.int32)

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        return np.clip(np.round(actions), 0, self._limits - 1)

    def as_input(self, actions: Any) -> Any:
        return super().as_input(actions[..., None] == np.arange(max(self.counts)))

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.array(self.counts)[:, None]
        choice = np.arange(counts.max())
        return counts.cumsum(0) - counts + np.minimum(choice, counts - 1), choice < counts

    def by_dimension(self, mask: Any) -> Any:
        """Reshape a mask to `[..., dimension, choice]`, with false beyond a dimension's count."""
        if len(set(self.counts)) == 1:
            return mask.reshape(*mask.shape[:-1], len(self.counts), -1) != 0
        place, exists = self._places
        return (mask[..., place] != 0) & exists

    def has_legal(self, mask: Any) -> Any:
        return self.by_dimension(mask).any(-1).all(-1)

    def n_legal(self, mask: Any) -> Any:
        """Return the number of joint actions that each mask allows, or that there are if it is None."""
        if mask is None:
            return float(math.prod(self.counts))
        return self.by_dimension(mask).sum(-1, dtype=np.float32).prod(-1)

    def allows(self, mask: Any, action: Any) -> Any:
        legal = self.by_dimension(mask)
        return (legal & (action.reshape(*legal.shape[:-1], 1) == np.arange(legal.shape[-1]))).any(-1).all(-1)

    def legal_from_uniform(self, draws: Any, mask: Any) -> Any:
        if mask is None:
            return self.from_uniform(draws)
        so_far = self.by_dimension(mask).cumsum(-1)
        total = so_far[..., -1:]
        return (so_far > (draws.reshape(total.shape) * total).astype(np.int32)).argmax(-1).reshape(draws.shape)
