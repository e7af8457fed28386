"""FlashSAC (Holiday Robotics): SAC with normalised residual networks and categorical critics."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from border_jax.agents.actor_critic import ActorCritic
from border_jax.agents.critic import every, td_target
from border_jax.agents.entropy import EntropyTuner
from border_jax.agents.held_noise import hold_start
from border_jax.agents.settings import LearningRate
from border_jax.config.base import Count, Natural, Positive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.gaussians import squashed_draw
from border_jax.nn.modules import Gaussian
from border_jax.nn.network import Ensemble, Model, Network
from border_jax.nn.residual import Residual, unit_weights
from border_jax.nn.returns import Atoms


class FlashSACState(NamedTuple):
    actor: Model
    critic: Model
    target: PyTree
    log_ent_coef: Model
    actor_metrics: Array  # The latest loss and entropy have to outlive a `policy_delay`.


@dataclass(frozen=True, kw_only=True)
class FlashSAC(ActorCritic):
    """SAC with normalised residual networks and categorical critics, for continuous actions.

    `hidden` has the width of each of the actor's blocks. The critics' are twice as wide, or `critic_hidden`.
    """

    _reward_scale_name = "models.reward_scale"

    hidden: tuple[Count, ...] = (128, 128)
    layer_norm: bool = False
    random_steps: Natural = 0
    learning_rate: LearningRate = 3e-4
    critic_hidden: tuple[Count, ...] | None = None
    expansion: Count = 4
    n_atoms: Annotated[int, Field(ge=2, le=1024)] = 101
    max_value: Positive = 5.0
    batch_size: Count = 512
    policy_delay: Count = 2
    init_ent_coef: Positive = 0.01
    target_deviation: Positive = 0.15
    max_hold: Annotated[int, Field(ge=1, le=256)] = 16

    def validate(self) -> None:
        super().validate()
        for key, widths in (("hidden", self.hidden), ("critic_hidden", self.critic_hidden)):
            if widths is not None and len(set(widths)) != 1:
                raise ConfigError("should list one width, once for each residual block", key)
        for key in ("activation", "layer_norm", "dropout", "critic_loss"):
            if getattr(self, key) != getattr(FlashSAC, key):
                raise ConfigError("does not apply to flashsac; remove it", key)

    def _default_torso(self, key: str, **changes: Any) -> nn.Module:
        widths = self.hidden if key == "network" else self.critic_hidden or [2 * width for width in self.hidden]
        return Residual(widths[0], len(widths), self.expansion)

    @cached_property
    def actor(self) -> Network:
        return self.make_network(
            Gaussian(self.make_torso(), self.spec.action.size, smooth=True), constrain=unit_weights
        )

    @cached_property
    def critics(self) -> Ensemble:
        return self.make_critics(self.n_atoms, constrain=unit_weights)

    @property
    def atoms(self) -> Atoms:
        return Atoms(self.n_atoms, self.max_value)

    @property
    def wants_scaled_rewards(self) -> bool:
        return True  # Its atoms have a fixed range.

    @property
    def return_bound(self) -> float:
        return self.max_value

    @property
    def _tuner(self) -> EntropyTuner:
        return EntropyTuner(self.learning_rate, on_the_log=False)

    def init(self, key: Key) -> FlashSACState:
        actor_key, critic_key = jax.random.split(key)
        actor, critic = self.actor.init(actor_key), self.critics.init(critic_key)
        log_ent_coef = self._tuner.init(jnp.float32(self.init_ent_coef))
        return FlashSACState(actor, critic, critic.params, log_ent_coef, jnp.zeros(2, jnp.float32))

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array) -> Array:
        mean, log_std = self.actor(policy, obs)
        return squashed_draw(mean, log_std, key)[0]

    def noise_step(self, key: Key, step: Array) -> Array:
        return hold_start(key, step, self.max_hold)

    def warm_up_noise_step(self, key: Key, step: Array) -> Array:
        return step

    def update(
        self, state: FlashSACState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[FlashSACState, UpdateInfo]:
        actor_key, next_key, target_key, critic_key = jax.random.split(key, 4)
        size = len(batch.reward)
        both_obs = _both(batch.obs, batch.next_obs)

        state = every(
            self.policy_delay, step, lambda old: self.fit_actor(old, batch, both_obs, actor_key, reduce), state
        )
        ent_coef = jnp.exp(state.log_ent_coef.params)

        mean, log_std = self.actor(state.actor.params, batch.next_obs)
        # A network in front of the agent learns from the critics' loss, but not through their target.
        next_action, next_log_prob = jax.lax.stop_gradient(squashed_draw(mean, log_std, next_key))
        both_actions = jnp.concatenate([batch.action, next_action])
        next_logits = self.critics.in_training_mode(state.target, both_obs, both_actions, key=target_key)[:, size:]
        lowest = jnp.take_along_axis(next_logits, self.atoms.mean(next_logits).argmin(0)[None, :, None], 0)[0]
        moved = td_target(batch, self.atoms.values[:, None] - ent_coef * next_log_prob).T
        target = jax.lax.stop_gradient(self.atoms.project(moved, jax.nn.softmax(lowest)))

        def loss_fn(params: PyTree, obs: Observation) -> tuple[Array, tuple[Array, Array]]:
            logits = self.critics(params, _both(obs, batch.next_obs), both_actions, key=critic_key)[:, :size]
            losses = -(target * jax.nn.log_softmax(logits)).sum(-1)
            return (batch.weight * losses).mean(), (self.atoms.mean(logits), (target * self.atoms.values).sum(-1))

        critic, info = self.step_critics(state.critic, batch, loss_fn, reduce)
        state = state._replace(critic=critic, target=self.follow(critic.params, state.target))
        info.metrics.update(loss_actor=state.actor_metrics[0], entropy=state.actor_metrics[1], ent_coef=ent_coef)
        return state, info

    def fit_actor(
        self, state: FlashSACState, batch: Batch, both_obs: Observation, key: Key, reduce: Reduce
    ) -> FlashSACState:
        (noise_key, dropout_key), size = jax.random.split(key), len(batch.reward)

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            mean, log_std = self.actor(params, both_obs, key=dropout_key)
            action, log_prob = squashed_draw(mean[:size], log_std[:size], noise_key)
            value = self.atoms.mean(self.critics(state.critic.params, batch.obs, action)).min(0)
            return (jnp.exp(state.log_ent_coef.params) * log_prob - value).mean(), -log_prob.mean()

        actor, loss, entropy = self.actor.step(state.actor, loss_fn, reduce)
        wanted = self.spec.action.size * math.log(2 * math.pi * math.e * self.target_deviation**2) / 2
        log_ent_coef = self._tuner.step(state.log_ent_coef, entropy - wanted, reduce)
        return state._replace(actor=actor, log_ent_coef=log_ent_coef, actor_metrics=reduce(jnp.stack([loss, entropy])))


def _both(obs: Observation, next_obs: Observation) -> Observation:
    """BatchNorm sees them as one batch, or its statistics would differ between a value and its target."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), obs, next_obs)
