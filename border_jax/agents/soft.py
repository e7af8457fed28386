"""What SAC and TQC share: a squashed Gaussian actor, and an entropy coefficient that is learned."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from border_jax.agents.actor_critic import ActorCritic
from border_jax.agents.critic import every
from border_jax.config.base import Count, NonNegative, Number, Positive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.distributions import squashed_draw
from border_jax.nn.network import Model, gradient_step


class SACState(NamedTuple):
    actor: Model
    critic: Model
    target: PyTree
    log_ent_coef: Model | None
    actor_metrics: Array  # the latest loss and entropy, which outlive a `policy_delay`


def actor_losses(ent_coef: Array | float, log_prob: Array, value: Array) -> Array:
    chex.assert_rank(value, 1)
    chex.assert_equal_shape([log_prob, value])
    return ent_coef * log_prob - value


@dataclass(frozen=True, kw_only=True)
class SoftActorCritic(ActorCritic):
    ent_coef: Literal["auto"] | NonNegative = "auto"
    init_ent_coef: Positive = 1.0
    target_entropy: Number | None = None
    policy_delay: Count = 1

    def validate(self) -> None:
        super().validate()
        if self.target_entropy is not None and self.ent_coef != "auto":
            raise ConfigError("applies only with ent_coef: auto", "target_entropy")

    @abstractmethod
    def actor_value(self, outputs: Array) -> Array:
        """What the actor raises, from the outputs of all critics."""

    @cached_property
    def _ent_coef_optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)

    def init(self, key: Key) -> SACState:
        actor_key, critic_key = jax.random.split(key)
        critic = self.critics.init(critic_key)
        log = jnp.log(jnp.float32(self.init_ent_coef))
        log_ent_coef = Model(log, self._ent_coef_optimizer.init(log)) if self.ent_coef == "auto" else None
        return SACState(self.actor.init(actor_key), critic, critic.params, log_ent_coef, jnp.zeros(2))

    def sample(self, params: PyTree, obs: Observation, key: Key, train: bool = False) -> tuple[Array, Array]:
        noise_key, dropout_key = jax.random.split(key)
        mean, log_std = self.actor(params, obs, key=dropout_key if train else None)
        return squashed_draw(mean, log_std, noise_key)

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array) -> Array:
        return self.sample(policy, obs, key)[0]

    def current_ent_coef(self, state: SACState) -> Array:
        return jnp.exp(state.log_ent_coef.params) if state.log_ent_coef else jnp.float32(self.ent_coef)

    def after_critics(
        self, state: SACState, critic: Model, info: UpdateInfo, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[SACState, UpdateInfo]:
        """The rest of an update: the targets, and if they are due, the actor and the entropy coefficient."""
        ent_coef = self.current_ent_coef(state)
        state = state._replace(critic=critic, target=self.follow(critic.params, state.target))
        state = every(self.policy_delay, step, lambda old: self.fit_actor(old, batch, ent_coef, key, reduce), state)
        loss, entropy = state.actor_metrics
        info.metrics.update(loss_actor=loss, entropy=entropy, ent_coef=ent_coef)
        return state, info

    def fit_actor(self, state: SACState, batch: Batch, ent_coef: Array, key: Key, reduce: Reduce) -> SACState:
        action_key, dropout_key = jax.random.split(key)

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            action, log_prob = self.sample(params, batch.obs, action_key, train=True)
            value = self.actor_value(self.critics(state.critic.params, batch.obs, action, key=dropout_key))
            return actor_losses(ent_coef, log_prob, value).mean(), -log_prob.mean()

        actor, loss, entropy = self.actor.step(state.actor, loss_fn, reduce)
        log_ent_coef = state.log_ent_coef
        if log_ent_coef:
            wanted = -self.spec.action.size if self.target_entropy is None else self.target_entropy
            log_ent_coef, _, _ = gradient_step(
                log_ent_coef, lambda log: (log * (entropy - wanted), None), self._ent_coef_optimizer, reduce
            )
        metrics = reduce(jnp.stack([loss, entropy]))
        return state._replace(actor=actor, log_ent_coef=log_ent_coef, actor_metrics=metrics)
