"""A model of one step: how far each feature moves, what the reward is, and whether the episode ends."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from border_jax.core.types import Array, Batch, Key, PyTree, Reduce
from border_jax.nn.layers import Dense
from border_jax.nn.modules import MLP
from border_jax.nn.network import Model, Network
from border_jax.nn.normalizer import is_wild
from border_jax.spaces import ActionSpec
from border_jax.transforms.dependence import running_mean
from border_jax.transforms.horizon_view import TERMINATED

_HIDDEN, _LEARNING_RATE = (64, 64), 2e-3
_AVERAGED_SHARE, _MEMORY_IN_BATCHES = 0.1, 500
_LEAST_ERROR = 1e-3  # It is a share of an outcome's variance.
_WEIGHT_OF_VARIANCES, _LARGEST_SURPRISE = 0.1, 4.0
_MOST_ONE_HOT = 32  # More choices than this are told apart by their order alone.
_FIRST_END_LOGIT, _FORESEEN = -4.0, 0.3
_CONTROLLED, _BATCHES_OF_INFLUENCE = 0.02, 50


class Outcome(NamedTuple):
    """What to expect of a step. The columns are the change of each feature, and then the reward."""

    mean: Array
    variance: Array
    end_logit: Array


class OutcomeState(NamedTuple):
    """The network, and what it needs to know about the units of each column."""

    model: Model
    average: PyTree  # These weights make the predictions.
    mean: Array
    variance: Array
    unexplained: Array  # The share of the variance that the model leaves.
    ends: Array  # The share of steps that end an episode, and that times the probability which the model gave them.
    influence: Array  # For each feature, the squared change that another logged action makes, over its variance.
    n_updates: Array

    @property
    def is_controlled(self) -> Array:
        """Which features an action changes."""
        return self.influence > _CONTROLLED

    @property
    def foresees_ends(self) -> Array:
        """Whether the state and the action tell when an episode ends."""
        return self.ends[1] > _FORESEEN * self.ends[0]


class _Layers(nn.Module):
    size: int

    @nn.compact
    def __call__(self, obs: Array, action: Array, train: bool) -> tuple[Array, Array, Array]:
        inputs = jnp.concatenate([obs, action], -1)
        outputs = Dense(2 * self.size + 1)(MLP(_HIDDEN, "silu", layer_norm=True)(inputs, train))
        mean, log_variance, end = jnp.split(outputs, [self.size, 2 * self.size], -1)
        # Many systems are nearly linear, and a linear part carries that over to states that the log seldom shows.
        linear = Dense(self.size, use_bias=False, kernel_init=nn.initializers.zeros)(inputs)
        return mean + linear, log_variance, _FIRST_END_LOGIT * (1 - end[:, 0])


def outcomes_of(batch: Batch) -> tuple[Array, Array]:
    """Return the batch's outcomes, and which are known. What follows an end is never used, so it may be anything."""
    outcomes = jnp.concatenate([batch.next_obs - batch.obs, batch.reward[:, None]], -1)
    return outcomes, ~batch.extras[TERMINATED][:, None] | (np.arange(outcomes.shape[1]) == batch.obs.shape[1])


