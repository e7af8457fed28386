"""Train Stable-Baselines3's PPO, with its defaults and VecNormalize, on a decision whose best policy is known."""

import gymnasium as gym
import jax.numpy as jnp
import torch
from decisions import ThroughGymnasium, make
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


def main(name: str, draw: int, env_steps: int) -> dict:
    task = make(name, draw)
    if isinstance(space := task.action_space, gym.spaces.Dict):
        return {"last": None}  # It has no mixed actions.
    torch.set_num_threads(1)
    envs = VecNormalize(make_vec_env(lambda: ThroughGymnasium(task), 1, draw))
    policy = PPO("MlpPolicy", envs, seed=draw).learn(env_steps).policy
    layers = [*policy.mlp_extractor.policy_net[::2], policy.action_net]
    weights = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in layers]

    def decide(state, obs, info):
        """This is its deterministic policy, in JAX, so that it meets the same episodes as ours."""
        x = (obs - envs.obs_rms.mean) / jnp.sqrt(envs.obs_rms.var + envs.epsilon)
        x = jnp.clip(x, -envs.clip_obs, envs.clip_obs)
        for index, (kernel, bias) in enumerate(weights):
            x = kernel @ (jnp.tanh(x) if index else x) + bias
        return x.argmax() if isinstance(space, gym.spaces.Discrete) else jnp.clip(x, space.low, space.high)

    return {"last": round(task.score(float(task.play(decide))), 3)}
