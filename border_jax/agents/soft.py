"""What SAC and TQC share: a squashed Gaussian actor, and an entropy coefficient that is learned.

Where actions have choices too, the expectation over those is exact, and they have a coefficient of their own
(Delalleau et al., 2019).
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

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


class Draw(NamedTuple):
    """The policy in a batch of states: a sample of the amounts, and the chance of each choice."""

    amounts: Array
    log_prob: Array  # `[batch]`; where actions have both, that of the amounts and then that of the choices
    chances: Array | None = None  # as heads

    def soft_value(self, values: Array, ent_coef: Array) -> Array:
        if self.chances is not None:
            values = (self.chances * values.reshape(self.chances.shape)).sum(-1).mean(-1)
        chex.assert_rank(values, 1)
        chex.assert_equal_shape_suffix([self.log_prob, values], 1)
        return values - (ent_coef @ self.log_prob if self.log_prob.ndim > 1 else ent_coef * self.log_prob)


_CHOICE_ENTROPY = 0.2  # of that of a uniform choice among the legal ones


@dataclass(frozen=True, kw_only=True)
class SoftActorCritic(ActorCritic):
    ent_coef: Literal["auto"] | NonNegative = "auto"
    init_ent_coef: Positive = 0.01
    target_entropy: Number | None = None
    policy_delay: Count = 2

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
        log = jnp.log(self._for_each_kind(self.init_ent_coef))
        log_ent_coef = Model(log, self._ent_coef_optimizer.init(log)) if self.ent_coef == "auto" else None
        return SACState(self.actor.init(actor_key), critic, critic.params, log_ent_coef, jnp.zeros(2, jnp.float32))

    def sample(self, params: PyTree, obs: Observation, key: Key, train: bool = False) -> tuple[Array, Array]:
        noise_key, dropout_key = jax.random.split(key)
        mean, log_std = self.actor(params, obs, key=dropout_key if train else None)
        return squashed_draw(mean, log_std, noise_key)

    def draw(self, params: PyTree, obs: Observation, key: Key, mask: Array | None, train: bool = False) -> Draw:
        if not self.choices:
            return Draw(*self.sample(params, obs, key, train))
        noise_key, dropout_key = jax.random.split(key)
        mean, log_std, logits = self.actor(params, obs, key=dropout_key if train else None)
        amounts, log_prob = squashed_draw(mean, log_std, noise_key)
        chances = jnp.exp(log_chances := self.choices.log_chances(logits, mask))
        of_choices = (chances * log_chances).sum(-1).mean(-1)
        return Draw(amounts, jnp.stack([log_prob, of_choices]) if amounts.size else of_choices, chances)

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        amounts, _, chances = self.draw(policy, obs, key, mask)
        if not self.choices or chances is None:
            return amounts
        return self.spec.action.join(self.choices.sample(jnp.log(chances), jax.random.fold_in(key, 2)), amounts)

    def _for_each_kind(self, value: Any) -> Array:
        return jnp.full((2,) if self.choices and self.spec.action.n_amounts else (), value, jnp.float32)

    def current_ent_coef(self, state: SACState) -> Array:
        return jnp.exp(state.log_ent_coef.params) if state.log_ent_coef else self._for_each_kind(self.ent_coef)

    def _wanted_entropy(self, mask: Array | None) -> Any:
        n_amounts = self.spec.action.n_amounts if self.choices else self.spec.action.size
        of_amounts = -n_amounts if self.target_entropy is None else self.target_entropy
        if not self.choices:
            return of_amounts
        logits = jnp.zeros((1 if mask is None else len(mask), self.choices.size), jnp.float32)
        of_choices = _CHOICE_ENTROPY * jax.nn.logsumexp(self.choices.heads(logits, mask), -1).mean()
        if n_amounts:
            return jnp.stack([of_amounts, of_choices])
        return of_choices if self.target_entropy is None else self.target_entropy

    def after_critics(
        self, state: SACState, critic: Model, info: UpdateInfo, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[SACState, UpdateInfo]:
        """The rest of an update: the targets, and if they are due, the actor and the entropy coefficient."""
        ent_coef = self.current_ent_coef(state)
        state = state._replace(critic=critic, target=self.follow(critic.params, state.target))
        state = every(self.policy_delay, step, lambda old: self.fit_actor(old, batch, ent_coef, key, reduce), state)
        loss, entropy = state.actor_metrics
        info.metrics.update(loss_actor=loss, entropy=entropy, ent_coef=ent_coef.max())
        return state, info

    def fit_actor(self, state: SACState, batch: Batch, ent_coef: Array, key: Key, reduce: Reduce) -> SACState:
        (action_key, dropout_key), mask = jax.random.split(key), batch.extras.get("action_mask")

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            draw = self.draw(params, batch.obs, action_key, mask, train=True)
            values = self.actor_value(self.critics(state.critic.params, batch.obs, draw.amounts, key=dropout_key))
            return -draw.soft_value(values, ent_coef).mean(), -draw.log_prob.mean(-1)

        actor, loss, entropy = self.actor.step(state.actor, loss_fn, reduce)
        log_ent_coef = state.log_ent_coef
        if log_ent_coef:
            excess = entropy - self._wanted_entropy(mask)
            log_ent_coef, _, _ = gradient_step(
                log_ent_coef, lambda log: ((log * excess).sum(), None), self._ent_coef_optimizer, reduce
            )
        metrics = reduce(jnp.stack([loss, entropy.sum()]))
        return state._replace(actor=actor, log_ent_coef=log_ent_coef, actor_metrics=metrics)
