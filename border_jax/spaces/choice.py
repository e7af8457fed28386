"""Actions that choose among a finite number, in one dimension or in several. Only these can have a mask."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from border_jax.spaces.action import ActionSpec


@dataclass(frozen=True)
class ChoiceActions(ActionSpec):
    """Agents see an index from 0 for each dimension. A mask has `size` entries: the dimensions' masks end to end."""

    advice = "dqn or iqn"

    @property
    @abstractmethod
    def counts(self) -> tuple[int, ...]:
        """Of each dimension's choices."""

    @property
    def choices(self) -> "ChoiceActions":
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
        """`[..., dimension, choice]`, false beyond a dimension's count."""
        if len(set(self.counts)) == 1:
            return mask.reshape(*mask.shape[:-1], len(self.counts), -1) != 0
        place, exists = self._places
        return (mask[..., place] != 0) & exists

    def has_legal(self, mask: Any) -> Any:
        return self.by_dimension(mask).any(-1).all(-1)

    def allows(self, mask: Any, action: Any) -> Any:
        legal = self.by_dimension(mask)
        return (legal & (action.reshape(*legal.shape[:-1], 1) == np.arange(legal.shape[-1]))).any(-1).all(-1)

    def legal_from_uniform(self, draws: Any, mask: Any) -> Any:
        if mask is None:
            return self.from_uniform(draws)
        so_far = self.by_dimension(mask).cumsum(-1)
        total = so_far[..., -1:]
        return (so_far > (draws.reshape(total.shape) * total).astype(np.int32)).argmax(-1).reshape(draws.shape)


@dataclass(frozen=True)
class DiscreteActions(ChoiceActions):
    kind, space = "discrete", spaces.Discrete
    dtype: str
    start: int = 0
    names: tuple[Any, ...] = ()  # a table's actions, as text or numbers, in which the policy then answers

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
class MultiDiscreteActions(ChoiceActions):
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


CHOICE_KINDS = (DiscreteActions.kind, MultiDiscreteActions.kind, MultiBinaryActions.kind)
