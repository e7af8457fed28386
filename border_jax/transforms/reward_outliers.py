"""Rare, huge rewards count in full where a choice can make them more or less likely, and otherwise not."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Batch, Key
from border_jax.nn.normalizer import Normalizer, robustly_faded
from border_jax.transforms.base import Link, Transform, Updated
from border_jax.transforms.dependence import narrowed, running_mean, sample_size
from border_jax.transforms.horizon_view import FIRST_REWARD, N_SUMMED, REWARD_CENTRE, REWARD_SPREAD, SLOT

# Arrays with an axis of sides have losses first, and then gains.
_SIDES = np.array([-1, 1], np.float32)
_OUTLIER = 30  # An outlier lies so many robust deviations from the centre.
# A gain may be a goal that was found once, so more of it is believed at first sight.
_BELIEVED_AT_ONCE = np.array([_OUTLIER, 1_000], np.float32)
_SIGHTINGS = 3
_MEMORY_IN_BATCHES = 1_000
_RARE, _FEWEST_IN_A_GROUP = 0.02, 1.5
_NO_EVIDENCE, _EVIDENCE = 3.0, 4.5  # These are z-scores.


class Groups(NamedTuple):
    """Means over samples. A group is the half of them that has some property of the state or the action."""

    shares: Array  # The share of the samples that is in each group.
    outliers: Array  # For each side and group, the mean of an outlier's size times membership. A full one has size 1.
    mean_size: Array  # For each side, over all samples.


class OutlierState(NamedTuple):
    """What is known about the rewards."""

    rewards: Normalizer
    largest: Array  # For each side, the most extreme rewards of different transitions, with losses negated.
    slots: Array  # Where replay has those.
    groups: Groups
    strike_blindly: Array  # For each side, whether its outliers fall on all states and actions alike.
    n_batches: Array


class RewardOutliers(Transform):
    """Keeps a few huge rewards from drowning the differences between actions.

    What has happened once or twice may be an accident, so no reward counts for more than the third largest of its
    sign. Outliers that are seen to fall on every action and every kind of state alike tell nothing about any choice,
    so each sample gets their mean in their place. All others count in full.
    """

    is_inherited = False  # Another run's rewards may be in other units.

    def init(self, key: Key) -> OutlierState:
        zero, sides = jnp.zeros((), jnp.float32), jnp.zeros(2, jnp.float32)
        n_groups = self._members(self.agent.example_obs, self.agent.spec.action.zeros()[None]).shape[1]
        groups = Groups(jnp.zeros(n_groups, jnp.float32), jnp.zeros((2, n_groups), jnp.float32), sides)
        largest = jnp.full((2, _SIGHTINGS), np.finfo(np.float32).min / 4)
        slots = jnp.full((2, _SIGHTINGS), -1, jnp.int32)
        return OutlierState(Normalizer(zero, zero, zero, zero), largest, slots, groups, sides > 0, zero)

    def for_policy(self, state: OutlierState) -> None:
        return None

    def update(self, state: OutlierState, batch: Batch, link: Link) -> Updated:
        state = link.now_and_then(lambda old: self.fit(old, batch, link), state)
        ones = jnp.ones_like(batch.reward)
        extras = {
            FIRST_REWARD: _tamed(state, batch.extras[FIRST_REWARD], ones),
            REWARD_CENTRE: state.rewards.mean * ones,
            REWARD_SPREAD: state.rewards.deviation * ones,
        }
        reward = _tamed(state, batch.reward, batch.extras[N_SUMMED])
        states, info = link.call_next(batch._replace(reward=reward, extras=batch.extras | extras), link.key)
        return states | {self.name: state}, info

    def fit(self, state: OutlierState, batch: Batch, link: Link) -> OutlierState:
        reward = batch.extras[FIRST_REWARD]
        centre, variance, n_batches = robustly_faded(state.rewards, reward, link.reduce)
        state = state._replace(rewards=Normalizer(centre, variance, n_batches, jnp.sqrt(variance)))
        state = _with_largest(state, _SIDES[:, None] * reward, batch.extras[SLOT], link)

        excess, limits = _SIDES[:, None] * (reward - centre), _limits(state)[:, None]
        sizes = jnp.where(excess > _OUTLIER * state.rewards.deviation, jnp.minimum(excess / limits, 1), 0)
        members = self._members(batch.obs, batch.action)
        seen = Groups(members.mean(0), sizes @ members / len(reward), sizes.mean(1))
        n_batches = jnp.minimum(state.n_batches + 1, _MEMORY_IN_BATCHES)
        groups = running_mean(state.groups, link.reduce(seen), n_batches)
        blindly = _strike_blindly(groups, sample_size(batch, n_batches, link.reduce)[1], state.strike_blindly)
        return state._replace(groups=groups, strike_blindly=blindly, n_batches=n_batches)

    def _members(self, obs: Array, action: Any) -> Array:
        """Return `[sample, group]`, for both halves of the actions, the features, their sizes, and their products."""
        action, obs = self.agent.spec.action.as_input(action), narrowed(jnp.tanh(obs), 8)
        action = action - action.mean(0)
        products = (obs[:, None] * narrowed(action, 4)[..., None]).reshape(len(obs), -1)
        above = jnp.concatenate([action, obs, jnp.abs(obs) - jnp.abs(obs).mean(0), products], axis=-1) > 0
        return jnp.concatenate([above, ~above], axis=-1, dtype=jnp.float32)


def _with_largest(state: OutlierState, signed: Array, slots: Array, link: Link) -> OutlierState:
    """Let each side's most extreme new transition take the place of the least extreme one that is held."""
    signed = jnp.where((slots[:, None] == state.slots[:, None]).any(-1), -jnp.inf, signed)
    value = link.reduce(signed.max(1, keepdims=True), jax.lax.pmax)
    slot = link.reduce(jnp.where(signed == value, slots, -1).max(1, keepdims=True), jax.lax.pmax)
    replaced = (np.arange(_SIGHTINGS) == state.largest.argmin(1, keepdims=True)) & (value > state.largest)
    return state._replace(
        largest=jnp.where(replaced, value, state.largest), slots=jnp.where(replaced, slot, state.slots)
    )


