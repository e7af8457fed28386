"""Implicit quantile networks (Dabney et al., 2018)."""

from dataclasses import dataclass
from functools import cached_property

import chex
import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.critic import td_target
from border_jax.agents.q_learning import QLearning
from border_jax.agents.value import ValueState
from border_jax.config.base import Count, Positive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.nn.modules import MLP, Quantiles
from border_jax.nn.network import Network
from border_jax.nn.returns import quantile_losses


@dataclass(frozen=True, kw_only=True)
class IQN(QLearning):
    """Implicit quantile networks (Dabney et al., 2018), for discrete actions.

    The fraction's embedding joins before the last hidden layer. `critic_loss: mse` learns expectiles.
    """

    honours_masks = True
    _layers = "quantile mlp"

    kappa: Positive = 1.0
    n_cosines: Count = 64
    n_quantiles: Count = 8
    n_target_quantiles: Count = 8
    n_act_quantiles: Count = 32

    @cached_property
    def critic(self) -> Network:
        # A single hidden layer must come first on a vector, or the product would be as narrow as the observation.
        before = self.hidden[:-1] or (() if self.spec.observation.has_image else self.hidden)
        mixer = MLP(self.hidden[-1:], self.activation, self.layer_norm, self.dropout)
        head = Quantiles(self.make_torso(hidden=before), self.choices.size, self.dueling, self.n_cosines, mixer)
        return self.make_network(head, np.zeros((1, 1), np.float32))

    def action_values(self, params: PyTree, obs: Observation, key: Key | None = None) -> Array:
        count = self.n_act_quantiles
        if key is None:
            fractions = (jnp.arange(count)[None] + 0.5) / count
        else:
            fractions = jax.random.uniform(key, (len(jax.tree.leaves(obs)[0]), count), jnp.float32)
        return self.critic(params, obs, fractions).mean(1)

    def quantile_loss(self, error: Array, fractions: Array) -> Array:
        """Equation 3, for each sample. `error` is target - prediction, `[batch, prediction, target]`."""
        chex.assert_shape(error, (*fractions.shape, None))
        return quantile_losses(error, fractions, self.kappa if self.critic_loss == "huber" else None).sum(1)

    def next_quantiles(self, state: ValueState, batch: Batch, fractions: Array, key: Key) -> Array:
        """Return the next state's quantiles as `[batch, fraction]`, averaged over any branches."""
        choices, double = self.choices, self.double_dqn and not self.munchausen
        chooser = state.critic.params if double else state.target
        values = self.head.at_next_obs(self.action_values(chooser, batch.next_obs, key), batch).logits
        outputs = self.critic(state.target, batch.next_obs, fractions)
        if not self.munchausen:
            return choices.taken(choices.heads(outputs), choices.best(values)).mean(-1)
        policy = jax.nn.softmax(values / self.munchausen.temperature)
        entropy_bonus = self.munchausen.temperature * jax.scipy.special.entr(policy).sum(-1)
        expected = (policy[:, None] * outputs.reshape(*fractions.shape, *choices.shape)).sum(-1)
        return (expected + entropy_bonus[:, None]).mean(-1)

    def update(
        self, state: ValueState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[ValueState, UpdateInfo]:
        fraction_key, target_key, choice_key, dropout_key = jax.random.split(key, 4)
        size = len(batch.reward)
        fractions = jax.random.uniform(fraction_key, (size, self.n_quantiles), jnp.float32)
        next_fractions = jax.random.uniform(target_key, (size, self.n_target_quantiles), jnp.float32)

        if self.munchausen:
            batch = self.with_bonus(batch, self.action_values(state.target, batch.obs, choice_key))
        target = td_target(batch, self.next_quantiles(state, batch, next_fractions, choice_key).T).T

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            outputs = self.critic(params, batch.obs, fractions, key=dropout_key)
            quantiles = self.choices.taken(self.choices.heads(outputs), batch.action)
            errors = target[:, None, None, :] - quantiles[..., None]
            losses = jax.vmap(self.quantile_loss, (2, None))(errors, fractions).mean(0)
            chex.assert_equal_shape([losses, batch.weight])
            penalty = self.conservative_penalty(outputs.mean(1), batch) if self.conservative else 0
            return (batch.weight * losses).mean() + penalty, quantiles.mean((1, 2))

        critic, loss, value = self.critic.step(state.critic, loss_fn, reduce)
        info = UpdateInfo({"loss_critic": loss, "q_value": value.mean()}, target.mean(1) - value)
        return self.with_target(critic, state.target, step), info
