"""What TD3 and ReBRAC share: a deterministic actor with a target, noise on the next action, and delayed steps."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp

from border_jax.agents.actor_critic import ActorCritic
from border_jax.agents.critic import every, td_target
from border_jax.config.base import Count, NonNegative
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.nn.modules import Outputs
from border_jax.nn.network import Model, Network


class TD3State(NamedTuple):
    actor: Model
    critic: Model
    target: PyTree
    target_actor: PyTree
    actor_metrics: Array  # The latest loss has to outlive a `policy_delay`.


def size_of(values: Array, reduce: Reduce) -> Array:
    """Dividing by it makes a loss independent of the scale of rewards."""
    return reduce(jax.lax.stop_gradient(jnp.abs(values).mean())) + 1e-8


@dataclass(frozen=True, kw_only=True)
class DeterministicActorCritic(ActorCritic):
    """Noises are standard deviations on the scale where actions span [-1, 1]."""

    _starts_as: ClassVar = {"target_actor": "actor.params"}

    exploration_noise: NonNegative = 0.1
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    policy_delay: Count = 2

    @abstractmethod
    def next_value(self, values: Array, action: Array, batch: Batch) -> Array:
        """Return the value of the next state.

        Args:
            values: Each target critic's value of the next action, as `[critic, batch]`.
            action: That action.
            batch: Samples from replay.
        """

    @abstractmethod
    def actor_losses(self, values: Array, action: Array, batch: Batch, reduce: Reduce) -> Array:
        """Return the actor's loss on each sample.

        Args:
            values: Each critic's value of the actor's action, as `[critic, batch]`.
            action: That action.
            batch: Samples from replay.
            reduce: The mean over devices, as `update` gets it.
        """

    @cached_property
    def actor(self) -> Network:
        return self.make_network(Outputs(self.make_torso(layer_norm=False, dropout=0.0), self.spec.action.size))

    def init(self, key: Key) -> TD3State:
        actor_key, critic_key = jax.random.split(key)
        actor, critic = self.actor.init(actor_key), self.critics.init(critic_key)
        return TD3State(actor, critic, critic.params, actor.params, jnp.float32(0))

    def act(self, policy: PyTree, obs: Observation) -> Array:  # type: ignore[override]
        return jnp.tanh(self.actor(policy, obs))

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array) -> Array:
        action = self.act(policy, obs)
        return jnp.clip(action + self.exploration_noise * jax.random.normal(key, action.shape, jnp.float32), -1, 1)

    def update(
        self, state: TD3State, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[TD3State, UpdateInfo]:
        noise_key, target_key, critic_key, actor_key = jax.random.split(key, 4)
        noise = self.target_noise * jax.random.normal(noise_key, batch.action.shape, jnp.float32)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        next_action = jnp.clip(self.act(state.target_actor, batch.next_obs) + noise, -1, 1)
        next_values = self.critics(state.target, batch.next_obs, next_action, key=target_key)
        target = td_target(batch, self.next_value(next_values, next_action, batch))
        critic, info = self.fit_critics(state.critic, batch, target, critic_key, reduce)

        state = state._replace(critic=critic)
        state = every(self.policy_delay, step, lambda old: self.fit_actor(old, batch, actor_key, reduce), state)
        info.metrics.update(loss_actor=state.actor_metrics)
        return state, info

    def fit_actor(self, state: TD3State, batch: Batch, key: Key, reduce: Reduce) -> TD3State:
        """Return the state after one gradient step of the actor, and a move of both target networks."""
        actor_key, critic_key = jax.random.split(key)

        def loss_fn(params: PyTree) -> tuple[Array, None]:
            action = jnp.tanh(self.actor(params, batch.obs, key=actor_key))
            values = self.critics(state.critic.params, batch.obs, action, key=critic_key)
            losses = self.actor_losses(values, action, batch, reduce)
            chex.assert_equal_shape([losses, batch.reward])
            return losses.mean(), None

        actor, loss, _ = self.actor.step(state.actor, loss_fn, reduce)
        target = self.follow(state.critic.params, state.target)
        return TD3State(actor, state.critic, target, self.follow(actor.params, state.target_actor), reduce(loss))
