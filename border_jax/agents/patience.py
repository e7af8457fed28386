"""Exploration that does not run out before there is anything to learn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.transforms import Link, Transform, Updated
from border_jax.core.types import Array, Batch, Key

PACE = "exploration_pace"
_ROUNDING, _LONGEST_HORIZON = 2e-5, 1_000


class Patience(NamedTuple):
    extremes: Array  # the highest worth of a step, and the lowest negated
    updates: Array  # those since two steps first differed in worth, and all

    @property
    def pace(self) -> Array:
        """Of the clock that exploration follows."""
        return jnp.where(self.updates[0] < self.updates[1], self.updates[0] / jnp.maximum(self.updates[1], 1), 1)


class AwaitReward(Transform):
    """While every step is worth the same, values are flat and a greedy action is a blind one. So the clock stands."""

    name = "patience"

    def init(self, key: Key) -> Patience:
        return Patience(jnp.full(2, np.finfo(np.float32).min / 2), jnp.zeros(2, jnp.int32))

    def update(self, state: Patience, batch: Batch, link: Link) -> Updated:
        # If its reward went on. That is the same for a window of any length, and differs where the task ends.
        worth = batch.reward / jnp.maximum(1 - batch.discount, 1 / _LONGEST_HORIZON)
        extremes = jnp.maximum(state.extremes, link.reduce(jnp.stack([worth, -worth]).max(-1), jax.lax.pmax))
        state = Patience(extremes, state.updates + jnp.stack([extremes.sum() > _ROUNDING * extremes.max(), True]))
        states, info = link.onward(batch, link.key)
        return states | {self.name: state}, info._replace(metrics=info.metrics | {PACE: state.pace})
