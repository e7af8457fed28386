"""`backend: jax` and `gymnax`: one `JaxEnv` under `vmap`."""

from collections.abc import Mapping
from typing import Any

import jax
from gymnasium import spaces

from border_jax.config import EnvConfig
from border_jax.core.types import Array, Key, Observation, PyTree
from border_jax.envs.make import make_jax_env
from border_jax.envs.masks import find_mask, mask_beside
from border_jax.envs.protocol import JaxEnvs, used_parts
from border_jax.spaces import Masked


class VmappedEnvs(JaxEnvs):
    def __init__(self, config: EnvConfig) -> None:
        self.env, self._config = make_jax_env(config), config
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
        self.max_episode_steps = getattr(self.env, "max_episode_steps", None)

    def reset(self, keys: Key) -> tuple[PyTree, Observation]:
        def reset(key: Key) -> tuple[PyTree, Observation]:
            result: Any = self.env.reset(key)
            state, obs, *info = result
            if self._config.mask_source[0] == "info" and not info:
                raise TypeError("for a mask in its info, reset should return (state, observation, info)")
            return state, self._observation(state, obs, dict(*info))

        return jax.vmap(reset)(keys)

    def step(self, keys: Key, state: Any, actions: Array) -> tuple[Any, ...]:
        def step(key: Key, state: Any, action: Array) -> tuple[Any, ...]:
            state, obs, *outcome, info = self.env.step(key, state, action)
            # What else an info holds may not be arrays.
            wanted = {key: jax.numpy.asarray(info[key]) if key in self.info_keys else None for key in info or ()}
            return state, self._observation(state, obs, info), *outcome, wanted

        return jax.vmap(step)(keys, state, actions)

    def attribute(self, name: str) -> Any:
        return getattr(self.env, name, None)

    def _observation(self, state: PyTree, obs: Any, info: Any) -> Any:
        obs = self._arrays(used_parts(obs, self._config), self.observation_space)
        if not mask_beside(self._config):
            return obs
        return Masked(
            obs, jax.numpy.asarray(find_mask(self._config, info, lambda name: getattr(self.env, name)(state)))
        )

    def _arrays(self, obs: Any, space: Any) -> Any:
        """A list of numbers is one array, and must not get an axis of envs in each entry."""
        if isinstance(space, spaces.Dict) and isinstance(obs, Mapping):
            return {key: self._arrays(obs[key], space[key]) for key in space.spaces if key in obs}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self._arrays, obs, space.spaces))
        return jax.numpy.asarray(obs)
