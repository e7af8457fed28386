"""Prioritized selection (Schaul et al., 2016), on trees of sums and minima."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from border_jax.config import PerConfig
from border_jax.core.types import Array, Key

# A wide tree has few levels, and each level is one gather.
_FAN_OUT = 16
_EPSILON = 1e-6


class Priorities(NamedTuple):
    """Levels run from the leaves up, each as `[parent, child]`. An empty slot has priority 0."""

    sums: tuple[Array, ...]
    minima: tuple[Array, ...]  # of the filled slots, from the level above the leaves
    largest: Array  # so far; new transitions get it


@dataclass(frozen=True)
class Prioritized:
    config: PerConfig
    slots: int

    def init(self) -> Priorities:
        widths = [-(-self.slots // _FAN_OUT)]
        while widths[-1] > 1:
            widths.append(-(-widths[-1] // _FAN_OUT))
        sums = tuple(jnp.zeros((width, _FAN_OUT)) for width in widths)
        minima = tuple(jnp.full((width, _FAN_OUT), jnp.inf, jnp.float32) for width in widths[1:])
        return Priorities(sums, minima, jnp.ones(()))

    def assign(self, tree: Priorities, slot: Array, priority: Array) -> Priorities:
        """Parents are recomputed from their children, so rounding errors never add up."""
        node = divmod(slot, _FAN_OUT)
        # The largest of repeated slots wins; a plain `set` leaves the winner to the device.
        sums = [tree.sums[0].at[node].set(0.0).at[node].max(priority)]
        minima: list[Array] = []
        for level_sums, level_minima in zip(tree.sums[1:], tree.minima, strict=True):
            children = sums[-1][node[0]]
            least = minima[-1][node[0]] if minima else _filled(children)
            node = divmod(node[0], _FAN_OUT)
            sums.append(level_sums.at[node].set(children.sum(-1)))
            minima.append(level_minima.at[node].set(least.min(-1)))
        return Priorities(tuple(sums), tuple(minima), tree.largest)

    def update(self, tree: Priorities, slot: Array, td_error: Array) -> Priorities:
        priority = (jnp.abs(td_error) + _EPSILON) ** self.config.alpha
        priority = jnp.maximum(priority, jnp.finfo(jnp.float32).tiny)
        return self.assign(tree, slot, priority)._replace(largest=jnp.maximum(tree.largest, priority.max()))

    def sample(self, tree: Priorities, key: Key, size: int, opt_steps: Array) -> tuple[Array, Array]:
        """Slots, one from each of `size` equal shares of the total, and their importance weights."""
        mass = (jnp.arange(size) + jax.random.uniform(key, (size,))) / size * tree.sums[-1].sum()
        slot = jnp.zeros(size, jnp.int32)
        for level in reversed(tree.sums):
            children = level[slot]
            before = jnp.cumsum(children, axis=-1) - children
            # The last filled child that starts at or before the mass: never an empty one, whatever the rounding.
            reached = (children > 0) & (before <= mass[:, None])
            child = jnp.where(reached, jnp.arange(_FAN_OUT), 0).max(-1)
            chosen = child[:, None] == jnp.arange(_FAN_OUT)
            mass -= jnp.where(chosen, before, 0).sum(-1)
            priority = jnp.where(chosen, children, 0).sum(-1)
            slot = slot * _FAN_OUT + child

        config = self.config
        progress = jnp.minimum(opt_steps.astype(jnp.float32) / config.n_opts_final, 1)
        beta = config.beta_0 + progress * (config.beta_final - config.beta_0)
        in_buffer = tree.minima[-1] if tree.minima else _filled(tree.sums[0])
        least = in_buffer.min() if config.normalize == "All" else priority.min()
        return slot, (least / priority) ** beta


def _filled(priorities: Array) -> Array:
    return jnp.where(priorities > 0, priorities, jnp.inf)
