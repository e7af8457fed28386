"""Implicit quantile networks (Dabney et al., 2018)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from border_jax.agents.critic import td_target
from border_jax.agents.value import ValueAgent, ValueState, value_of
from border_jax.config.base import Count, Positive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.nn.modules import MLP, Quantiles
from border_jax.nn.network import Network


@dataclass(frozen=True, kw_only=True)
class IQN(ValueAgent):
    """The fraction's embedding joins before the last hidden layer. `critic_loss: mse` learns expectiles."""

    _layers = "quantile mlp"

    critic_loss: Literal["mse", "huber"] = "huber"
    kappa: Positive = 1.0
    n_cosines: Count = 64
    n_quantiles: Count = 8
    n_target_quantiles: Count = 8
    n_act_quantiles: Count = 32

    @cached_property
    def critic(self) -> Network:
        # A single hidden layer must come first on a vector, or the product would be as narrow as the observation.
        has_image = any(field.image for field in self.spec.observation.fields)
        before = self.hidden[:-1] or (() if has_image else self.hidden)
        mixer = MLP(self.hidden[-1:], self.activation, self.layer_norm, self.dropout)
        head = Quantiles(self.make_torso(hidden=before), self.spec.action.size, self.dueling, self.n_cosines, mixer)
        return self.make_network(head, np.zeros((1, 1), np.float32))

    def action_values(self, params: PyTree, obs: Observation, key: Key | None = None) -> Array:
        count = self.n_act_quantiles
        if key is None:
            fractions = (jnp.arange(count)[None] + 0.5) / count
        else:
            fractions = jax.random.uniform(key, (len(jax.tree.leaves(obs)[0]), count))
        return self.critic(params, obs, fractions).mean(1)

    def quantile_loss(self, error: Array, fractions: Array) -> Array:
        """Equation 3, for each sample. `error` is target - prediction, `[batch, prediction, target]`."""
        chex.assert_shape(error, (*fractions.shape, None))
        huber = self.critic_loss == "huber"
        size = optax.huber_loss(error, delta=self.kappa) / self.kappa if huber else error**2
        return (jnp.abs(fractions[..., None] - (error < 0)) * size).mean(2).sum(1)

    def update(
        self, state: ValueState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[ValueState, UpdateInfo]:
        fraction_key, target_key, choice_key, dropout_key = jax.random.split(key, 4)
        size = len(batch.reward)
        fractions = jax.random.uniform(fraction_key, (size, self.n_quantiles))
        next_fractions = jax.random.uniform(target_key, (size, self.n_target_quantiles))

        chooser = state.critic.params if self.double_dqn else state.target
        next_action = self.action_values(chooser, batch.next_obs, choice_key).argmax(-1)
        next_quantiles = value_of(self.critic(state.target, batch.next_obs, next_fractions), next_action[:, None])
        target = td_target(batch, next_quantiles.T).T

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            quantiles = value_of(self.critic(params, batch.obs, fractions, key=dropout_key), batch.action[:, None])
            losses = self.quantile_loss(target[:, None, :] - quantiles[:, :, None], fractions)
            chex.assert_equal_shape([losses, batch.weight])
            return (batch.weight * losses).mean(), quantiles.mean(1)

        critic, loss, value = self.critic.step(state.critic, loss_fn, reduce)
        info = UpdateInfo({"loss_critic": loss, "q_value": value.mean()}, target.mean(1) - value)
        return self.with_target(critic, state.target, step), info
