"""Whole episodes of a saved policy, one step at a time, as a dataset's rows."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from border_jax.config import EnvConfig, TrainerConfig
from border_jax.core.keys import Stream, episode_seed
from border_jax.envs.masks import with_masks
from border_jax.envs.single import make_single_env
from border_jax.errors import ConfigError, EnvError
from border_jax.policies.policy import Policy
from border_jax.spaces import Masked


@contextmanager
def _exit_is_an_error() -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise EnvError("the env called sys.exit") from error


def play_episode(env: gym.Env[Any, Any], config: EnvConfig, act: Any, seed: int) -> Iterator[dict[str, Any]]:
    """The steps of one episode, under D4RL's names."""

    def copy(obs: Any) -> Masked:
        copied = jax.tree.map(np.array, obs, is_leaf=lambda part: isinstance(part, list))
        return copied if isinstance(obs, Masked) else Masked(copied, None)

    env = with_masks(env, config)
    with _exit_is_an_error():
        obs = copy(env.reset(seed=seed)[0])
    for length in range(1, TrainerConfig.eval_max_steps + 1):
        action = act(obs.observation, action_mask=obs.mask)
        with _exit_is_an_error():
            next_obs, reward, terminated, truncated, _ = env.step(action)
        next_obs, truncated = copy(next_obs), truncated or length == TrainerConfig.eval_max_steps
        yield {
            "observations": obs.observation,
            "actions": action,
            "rewards": np.asarray(reward, np.float32).reshape(()),
            "next_observations": next_obs.observation,
            "terminals": bool(terminated),
            "timeouts": bool(truncated and not terminated),
            "action_masks": obs.mask,
            "next_action_masks": next_obs.mask,
        }
        if terminated or truncated:
            return
        obs = next_obs


def collect(policy: Policy, config: EnvConfig, episodes: int, noise: float, seed: int) -> dict[str, Any]:
    """`noise` is the chance of a random discrete action, or the deviation of noise on actions in [-1, 1]."""
    if config.frame_stack > 1:
        raise ConfigError("datasets do not combine with frame stacks", "env.frame_stack")
    spec, rng = policy._learner.spec.action, np.random.default_rng([seed, int(Stream.COLLECT)])

    where, key = config._mask_source

    def act(obs: Any, action_mask: Any) -> Any:
        action = policy(obs, action_mask=action_mask)
        if not where:
            return spec.perturb(action, noise, rng)
        mask, draws = obs[key] if where == "obs" else action_mask, rng.random(spec.zeros().shape)
        return (
            spec.to_env(policy._learner.spec.choices.legal_from_uniform(draws, mask))
            if rng.random() < noise
            else action
        )

    with closing(make_single_env(config)) as env:
        seeds = (episode_seed((seed, int(Stream.COLLECT)), episode) for episode in range(episodes))
        steps = [step for reset_seed in seeds for step in play_episode(env, config, act, reset_seed)]
    return jax.tree.map(lambda *values: np.array(values), *steps)
