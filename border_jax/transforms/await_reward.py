"""Exploration that does not run out before there is anything to learn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Batch, Key
from border_jax.transforms.base import CLOCK_SPEED, Link, Transform, Updated
from border_jax.transforms.horizon_view import FIRST_REWARD, TERMINATED

_ROUNDING, _LONGEST_HORIZON = 2e-5, 1_000


class Patience(NamedTuple):
    """How long a run has had anything to learn from."""

    extremes: Array  # The highest worth of a step, and the lowest negated.
    updates: Array  # The updates since two steps first differed in worth, and all updates.

    @property
    def epsilon_progress(self) -> Array:
        """The share of the env steps that counts towards the fall of epsilon."""
        return jnp.where(self.updates[0] < self.updates[1], self.updates[0] / jnp.maximum(self.updates[1], 1), 1)


class AwaitReward(Transform):
    """Stops epsilon from falling while every step is worth the same, since a greedy action is then a blind one."""

    name = "patience"

    def init(self, key: Key) -> Patience:
        return Patience(jnp.full(2, np.finfo(np.float32).min / 2), jnp.zeros(2, jnp.int32))

    def exploration_clock(self, state: Patience, env_steps: Array) -> Array:
        return env_steps * state.epsilon_progress

    def update(self, state: Patience, batch: Batch, link: Link) -> Updated:
        worth = _worth(batch)
        extremes = jnp.maximum(state.extremes, link.reduce(jnp.stack([worth, -worth]).max(-1), jax.lax.pmax))
        state = Patience(extremes, state.updates + jnp.stack([extremes.sum() > _ROUNDING * extremes.max(), True]))
        states, info = link.call_next(batch, link.key)
        return states | {self.name: state}, info._replace(metrics=info.metrics | {CLOCK_SPEED: state.epsilon_progress})


def _worth(batch: Batch) -> Array:
    """Return the return if each step's reward repeated for ever.

    That is the same for a window of any length, and differs where the task ends.
    """
    if FIRST_REWARD in batch.extras:  # The discount moves, which must not look like news.
        return jnp.where(batch.extras[TERMINATED], batch.reward, batch.extras[FIRST_REWARD] * _LONGEST_HORIZON)
    return batch.reward / jnp.maximum(1 - batch.discount, 1 / _LONGEST_HORIZON)
