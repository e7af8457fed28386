"""Prioritized selection (Schaul et al., 2016), on trees of sums and minima."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.config import PerConfig
from border_jax.core.conditional import Enabled, select
from border_jax.core.types import Array, Key

# A wide tree has few levels, and each level is one gather.
_FAN_OUT = 16
_EPSILON = 1e-6


class Priorities(NamedTuple):
    """Levels run from the leaves up, each as `[parent, child]`. An empty slot has priority 0."""

    sums: tuple[Array, ...]
    minima: tuple[Array, ...]  # They cover the filled slots, from the level above the leaves.
    largest: Array  # New transitions get the largest priority so far.


@dataclass(frozen=True)
class Prioritized:
    config: PerConfig
    slots: int

    def init(self) -> Priorities:
        shapes = jax.eval_shape(lambda: self.build(jnp.zeros(self.slots), 1.0))  # XLA would fold that, slowly
        minima = tuple(jnp.full_like(level, jnp.inf) for level in shapes.minima)
        return Priorities(tuple(map(jnp.zeros_like, shapes.sums)), minima, jnp.ones(()))

    def build(self, priority: Any, largest: Any, xp: Any = jnp) -> Priorities:
        """The tree above each slot's priority, bit for bit as `assign` keeps it. Leading axes stay."""

        def level(values: Any, empty: float) -> Any:
            padding = [*[(0, 0)] * (values.ndim - 1), (0, -values.shape[-1] % _FAN_OUT)]
            return xp.pad(values, padding, constant_values=empty).reshape(*values.shape[:-1], -1, _FAN_OUT)

        sums, minima = [level(priority, 0)], []  # type: ignore[var-annotated]
        while sums[-1].shape[-2] > 1:
            least = (minima[-1] if minima else _filled(sums[0], xp)).min(-1)
            minima.append(level(least.astype(np.float32), np.inf))
            sums.append(level(_total(sums[-1]), 0))
        return Priorities(tuple(sums), tuple(minima), largest)

    def assign(self, tree: Priorities, slot: Array, priority: Array, enabled: Enabled = True) -> Priorities:
        """The largest of repeated slots wins. Parents are recomputed, so rounding errors never add up."""
        tuned = backend.current()
        if enabled is not True:
            priority = jnp.where(enabled, priority, tree.sums[0][divmod(slot, _FAN_OUT)])
        node, priority = tuned.sort_writes(slot, priority)
        sums = [tuned.scatter(tree.sums[0], node, priority, repeats_agree=False)]
        minima: list[Array] = []
        for level_sums, level_minima in zip(tree.sums[1:], tree.minima, strict=True):
            node = node // _FAN_OUT
            children = sums[-1][node]
            least = minima[-1][node] if minima else _filled(children)
            sums.append(tuned.scatter(level_sums, node, _total(children), repeats_agree=True))
            minima.append(tuned.scatter(level_minima, node, least.min(-1).astype(np.float32), repeats_agree=True))
        return Priorities(tuple(sums), tuple(minima), tree.largest)

    def update(self, tree: Priorities, slot: Array, td_error: Array, enabled: Enabled = True) -> Priorities:
        priority = (jnp.abs(td_error) + _EPSILON) ** self.config.alpha
        priority = jnp.maximum(priority, jnp.finfo(jnp.float32).tiny).astype(tree.largest.dtype)
        largest = select(enabled, jnp.maximum(tree.largest, priority.max()), tree.largest)
        return self.assign(tree, slot, priority, enabled)._replace(largest=largest)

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


def _filled(priorities: Any, xp: Any = jnp) -> Any:
    return xp.where(priorities > 0, priorities, np.inf)


def _total(children: Any) -> Any:
    """In an order that no compiler changes, so that the tree follows from its leaves, which alone are saved."""
    while (half := children.shape[-1] // 2) > 1:
        children = children[..., :half] + children[..., half:]
    # Two add up alike in either order. As one more `+`, XLA would fuse it into later levels, and copy the tree.
    return children.sum(-1)
