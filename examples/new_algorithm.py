"""A new algorithm in one file: Munchausen DQN (Vieillard et al., 2020).

It works with every env, replay option and trainer. From this folder:

    border-jax train dqn_cartpole agent.name=new_algorithm:MunchausenDQN agent.temperature=0.1
"""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp

import border_jax as bj
from border_jax.agents import Outputs, UpdateInfo, ValueAgent, td_target


@dataclass(frozen=True, kw_only=True)
class MunchausenDQN(ValueAgent):
    """`ValueAgent` brings exploration and the target network. These fields become keys of the config."""

    temperature: float = 0.03
    bonus_scale: float = 0.9

    @cached_property
    def critic(self):
        return self.make_network(Outputs(self.make_torso(), self.spec.action.size, self.dueling))

    def soft_value(self, values):
        return self.temperature * jax.nn.logsumexp(values / self.temperature, axis=-1)

    def update(self, state, batch, key, step, reduce):
        taken = jax.nn.one_hot(batch.action, self.spec.action.size)
        values = self.critic(state.target, batch.obs)
        scaled_log_policy = (taken * values).sum(-1) - self.soft_value(values)
        target = td_target(batch, self.soft_value(self.critic(state.target, batch.next_obs)))
        target += self.bonus_scale * jnp.clip(scaled_log_policy, -1, 0)

        def loss_fn(params):
            td_error = target - (taken * self.critic(params, batch.obs, key=key)).sum(-1)
            return self.td_loss(td_error, batch), td_error

        critic, loss, td_error = self.critic.step(state.critic, loss_fn, reduce)
        return self.with_target(critic, state.target, step), UpdateInfo({"loss_critic": loss}, td_error)


def main(max_opts=30_000):
    trainer = bj.Trainer.build(
        bj.TrainerConfig(max_opts=max_opts, eval_interval=2_000, eval_threshold=475),
        bj.EnvConfig("CartPole-v1", backend="jax"),
        replay_buffer_config=bj.ReplayBufferConfig(n_step=3),
    )
    agent = MunchausenDQN(hidden=(64, 64), learning_rate=1e-3, tau=0.05, final_step=5_000)
    trainer.train(agent, on_eval=lambda step, record: print(f"step {step}: return {record['eval_reward']:.0f}"))


if __name__ == "__main__":
    main()