def _limits(state: OutlierState) -> Array:
    """Return how far from the centre a loss and a gain may count. Until two rewards have differed there is no limit."""
    centre, spread = state.rewards.mean, state.rewards.deviation
    limits = jnp.maximum(state.largest.min(1) - _SIDES * centre, _BELIEVED_AT_ONCE * spread)
    return jnp.where(spread > 0, limits, jnp.inf)


def _strike_blindly(groups: Groups, n_samples: Array, so_far: Array) -> Array:
    """It takes outliers in every group to say so, and a clear difference between groups to take it back."""
    mean = groups.mean_size[:, None]
    variances = groups.shares * (1 - groups.shares) * mean / n_samples
    z_score = jnp.sqrt(((groups.outliers - groups.shares * mean) ** 2 / (variances + 1e-20)).max(1))
    everywhere = ((groups.shares == 0) | (groups.outliers * n_samples > _FEWEST_IN_A_GROUP)).all(1)
    alike = jnp.where(so_far, z_score < _EVIDENCE, everywhere & (z_score < _NO_EVIDENCE))
    return alike & (groups.mean_size < _RARE)


def _tamed(state: OutlierState, reward: Array, n_steps: Array) -> Array:
    """Return the sums of so many rewards, as they count."""
    centre, (loss, gain) = n_steps * state.rewards.mean, _limits(state)
    reward = jnp.clip(reward, centre - n_steps * loss, centre + n_steps * gain)
    is_outlier = _SIDES[:, None] * (reward - centre) > n_steps * _OUTLIER * state.rewards.deviation
    mean = jnp.where(state.strike_blindly, _SIDES * _limits(state) * state.groups.mean_size, 0).sum()
    return jnp.where((is_outlier & state.strike_blindly[:, None]).any(0), centre, reward) + n_steps * mean
