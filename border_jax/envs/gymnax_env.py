"""gymnax environments as `JaxEnv`s."""

from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from border_jax.core.types import Array, Key
from border_jax.errors import ConfigError, import_extra, suggest


class GymnaxEnv:
    def __init__(self, name: str, max_episode_steps: int | None, **kwargs: Any) -> None:
        gymnax = import_extra("gymnax", "gymnax")
        if name not in gymnax.registered_envs:
            raise ConfigError(f"gymnax has no {name!r}; {suggest(name, gymnax.registered_envs)}", "id")
        self._env, params = gymnax.make(name, **kwargs)
        self._params = params.replace(max_steps_in_episode=max_episode_steps) if max_episode_steps else params
        self.observation_space = _to_gymnasium(self._env.observation_space(params))
        self.action_space = _to_gymnasium(self._env.action_space(params))

    def reset(self, key: Key) -> tuple[Any, Any]:
        obs, state = self._env.reset(key, self._params)
        return state, obs

    def step(self, key: Key, state: Any, action: Array) -> tuple[Any, ...]:
        # Not its `step`, which computes a reset every time. The key is the one that it would pass on.
        obs, state, reward, terminated, info = self._env.step_env(jax.random.split(key)[0], state, action, self._params)
        truncated = self._env.is_truncated(state, self._params)
        return state, obs, reward, terminated, truncated, {**info, "terminated": terminated, "truncated": truncated}


def _to_gymnasium(space: Any) -> spaces.Space[Any]:
    kind = type(space).__name__
    if kind == "Discrete":
        return spaces.Discrete(int(space.n))
    if kind == "Box":
        low, high = (np.broadcast_to(bound, space.shape).astype(np.float32) for bound in (space.low, space.high))
        return spaces.Box(low, high)
    if kind == "Dict":
        return spaces.Dict({key: _to_gymnasium(child) for key, child in space.spaces.items()})
    return spaces.Tuple([_to_gymnasium(child) for child in space.spaces])
