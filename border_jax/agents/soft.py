"""What SAC and TQC share: a stochastic actor, and an entropy coefficient that is learned.

Mixed actions have one coefficient for their continuous part, and one for their discrete part (Delalleau et al., 2019).
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from border_jax.agents.actor_critic import ActorCritic
from border_jax.agents.critic import every
from border_jax.agents.distributions import Draw
from border_jax.agents.entropy import EntropyTuner
from border_jax.agents.situation import Defaults, Situation
from border_jax.config.base import Count, NonNegative, Number, Positive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.network import Model


class SACState(NamedTuple):
    actor: Model
    critic: Model
    target: PyTree
    log_ent_coef: Model | None
    actor_metrics: Array  # The latest loss and entropy have to outlive a `policy_delay`.


_CLONES_ENT_COEF, _CLONES_ENTROPY = 1e-5, -3.0


@dataclass(frozen=True, kw_only=True)
class SoftActorCritic(ActorCritic):
    """The base of the agents that maximise the return plus a bonus for entropy."""

    knows_probabilities = True

    ent_coef: Literal["auto"] | NonNegative = "auto"
    init_ent_coef: Positive = 0.01
    target_entropy: Number | None = None
    policy_delay: Count = 2

    def validate(self) -> None:
        super().validate()
        if self.target_entropy is not None and self.ent_coef != "auto":
            raise ConfigError("applies only with ent_coef: auto", "target_entropy")

    def defaults(self, situation: Situation) -> Defaults:
        chosen, n_continuous = super().defaults(situation), situation.spec.action.n_continuous
        if situation.continues_a_clone and n_continuous and self.ent_coef == "auto":
            # The usual bonus would pull the clone's actions to the middle of their range.
            chosen |= {"agent.init_ent_coef": _CLONES_ENT_COEF, "agent.target_entropy": _CLONES_ENTROPY * n_continuous}
        return chosen

    @abstractmethod
    def actor_value(self, outputs: Array) -> Array:
        """Return the value that the actor maximises.

        Args:
            outputs: The outputs of all critics, with a leading axis for those.
        """

    @property
    def _tuner(self) -> EntropyTuner:
        return EntropyTuner(self.learning_rate, on_the_log=True)

    def init(self, key: Key) -> SACState:
        actor_key, critic_key = jax.random.split(key)
        critic = self.critics.init(critic_key)
        log_ent_coef = self._tuner.init(self._for_each_part(self.init_ent_coef)) if self.ent_coef == "auto" else None
        return SACState(self.actor.init(actor_key), critic, critic.params, log_ent_coef, jnp.zeros(2, jnp.float32))

    def sample(self, params: PyTree, obs: Observation, key: Key, train: bool = False) -> tuple[Array, Array]:
        """Draw continuous actions, and return them with the log of their density.

        Args:
            params: The actor's parameters.
            obs: A batch of observations, ready for a network.
            key: A random key.
            train: Whether the actor runs in training mode.
        """
        noise_key, dropout_key = jax.random.split(key)
        outputs = self.actor(params, obs, key=dropout_key if train else None)
        return self.head.distribution(outputs).draw(noise_key)[:2]

    def draw_next(self, params: PyTree, batch: Batch, key: Key) -> Draw:
        """Return what the soft value of `batch.next_obs` needs, for any kind of action."""
        return self.head.at_next_obs(self.actor(params, batch.next_obs), batch).draw(jax.random.split(key)[0])

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        distribution = self.head.distribution(self.actor(policy, obs), mask)
        return distribution.sample(jax.random.split(key)[0], discrete_key=jax.random.fold_in(key, 2))

    def probability(
        self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, action: Array, mask: Array | None = None
    ) -> Array:
        return jnp.exp(self.head.distribution(self.actor(policy, obs), mask).log_prob(action))

    def _for_each_part(self, value: Any) -> Array:
        return jnp.full((2,) if self.head.is_mixed else (), value, jnp.float32)

    def current_ent_coef(self, state: SACState) -> Array:
        """Return the weight of the entropy bonus."""
        return jnp.exp(state.log_ent_coef.params) if state.log_ent_coef else self._for_each_part(self.ent_coef)

    def after_critics(
        self, state: SACState, critic: Model, info: UpdateInfo, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[SACState, UpdateInfo]:
        """Finish an update: move the targets, and if they are due, fit the actor and the entropy coefficient.

        Args:
            state: The state before this update.
            critic: The critics after their gradient step.
            info: What that step reported.
            batch: Samples from replay.
            key: A random key.
            step: The number of this update, from 0.
            reduce: The mean over devices, as `update` gets it.

        Returns:
            What `update` returns.
        """
        ent_coef = self.current_ent_coef(state)
        state = state._replace(critic=critic, target=self.follow(critic.params, state.target))
        state = every(self.policy_delay, step, lambda old: self.fit_actor(old, batch, ent_coef, key, reduce), state)
        loss, entropy = state.actor_metrics
        info.metrics.update(loss_actor=loss, entropy=entropy, ent_coef=ent_coef.max())
        return state, info

    def fit_actor(self, state: SACState, batch: Batch, ent_coef: Array, key: Key, reduce: Reduce) -> SACState:
        """Take one gradient step of the actor, and one of the entropy coefficient."""
        action_key, critic_key = jax.random.split(key)
        noise_key, dropout_key = jax.random.split(action_key)

        def loss_fn(params: PyTree) -> tuple[Array, tuple[Array, Array]]:
            distribution = self.head.at_obs(self.actor(params, batch.obs, key=dropout_key), batch)
            draw = distribution.draw(noise_key)
            values = self.actor_value(self.critics(state.critic.params, batch.obs, draw.continuous, key=critic_key))
            entropies = -draw.log_prob.mean(-1), distribution.target_entropy(self.target_entropy)
            return -draw.soft_value(values, ent_coef).mean(), entropies

        actor, loss, (entropy, target_entropy) = self.actor.step(state.actor, loss_fn, reduce)
        log_ent_coef = state.log_ent_coef
        if log_ent_coef:
            log_ent_coef = self._tuner.step(log_ent_coef, entropy - target_entropy, reduce)
        metrics = reduce(jnp.stack([loss, entropy.sum()]))
        return state._replace(actor=actor, log_ent_coef=log_ent_coef, actor_metrics=metrics)
