"""Hindsight replay on a JAX env: flip bits until they match a goal (Andrychowicz et al., 2017).

Among 1,024 patterns, chance almost never finds the goal. But each episode reaches some pattern, which teaches.
"""

import jax
import jax.numpy as jnp
from gymnasium import spaces

import border_jax as bj


def goal_fn(achieved, desired):
    """The reward, and whether the episode ends, for one pair. It runs on the device, when replay is sampled."""
    reached = (achieved == desired).all()
    return reached - 1.0, reached


class Bits:
    def __init__(self, n_bits=10):
        self.observation_space = spaces.Dict(
            achieved_goal=spaces.MultiBinary(n_bits), desired_goal=spaces.MultiBinary(n_bits)
        )
        self.action_space, self.max_episode_steps = spaces.Discrete(n_bits), n_bits

    def reset(self, key):
        bits, goal = jax.random.bernoulli(key, shape=(2, self.max_episode_steps))
        state = {"achieved_goal": bits, "desired_goal": goal}
        return state, state

    def step(self, key, state, action):
        state = state | {"achieved_goal": state["achieved_goal"] ^ (jnp.arange(self.max_episode_steps) == action)}
        reward, reached = goal_fn(state["achieved_goal"], state["desired_goal"])
        return state, state, reward, reached, False, {"is_success": reached}


def main(max_env_steps=1_500, seed=0):
    trainer = bj.Trainer.build(
        bj.TrainerConfig(max_env_steps=max_env_steps, warmup_period=100, eval_episodes=200),
        bj.EnvConfig(entry_point=Bits, backend="jax", info_keys=("is_success",)),
        replay_buffer_config=bj.ReplayBufferConfig(2_000, hindsight=bj.HindsightConfig(goal_fn=goal_fn)),
    )
    agent = bj.DQN(hidden=(256,), learning_rate=2e-3, n_updates_per_opt=4, gamma=0.8, tau=0.05, final_step=700)
    trainer.train(
        agent, seed=seed, on_eval=lambda step, record: print(f"{record['eval_is_success']:.1%} reach the goal")
    )


if __name__ == "__main__":
    main()
