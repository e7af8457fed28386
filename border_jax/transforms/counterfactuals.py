"""What a logged step would have led to under another action."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Batch, Key
from border_jax.envs.protocol import select_envs
from border_jax.nn.network import Model
from border_jax.nn.normalizer import is_wild
from border_jax.transforms.base import Link, Transform, Updated
from border_jax.transforms.edges import Edges
from border_jax.transforms.horizon_view import (
    BLIND_END_RATE,
    ENDS_ON_THE_DOT,
    GAMMA,
    N_SUMMED,
    REWARD_CENTRE,
    REWARD_SPREAD,
    TERMINATED,
)
from border_jax.transforms.mask_model import MaskModel
from border_jax.transforms.outcome_model import Outcome, OutcomeModel, OutcomeState, outcomes_of

_INIT = 2**30 + 4  # It is folded into a key, and lies beyond any split of that.
_HEAD_START = 1_000  # The model takes so many updates before it is believed.
_SMALLEST_CHANGE = 0.005  # A continuous action is changed by a deviation from this to 1, on a logarithmic scale.
_RETURN_TO_THE_LOG, _FOLLOW_A_TRIAL = 0.3, 0.2  # These are probabilities for each step of a drift.
_RECOMBINED = 0.3  # This share of the samples takes some of its features from another.
_COST_OF_LEAVING = 5.0  # A step that ends beyond the log's edges loses so many typical stakes.


class CounterfactualState(NamedTuple):
    """The model, the edges of the log, and how far the policy's last few steps have led away from logged ones."""

    model: OutcomeState
    edges: Edges
    drift: Array
    masks: Model | None


@dataclass(frozen=True)
class Counterfactuals(Transform):
    """Replaces each sample's action, and moves its outcome by the difference that a learned model expects from that.

    A sample keeps its own luck (Buesing et al., 2019), so the agent compares actions under the same noise, and can try
    its own ones, which the log may hardly have. The differences carry over to the next batch's states for a few steps,
    so values are also learned where the policy goes and the log did not. A step that ends where the log has almost no
    rows is penalised, as in MOPO (Yu et al., 2020). All this is sound only if the log tried every action everywhere.

    Attributes:
        has_masks: Whether it also has to learn which actions are legal in those states.
    """

    is_inherited = False  # Another run's rewards may be in other units.

    has_masks: bool = False

    @cached_property
    def model(self) -> OutcomeModel:
        """The model of single steps."""
        return OutcomeModel(self.agent.example_obs.shape[1], self.agent.spec.action)

    @cached_property
    def mask_model(self) -> MaskModel:
        """The model of the legal actions."""
        return MaskModel(self.model.n_features, self.agent.spec.discrete)

    def init(self, key: Key) -> CounterfactualState:
        drift = jnp.zeros((self.agent.batch_size, self.model.n_features), jnp.float32)
        key = jax.random.fold_in(key, _INIT)
        masks = self.mask_model.init(key) if self.has_masks else None
        return CounterfactualState(self.model.init(key), Edges.empty(self.model.n_features), drift, masks)

    def for_policy(self, state: CounterfactualState) -> None:
        return None

    def update(self, state: CounterfactualState, batch: Batch, link: Link) -> Updated:
        trial_key, noise_key, drift_key, next_key, mixing_key = jax.random.split(link.key, 5)
        edges, n_rows = state.edges.including(batch, link.reduce), len(batch.reward)
        logged = self.model(state.model, batch.obs, batch.action)
        # Where there is no future, the critic is a model of the reward already.
        is_used = (batch.extras[GAMMA] > 0) & (state.model.n_updates > _HEAD_START) & ~is_wild(batch.obs).any(1)

        obs, others = batch.obs + state.drift[:n_rows], jnp.roll(batch.obs, 1, 0)
        obs = edges.within_range(recombined(obs, others, state.model.is_controlled, mixing_key))
        mask = None
        if state.masks:
            mask = self.mask_model.moved(state.masks, batch.extras["action_mask"], batch.obs, obs)
        action, is_trial = self._with_trials(link.act(obs, mask), mask, trial_key)
        other = self.model(state.model, obs, action)
        outcome, reached = with_the_same_luck(batch, logged, other, noise_key)
        next_obs = edges.within_range(obs + outcome[:, :-1])  # Rain on a full tank must not count as more water.
        reward = outcome[:, -1] - _COST_OF_LEAVING * _typical_stake(batch) * edges.how_far_beyond(next_obs)
        discount = batch.extras[GAMMA] ** batch.extras[N_SUMMED]
        discount *= goes_on(batch, logged, other, state.model.foresees_ends)
        imagined = batch._replace(obs=obs, action=action, reward=reward, next_obs=next_obs, discount=discount)
        if state.masks:
            next_mask = self.mask_model.moved(state.masks, batch.extras["next_action_mask"], batch.next_obs, next_obs)
            imagined = imagined._replace(extras=batch.extras | {"action_mask": mask, "next_action_mask": next_mask})
        states, info = link.call_next(select_envs(is_used, imagined, batch), next_key)

        returns, follows = jax.random.uniform(drift_key, (2, n_rows, 1), jnp.float32)
        stays = is_trial[:, None] & (follows > _FOLLOW_A_TRIAL)
        drift = jnp.where(stays, obs - batch.obs, obs + reached - batch.next_obs)
        drift = jnp.where((is_used & ~batch.extras[TERMINATED])[:, None] & (returns > _RETURN_TO_THE_LOG), drift, 0)
        drift = state.drift.at[:n_rows].set(link.reduce(drift, _of_the_first_device))
        model = self.model.fit(state.model, batch, logged, link.reduce)
        model = link.now_and_then(lambda old: self.model.with_influence(old, batch, logged, link.reduce), model)
        masks = state.masks and self.mask_model.fit(state.masks, batch, link.reduce)
        return states | {self.name: CounterfactualState(model, edges, drift, masks)}, info

    def _with_trials(self, own: Array, mask: Array | None, key: Key) -> tuple[Array, Array]:
        """In half of the policy's actions, draw the discrete part anew, and change the continuous part."""
        space, (trial_key, random_key, size_key, noise_key) = self.agent.spec.action, jax.random.split(key, 4)
        at_random = space.legal_from_uniform(jax.random.uniform(random_key, own.shape, jnp.float32), mask)
        continuous = space.split(own)[1]
        deviation = _SMALLEST_CHANGE ** jax.random.uniform(size_key, (len(own), 1), jnp.float32)
        changed = (continuous + deviation * jax.random.normal(noise_key, continuous.shape, jnp.float32)).clip(-1, 1)
        trial = space.join(space.split(at_random)[0], changed)
        is_trial = jax.random.bernoulli(trial_key, shape=(len(own),))
        return select_envs(is_trial, trial, own).astype(space.zeros().dtype), is_trial


