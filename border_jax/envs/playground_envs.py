"""`backend: playground`: MuJoCo Playground, on its JAX or its Warp physics.

Its own wrappers are not used: they lose an episode's last observation, and start each one from the same state.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from border_jax.config import EnvConfig
from border_jax.core.types import Array, Key, Observation, PyTree
from border_jax.envs.protocol import JaxEnvs, select_envs
from border_jax.errors import ConfigError, import_extra, suggest
from border_jax.utils.dotted import flatten


class PlaygroundEnvs(JaxEnvs):
    def __init__(self, config: EnvConfig) -> None:
        registry = import_extra("mujoco_playground", "playground").registry
        for key in ("entry_point", "wrappers"):
            if getattr(config, key):
                raise ConfigError("does not apply to backend playground, which takes an id and kwargs", key)
        if config.id not in registry.ALL_ENVS:
            raise ConfigError(f"Playground has no {config.id!r}; {suggest(config.id, registry.ALL_ENVS)}", "id")
        settings = registry.get_default_config(config.id).lock()
        try:
            settings.update_from_flattened_dict(dict(flatten(config.kwargs, without=())))
        except (KeyError, AttributeError, TypeError) as error:
            raise ConfigError(f"the config of {config.id} refuses them: {error}", "kwargs") from error
        self.env, self._action_repeat = registry.load(config.id, settings.unlock()), settings.action_repeat
        self.repeats = settings.get("impl") != "warp" or jax.default_backend() == "cpu"
        self.max_episode_steps = -(-settings.episode_length // self._action_repeat)
        self.action_space = spaces.Box(-1, 1, (self.env.action_size,))
        self.observation_space = _space_of(self.env.observation_size)

    def reset(self, keys: Key) -> tuple[PyTree, Observation]:
        state = jax.vmap(self.env.reset)(jax.random.key_data(keys))
        return state, state.obs

    def step(self, keys: Key, state: Any, actions: Array) -> tuple[Any, ...]:
        def one_step(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
            # Its steps write into these two.
            after = jax.vmap(self.env.step)(state.replace(info=dict(state.info), metrics=dict(state.metrics)), actions)
            return after, (after.reward, after.done > 0)

        if self._action_repeat == 1:
            state, (reward, done) = one_step(state, None)
        else:
            state, (rewards, dones) = jax.lax.scan(one_step, state, length=self._action_repeat)
            reward, done = jnp.where(dones.cumsum(0) - dones > 0, 0, rewards).sum(0), dones.any(0)
        reward = jnp.where(done & ~jnp.isfinite(reward), 0, reward)  # It ends an episode whose physics became NaN.
        timed_out = done & (state.info.get("time_out", 0) > 0)
        return state, state.obs, reward, done & ~timed_out, timed_out, {**state.info, **state.metrics}

    # Warp's data has arrays that all envs share, so its own methods pick and merge it.

    def take(self, state: Any, env_indices: Array) -> PyTree:
        return super().take(state.replace(data=None), env_indices).replace(data=state.data[env_indices])

    def select(self, chosen: Array, state: Any, other: Any) -> PyTree:
        data = jax.vmap(lambda own, new, old: old.where(own, new))(chosen, state.data, other.data)
        return select_envs(chosen, state.replace(data=None), other.replace(data=None)).replace(data=data)


def _space_of(size: Any) -> spaces.Space[Any]:
    if isinstance(size, Mapping):
        return spaces.Dict({key: _space_of(part) for key, part in size.items()})
    return spaces.Box(-np.inf, np.inf, tuple(np.atleast_1d(size)))
