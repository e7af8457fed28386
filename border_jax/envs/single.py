"""One env of any kind behind Gymnasium's interface, for users."""

import copy
from typing import Any

import gymnasium as gym

from border_jax.config import EnvConfig
from border_jax.envs.kinds import open_envs
from border_jax.envs.make import make_gymnasium_env
from border_jax.spaces import Masked


def make_single_env(config: EnvConfig) -> gym.Env[Any, Any]:
    """Make one Gymnasium env, with the config's frame stack."""
    if config.backend == "gymnasium" and not config.single_instance:
        env = make_gymnasium_env(config.with_secrets())  # This is the env itself, which may be drawn.
    else:
        env = _OneEnv(config)
    if config.frame_stack == 1:
        return env
    # The stack keeps what it is given, and an env may change its arrays in place.
    copies = gym.wrappers.TransformObservation(env, copy.deepcopy, env.observation_space)
    return gym.wrappers.FrameStackObservation(copies, config.frame_stack)


class _OneEnv(gym.Env[Any, Any]):
    def __init__(self, config: EnvConfig) -> None:
        envs = self._envs = open_envs(config, None, 1)
        self.observation_space, self.action_space = envs.observation_space, envs.action_space
        self._where, self._name = config.mask_source
        self._mask: Any = None
        if self._where == "method":
            setattr(self, self._name, lambda: self._mask)

    def _plain(self, obs: Any, info: Any) -> tuple[Any, dict[str, Any]]:
        """A mask goes back to where the config says that it is."""
        if not isinstance(obs, Masked):
            return obs, info
        self._mask = obs.mask
        return obs.observation, {**info, self._name: obs.mask}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        (obs,) = self._envs.reset([0], [int(self.np_random.integers(2**31)) if seed is None else seed])
        return self._plain(obs, {})

    def step(self, action: Any) -> Any:
        ((obs, *outcome, info),) = self._envs.step([0], [action])
        obs, info = self._plain(obs, info)
        return obs, *outcome, info

    def close(self) -> None:
        self._envs.close()