def recombined(obs: Array, others: Array, is_controlled: Array, key: Key) -> Array:
    """In some rows, take about half of the features that actions control from other samples.

    A rule that spends its budget at once never shows what money is worth late in the day. What no action changes, such
    as the time and a seasonal price, stays together, since no policy could meet it in other combinations.
    """
    is_chosen = (np.arange(len(obs)) < _RECOMBINED * len(obs))[:, None] & jax.random.bernoulli(key, shape=obs.shape)
    return jnp.where(is_chosen & is_controlled & ~is_wild(others), others, obs)


def with_the_same_luck(batch: Batch, logged: Outcome, other: Outcome, key: Key) -> tuple[Array, Array]:
    """Return outcomes that have the `other` mean and variance, and as much of the batch's own noise as fits.

    The second result has the changes of the features under exactly the batch's noise.
    """
    outcomes, is_known = outcomes_of(batch)
    luck, variance = jnp.where(is_known, outcomes - logged.mean, 0), is_known * logged.variance
    kept = jnp.sqrt(jnp.minimum(other.variance / jnp.where(variance > 0, variance, jnp.inf), 1))
    fresh = jnp.sqrt((other.variance - variance).clip(0)) * jax.random.normal(key, luck.shape, jnp.float32)
    # The noise of a reward changes no value, so none is added.
    return other.mean + kept * luck + fresh.at[:, -1].set(0), (other.mean + luck)[:, :-1]


def goes_on(batch: Batch, logged: Outcome, other: Outcome, is_foreseen: Array) -> Array:
    """Return the probability that the episode goes on, if its end is decided by the same draw as in the log."""
    ended = batch.extras[TERMINATED]
    sign = jnp.where(ended, 1, -1)
    as_logged = jnp.exp(jax.nn.log_sigmoid(sign * other.end_logit) - jax.nn.log_sigmoid(sign * logged.end_logit))
    by_the_model = jnp.where(ended, 1 - as_logged.clip(max=1), as_logged.clip(max=1))
    # No action brings a deadline nearer, though the states and actions that are common late in an episode suggest it.
    by_the_model = jnp.where(batch.extras[ENDS_ON_THE_DOT], ~ended, by_the_model)
    # An end that the model foresees is no deadline, even if the log's rule always takes about as long to reach it.
    return jnp.where((batch.extras[BLIND_END_RATE] > 0) & ~is_foreseen, 1 - batch.extras[BLIND_END_RATE], by_the_model)


def _typical_stake(batch: Batch) -> Array:
    """Return the typical distance between two rewards. Where all are the same, what is at stake is that reward."""
    spread = batch.extras[REWARD_SPREAD]
    return jnp.where(spread > 0, spread, jnp.abs(batch.extras[REWARD_CENTRE]))


def _of_the_first_device(rows: Array, axis_name: str) -> Array:
    """The state has to be the same on all devices."""
    return jax.lax.psum(jnp.where(jax.lax.axis_index(axis_name) == 0, rows, 0), axis_name)
