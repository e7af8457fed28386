"""`backend: jax` and `gymnax`: one `JaxEnv` under `vmap`."""

from collections.abc import Mapping
from typing import Any

import jax
from gymnasium import spaces

from border_jax.config import EnvConfig
from border_jax.core.types import Array, Key, Observation, PyTree
from border_jax.envs.make import make_jax_env
from border_jax.envs.protocol import JaxEnvs, used_parts


class VmappedEnvs(JaxEnvs):
    def __init__(self, config: EnvConfig) -> None:
        self.env, self._info_keys = make_jax_env(config), config.info_keys
        self._obs_keys = config.obs_keys
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
        self.max_episode_steps = getattr(self.env, "max_episode_steps", None)

    def reset(self, keys: Key) -> tuple[PyTree, Observation]:
        def reset(key: Key) -> tuple[PyTree, Observation]:
            state, obs = self.env.reset(key)
            return state, self._observation(obs)

        return jax.vmap(reset)(keys)

    def step(self, keys: Key, state: Any, actions: Array) -> tuple[Any, ...]:
        def step(key: Key, state: Any, action: Array) -> tuple[Any, ...]:
            state, obs, *outcome, info = self.env.step(key, state, action)
            # What else an info holds may not be arrays.
            wanted = {key: jax.numpy.asarray(info[key]) if key in self._info_keys else None for key in info or ()}
            return state, self._observation(obs), *outcome, wanted

        return jax.vmap(step)(keys, state, actions)

    def _observation(self, obs: Any) -> Any:
        return self._arrays(used_parts(obs, self._obs_keys), self.observation_space)

    def _arrays(self, obs: Any, space: Any) -> Any:
        """A list of numbers is one array, and must not get an axis of lanes in each entry."""
        if isinstance(space, spaces.Dict) and isinstance(obs, Mapping):
            return {key: self._arrays(obs[key], space[key]) for key in space.spaces if key in obs}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self._arrays, obs, space.spaces))
        return jax.numpy.asarray(obs)
