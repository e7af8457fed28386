"""Between a network's outputs and discrete actions: one head for all joint actions, or one for each dimension."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Key
from border_jax.errors import ConfigError
from border_jax.spaces import CategoricalActions

Branches = Literal["auto"] | bool
_MOST_JOINT, _MOST_FORCED_JOINT = 1024, 2**20


def value_of(values: Array, action: Array) -> Array:
    """Return `values[..., action]`. It is written as a sum, since the gradient of a gather is a slow scatter.

    Args:
        values: An array whose last axis is that of the actions.
        action: An index for each of its other entries.
    """
    return jnp.where(action[..., None] == jnp.arange(values.shape[-1]), values, 0).sum(-1)


@dataclass(frozen=True)
class Choices:
    """Lays out a network's outputs as *heads*: `[batch, ..., head, choice]`, with minus infinity where illegal.

    Attributes:
        space: The discrete actions.
        branched: Whether each dimension has a head of its own. Otherwise one head has all joint actions.
    """

    space: CategoricalActions
    branched: bool

    @classmethod
    def of(cls, space: CategoricalActions, branches: Branches = "auto") -> "Choices":
        """Return the layout for those actions.

        Args:
            space: The discrete actions.
            branches: Whether each dimension gets its own head. With `auto`, it does above 1,024 joint actions.

        Raises:
            ConfigError: If `branches` is false, and there are too many joint actions.
        """
        n_joint, several = math.prod(space.counts), len(space.counts) > 1
        if several and branches is False and n_joint > _MOST_FORCED_JOINT:
            raise ConfigError(f"is false, but {space} has over {_MOST_FORCED_JOINT:,} joint actions", "branches")
        return cls(space, several and (n_joint > _MOST_JOINT if branches == "auto" else branches is True))

    @property
    def shape(self) -> tuple[int, int]:
        counts = self.space.counts
        return (len(counts), max(counts)) if self.branched else (1, math.prod(counts))

    @property
    def size(self) -> int:
        """The number of outputs that the network needs."""
        return math.prod(self.shape)

    @cached_property
    def _strides(self) -> np.ndarray:
        counts = self.space.counts
        return np.array([math.prod(counts[after:]) for after in range(1, len(counts) + 1)], np.int32)

    @property
    def digits(self) -> tuple[tuple[int, ...], ...]:
        """For each dimension, the choice that each output stands for, or -1 if the output is not about it."""
        counts, outputs = self.space.counts, np.arange(self.size)
        if not self.branched:
            return tuple(tuple(digits.tolist()) for digits in np.unravel_index(outputs, counts))
        head, choice = np.unravel_index(outputs, self.shape)
        own = [np.where((head == index) & (choice < count), choice, -1) for index, count in enumerate(counts)]
        return tuple(tuple(digits.tolist()) for digits in own)

    @property
    def _joined(self) -> bool:
        return len(self.space.counts) > 1 and not self.branched

    def heads(self, outputs: Array, mask: Array | None = None) -> Array:
        """Return a network's outputs as heads.

        Args:
            outputs: They are `[batch, ..., size]`.
            mask: The legal actions of each row, if not all are.
        """
        heads = outputs.reshape(*outputs.shape[:-1], *self.shape)
        if mask is None and not self.branched:
            return heads
        legal = self.space.by_dimension(np.ones((1, self.space.size), bool) if mask is None else mask)
        if self._joined:
            digits = np.unravel_index(np.arange(self.size), self.space.counts)
            legal = legal[:, np.arange(len(digits))[:, None], np.array(digits)].all(1, keepdims=True)
        return jnp.where(legal.reshape(len(legal), *[1] * (outputs.ndim - 2), *self.shape), heads, -jnp.inf)

    def index(self, action: Array) -> Array:
        """Return each head's choice, as `[batch, head]`."""
        action = action.reshape(len(action), -1)
        return (action * self._strides).sum(-1, keepdims=True) if self._joined else action

    def action(self, index: Array) -> Array:
        """Return the actions that each head's choice makes up. It undoes `index`."""
        index = index // self._strides % np.array(self.space.counts, np.int32) if self._joined else index
        return index.reshape(len(index), *self.space.zeros().shape)

    def best(self, heads: Array) -> Array:
        """Return the action that has the highest entry in each head."""
        return self.action(heads.argmax(-1))

    def sample(self, heads: Array, key: Key) -> Array:
        """Draw an action from the softmax of each head."""
        return self.action(jax.random.categorical(key, heads))

    def taken(self, heads: Array, action: Array) -> Array:
        """Return each head's entry for the action, as `[batch, ..., head]`."""
        index = self.index(action)
        return value_of(heads, index.reshape(len(index), *[1] * (heads.ndim - 3), -1))