@dataclass(frozen=True)
class OutcomeModel:
    """Learns the mean of each outcome by least squares, so that a rare loss counts in full, and then its variance."""

    n_features: int
    space: ActionSpec

    @cached_property
    def _network(self) -> Network:
        action = jax.eval_shape(self._as_input, self.space.zeros()[None])
        examples = np.zeros((1, self.n_features), np.float32), np.zeros(action.shape, np.float32)
        return Network(_Layers(self.n_features + 1), optax.adam(_LEARNING_RATE), examples)

    def init(self, key: Key) -> OutcomeState:
        """Return the first state."""
        model, zeros = self._network.init(key), jnp.zeros(self.n_features + 1, jnp.float32)
        ends = jnp.zeros(2, jnp.float32)
        return OutcomeState(model, model.params, zeros, zeros, zeros + 1, ends, zeros[:-1], zeros[0])

    def __call__(self, state: OutcomeState, obs: Array, action: Array) -> Outcome:
        """Return what to expect of those actions, in the units of the batches that it has learned from."""
        mean, log_variance, end_logit = self._network(state.average, obs, self._as_input(action))
        variance = state.variance * state.unexplained * jnp.exp(log_variance)
        return Outcome(state.mean + jnp.sqrt(state.variance) * mean, variance, end_logit)

    def fit(self, state: OutcomeState, batch: Batch, expected: Outcome, reduce: Reduce) -> OutcomeState:
        """Take one gradient step. `expected` is what it has predicted for that batch."""
        (outcomes, is_known), action = outcomes_of(batch), self._as_input(batch.action)
        # A sensor's error would hide all that an action does to that feature. A reward counts however large it is.
        is_known &= ~is_wild(batch.obs).any(1, keepdims=True) & ~jnp.pad(is_wild(batch.next_obs), [(0, 0), (0, 1)])
        outcomes, n_batches = (
            jnp.where(is_known, outcomes, state.mean),
            (state.n_updates + 1).clip(max=_MEMORY_IN_BATCHES),
        )
        mean = running_mean(state.mean, reduce(outcomes.mean(0)), n_batches)
        variance = running_mean(state.variance, reduce(((outcomes - mean) ** 2).mean(0)), n_batches)
        unit = jnp.where(variance > 0, jnp.sqrt(variance), jnp.inf)
        errors = is_known * ((outcomes - expected.mean) / unit) ** 2
        unexplained = running_mean(state.unexplained, reduce(errors.mean(0)).clip(_LEAST_ERROR, 1), n_batches)
        log_errors = jnp.log(errors / unexplained + _LEAST_ERROR)

        def loss_fn(params: PyTree) -> tuple[Array, None]:
            predicted, log_variance, end_logit = self._network(params, batch.obs, action)
            # Noisy outcomes must not take all of the attention from those that can be known exactly.
            of_means = ((outcomes - mean) / unit - predicted) ** 2 / jnp.sqrt(unexplained)
            of_variances = log_variance + _exp_then_linear(log_errors - log_variance)
            of_ends = optax.sigmoid_binary_cross_entropy(end_logit, batch.extras[TERMINATED])
            return (is_known * (of_means + _WEIGHT_OF_VARIANCES * of_variances)).mean() + of_ends.mean(), None

        model = self._network.step(state.model, loss_fn, reduce)[0]
        average = running_mean(state.average, model.params, 1 + _AVERAGED_SHARE * state.n_updates)
        ended = batch.extras[TERMINATED]
        ends = running_mean(
            state.ends, reduce(jnp.stack([ended, ended * nn.sigmoid(expected.end_logit)]).mean(1)), n_batches
        )
        return OutcomeState(model, average, mean, variance, unexplained, ends, state.influence, state.n_updates + 1)

    def with_influence(self, state: OutcomeState, batch: Batch, expected: Outcome, reduce: Reduce) -> OutcomeState:
        """Return the state once it has compared each sample's action with that of another."""
        change = self(state, batch.obs, jnp.roll(batch.action, 1, 0)).mean - expected.mean
        influence = (change**2).mean(0) / jnp.where(state.variance > 0, state.variance, jnp.inf)
        return state._replace(influence=running_mean(state.influence, reduce(influence[:-1]), _BATCHES_OF_INFLUENCE))

    def _as_input(self, action: Any) -> Array:
        discrete, continuous = self.space.split(action)
        if not self.space.discrete:
            return 2 * continuous
        counts = np.array(self.space.discrete.counts, np.float32)
        order = discrete.reshape(len(action), -1).astype(np.float32) / np.maximum(counts - 1, 1) * 2 - 1
        one_hots = [self.space.discrete.as_input(discrete)] * bool(counts.max() <= _MOST_ONE_HOT)
        return jnp.concatenate([*one_hots, 2 * order, 2 * continuous], -1)


def _exp_then_linear(surprise: Array) -> Array:
    """It is the exponential in a Gaussian's likelihood, but one wild error cannot swamp Adam's moments."""
    return jnp.exp(surprise.clip(max=_LARGEST_SURPRISE)) * (1 + (surprise - _LARGEST_SURPRISE).clip(0))
