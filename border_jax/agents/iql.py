"""Implicit Q-learning (Kostrikov et al., 2021)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import chex
import jax
import jax.numpy as jnp
from pydantic import Field

from border_jax.agents.advantage import AdvantageWeighted
from border_jax.agents.critic import td_target
from border_jax.agents.situation import Defaults, Situation
from border_jax.agents.usual_defaults import decay_for_imitation
from border_jax.agents.value_tail import ValueTail
from border_jax.core.types import Array, Batch, Key, PyTree, Reduce, UpdateInfo
from border_jax.nn.modules import StateValue
from border_jax.nn.network import Model, Network
from border_jax.spaces import MIXED

_EXPECTILE_WITHOUT_A_FUTURE = 0.99


class IQLState(NamedTuple):
    actor: Model
    critic: Model
    target: PyTree
    value: Model


@dataclass(frozen=True, kw_only=True)
class IQL(AdvantageWeighted):
    """Implicit Q-learning (Kostrikov et al., 2021), for datasets of continuous or mixed actions.

    A value network learns an upper expectile of the critics, so no action outside the data is ever valued.
    """

    actions = ("continuous", MIXED)
    honours_masks = True
    _layers = "mlp"
    _takes_any_horizon = True

    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.7

    def defaults(self, situation: Situation) -> Defaults:
        return super().defaults(situation) | decay_for_imitation(self, situation)

    @cached_property
    def value(self) -> Network:
        return Network(
            StateValue(self.make_torso("critic_network"), self._own_encoder),
            self.critics.optimizer,
            (self.example_obs,),
        )

    def init(self, key: Key) -> IQLState:
        actor_key, critic_key, value_key = jax.random.split(key, 3)
        critic = self.critics.init(critic_key)
        return IQLState(self.actor.init(actor_key), critic, critic.params, self.value.init(value_key))

    def _expectile_in(self, batch: Batch) -> Array | float:
        """Where nothing follows a step, no backup makes an error grow, so the value can be that of the best action."""
        if self.gamma != "auto":
            return self.expectile
        return jnp.where(batch.discount > 0, self.expectile, max(self.expectile, _EXPECTILE_WITHOUT_A_FUTURE))

    def update(
        self, state: IQLState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[IQLState, UpdateInfo]:
        value_key, critic_key, actor_key = jax.random.split(key, 3)
        action_value = self.values_of(state.target, batch.obs, batch.action).min(0)

        expectile = self._expectile_in(batch)

        def expectile_loss(params: PyTree) -> tuple[Array, None]:
            error = action_value - self.value(params, batch.obs, key=value_key)
            chex.assert_equal_shape([error, batch.weight])
            return (batch.weight * jnp.abs(expectile - (error < 0)) * error**2).mean(), None

        value, value_loss, _ = self.value.step(state.value, expectile_loss, reduce)
        advantage = action_value - self.value(value.params, batch.obs)
        actor, actor_loss = self.fit_actor(state.actor, batch, advantage, actor_key, reduce)
        target = td_target(batch, ValueTail.of(batch).value(self.value(value.params, batch.next_obs)))
        critic, info = self.fit_critics(state.critic, batch, target, critic_key, reduce)

        info.metrics.update(loss_actor=actor_loss, loss_value=value_loss, advantage=advantage.mean())
        return IQLState(actor, critic, self.follow(critic.params, state.target), value), info
