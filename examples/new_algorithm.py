"""A new algorithm in one file: CrossQ (Bhatt et al., 2024), which is SAC with BatchNorm in place of target networks.

It works with every env, replay option and trainer. From this folder:

    border-jax train sac_pendulum agent.name=new_algorithm:CrossQ agent.momentum=0.9
"""

from dataclasses import dataclass
from functools import cached_property

import flax.linen as nn
import jax
import jax.numpy as jnp

import border_jax as bj
from border_jax.agents import ActionValue, Ensemble, SoftActorCritic, td_target


class NormalisedMLP(nn.Module):
    hidden: tuple[int, ...]
    momentum: float

    @nn.compact
    def __call__(self, x, train):
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(nn.BatchNorm(not train, momentum=self.momentum)(x)))
        return nn.BatchNorm(not train, momentum=self.momentum)(x)


@dataclass(frozen=True, kw_only=True)
class CrossQ(SoftActorCritic):
    """`SoftActorCritic` brings the actor and the entropy coefficient. These fields become keys of the config."""

    momentum: float = 0.99
    policy_delay: int = 3

    @cached_property
    def critics(self):
        module = ActionValue(NormalisedMLP(self.hidden, self.momentum))
        return Ensemble(
            module, self.make_optimizer(), (self.example_obs, self.spec.action.zeros()[None]), self.n_critics
        )

    def actor_value(self, outputs):
        return outputs.min(0)

    def update(self, state, batch, key, step, reduce):
        next_key, critic_key, actor_key = jax.random.split(key, 3)
        next_action, next_log_prob = self.sample(state.actor.params, batch.next_obs, next_key)

        def loss_fn(params, obs):
            # One pass for both, so that a value and its target see the same statistics.
            both = jax.tree.map(lambda *x: jnp.concatenate(x), (obs, batch.action), (batch.next_obs, next_action))
            values, next_values = jnp.split(self.critics(params, *both, key=critic_key), 2, axis=1)
            target = td_target(batch, next_values.min(0) - self.current_ent_coef(state) * next_log_prob)
            return self.td_loss(target - values, batch), (values, target)

        critic, info = self.step_critics(state.critic, batch, loss_fn, reduce)
        return self.after_critics(state, critic, info, batch, actor_key, step, reduce)


def main(max_opts=10_000):
    trainer = bj.Trainer.build(
        bj.TrainerConfig(max_opts=max_opts, eval_interval=2_000), bj.EnvConfig("Pendulum-v1", backend="jax")
    )
    agent = CrossQ(hidden=(64, 64), batch_size=64, learning_rate=2e-3, gamma=0.98)
    trainer.train(agent, on_eval=lambda step, record: print(f"step {step}: return {record['eval_reward']:.0f}"))


if __name__ == "__main__":
    main()
