"""DQN (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) and dueling heads (Wang et al., 2016)."""

from dataclasses import dataclass
from functools import cached_property

import chex

from border_jax.agents.critic import td_target
from border_jax.agents.value import ValueAgent, ValueState, value_of
from border_jax.core.types import Array, Batch, Key, PyTree, Reduce, UpdateInfo
from border_jax.nn.modules import Outputs
from border_jax.nn.network import Network


@dataclass(frozen=True, kw_only=True)
class DQN(ValueAgent):
    _layers = "mlp"

    @cached_property
    def critic(self) -> Network:
        return self.make_network(Outputs(self.make_torso(), self.spec.action.size, self.dueling))

    def update(
        self, state: ValueState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[ValueState, UpdateInfo]:
        next_values = self.critic(state.target, batch.next_obs)
        if self.double_dqn:
            next_value = value_of(next_values, self.act(state.critic.params, batch.next_obs))
        else:
            next_value = next_values.max(-1)
        target = td_target(batch, next_value)

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            value = value_of(self.critic(params, batch.obs, key=key), batch.action)
            chex.assert_equal_shape([value, target, batch.reward])
            return self.td_loss(target - value, batch), value

        critic, loss, value = self.critic.step(state.critic, loss_fn, reduce)
        info = UpdateInfo({"loss_critic": loss, "q_value": value.mean()}, target - value)
        return self.with_target(critic, state.target, step), info
