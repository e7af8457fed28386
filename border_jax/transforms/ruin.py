"""Telling whether poor actions ruin a plant, as they do one that is unstable or has bounds far too wide."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.value_tail import RUIN
from border_jax.core.types import Array, Batch, Key
from border_jax.spaces.extra import episode_step
from border_jax.transforms.base import Link, Transform, Updated
from border_jax.transforms.dependence import running_mean, sample_size
from border_jax.transforms.horizon_view import FIRST_REWARD, REWARD_CENTRE

_MEMORY_IN_BATCHES = 250
_HARMLESS = 5.0  # The degree of ruin rises from 0 at this ratio to 1 at ten times as much.
_LEAST_DEGREE = 1e-4
_FEWEST_EPISODES = 4


class RuinState(NamedTuple):
    """The highest degree so far, and what it follows from."""

    degree: Array
    best_reward: Array
    starts: Array  # The share of samples that start an episode, and that times their reward.
    n_batches: Array


class Ruin(Transform):
    """Compares how far a typical step falls short of the best reward with how far an episode's first step does.

    Where that is many times as far, the costs of a poor policy are orders of magnitude above those that have to be
    told apart in the end. The degree of ruin then shortens the horizon, and squashes the low values.
    """

    is_inherited = False  # Another run's rewards may be in other units.

    def init(self, key: Key) -> RuinState:
        zero = jnp.zeros((), jnp.float32)
        return RuinState(zero + _LEAST_DEGREE, zero + np.finfo(np.float32).min / 4, jnp.zeros(2, jnp.float32), zero)

    def for_policy(self, state: RuinState) -> None:
        return None

    def update(self, state: RuinState, batch: Batch, link: Link) -> Updated:
        state = link.now_and_then(lambda old: self.fit(old, batch, link), state)
        extras = batch.extras | {RUIN: jnp.full_like(batch.reward, state.degree)}
        states, info = link.call_next(batch._replace(extras=extras), link.key)
        return states | {self.name: state}, info

    def fit(self, state: RuinState, batch: Batch, link: Link) -> RuinState:
        reward, is_start = batch.extras[FIRST_REWARD], episode_step(batch.extras) == 1
        n_batches = jnp.minimum(state.n_batches + 1, _MEMORY_IN_BATCHES)
        best = jnp.maximum(state.best_reward, link.reduce(reward.max(), jax.lax.pmax))
        starts = running_mean(state.starts, link.reduce(jnp.stack([is_start, is_start * reward]).mean(1)), n_batches)

        shortfall_at_start = best - starts[1] / starts[0]
        ratio = (best - batch.extras[REWARD_CENTRE][0]) / shortfall_at_start
        is_known = starts[0] * sample_size(batch, n_batches, link.reduce)[1] >= _FEWEST_EPISODES
        degree = jnp.where(is_known & (shortfall_at_start > 0) & (ratio > _HARMLESS), jnp.log10(ratio / _HARMLESS), 0)
        return RuinState(jnp.clip(degree, state.degree, 1), best, starts, n_batches)
