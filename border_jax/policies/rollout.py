"""Whole episodes of a saved policy, one step at a time, as a dataset's rows."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from border_jax.config import EnvConfig, TrainerConfig
from border_jax.core.keys import Stream, episode_seed
from border_jax.envs.make import make_host_env, make_jax_env
from border_jax.errors import ConfigError
from border_jax.policies.policy import Policy


class _OnHost(gym.Env[Any, Any]):
    """A JAX environment behind Gymnasium's interface."""

    def __init__(self, config: EnvConfig) -> None:
        env = make_jax_env(config)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._limit = config.max_episode_steps or getattr(env, "max_episode_steps", None)
        self._reset = jax.jit(lambda seed: env.reset(jax.random.key(seed)))
        self._step = jax.jit(lambda seed, state, action: env.step(jax.random.key(seed), state, action))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, obs = self._reset(self._draw())
        self._length = 0
        return jax.device_get(obs), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state, obs, reward, terminated, truncated, info = self._step(self._draw(), self._state, action)
        self._length += 1
        return (
            jax.device_get(obs),
            float(reward.item()),
            bool(terminated),
            bool(truncated) or self._length == self._limit,
            info,
        )

    def _draw(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)


def play_episode(env: gym.Env[Any, Any], act: Any, seed: int) -> Iterator[dict[str, Any]]:
    """The steps of one episode, under D4RL's names."""

    def copy(obs: Any) -> Any:
        return jax.tree.map(np.array, obs, is_leaf=lambda part: isinstance(part, list))

    obs = copy(env.reset(seed=seed)[0])
    for length in range(1, TrainerConfig.eval_max_steps + 1):
        action = act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        next_obs, truncated = copy(next_obs), truncated or length == TrainerConfig.eval_max_steps
        yield {
            "observations": obs,
            "actions": action,
            "rewards": np.asarray(reward, np.float32).reshape(()),
            "next_observations": next_obs,
            "terminals": bool(terminated),
            "timeouts": bool(truncated and not terminated),
        }
        if terminated or truncated:
            return
        obs = next_obs


def collect(policy: Policy, config: EnvConfig, episodes: int, noise: float, seed: int) -> dict[str, Any]:
    """`noise` is the chance of a random discrete action, or the deviation of noise on actions in [-1, 1]."""
    if config.frame_stack > 1:
        raise ConfigError("datasets do not combine with frame stacks", "env.frame_stack")
    spec, rng = policy._learner.spec.action, np.random.default_rng([seed, int(Stream.COLLECT)])

    def act(obs: Any) -> Any:
        action = policy(obs)
        if spec.discrete:
            return spec.to_env(rng.integers(spec.size)) if rng.random() < noise else action
        return spec.to_env(spec.from_env(action[None])[0] + rng.normal(0, noise, spec.size)) if noise else action

    with closing(make_host_env(config) if config.on_host else _OnHost(config)) as env:
        seeds = (episode_seed((seed, int(Stream.COLLECT)), episode) for episode in range(episodes))
        steps = [step for reset_seed in seeds for step in play_episode(env, act, reset_seed)]
    return jax.tree.map(lambda *values: np.array(values), *steps)
