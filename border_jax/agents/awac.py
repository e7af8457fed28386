"""Advantage-weighted actor-critic (Nair et al., 2020), offline or online."""

from dataclasses import dataclass
from typing import NamedTuple

import jax

from border_jax.agents.advantage import AdvantageWeighted
from border_jax.agents.critic import td_target
from border_jax.core.types import Array, Batch, Key, PyTree, Reduce, UpdateInfo
from border_jax.nn.network import Model


class AWACState(NamedTuple):
    actor: Model
    critic: Model
    target: PyTree


@dataclass(frozen=True, kw_only=True)
class AWAC(AdvantageWeighted):
    """Advantage-weighted actor-critic (Nair et al., 2020), for continuous actions.

    The advantage is an action's value less that of an action which the actor draws.
    """

    _layers = "mlp"

    def init(self, key: Key) -> AWACState:
        actor_key, critic_key = jax.random.split(key)
        critic = self.critics.init(critic_key)
        return AWACState(self.actor.init(actor_key), critic, critic.params)

    def update(
        self, state: AWACState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[AWACState, UpdateInfo]:
        next_key, target_key, critic_key, baseline_key, actor_key = jax.random.split(key, 5)
        next_action = self.head.at_next_obs(self.actor(state.actor.params, batch.next_obs), batch).sample(next_key)
        target = td_target(batch, self.critics(state.target, batch.next_obs, next_action, key=target_key).min(0))
        critic, info = self.fit_critics(state.critic, batch, target, critic_key, reduce)

        own_action = self.head.at_obs(self.actor(state.actor.params, batch.obs), batch).sample(baseline_key)
        baseline = self.critics(critic.params, batch.obs, own_action).min(0)
        advantage = self.critics(critic.params, batch.obs, batch.action).min(0) - baseline
        actor, loss = self.fit_actor(state.actor, batch, advantage, actor_key, reduce)

        info.metrics.update(loss_actor=loss, advantage=advantage.mean())
        return AWACState(actor, critic, self.follow(critic.params, state.target)), info
