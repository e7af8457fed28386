"""A trained policy, as users call it."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from border_jax import backend
from border_jax.agents.learner import Learner, PolicyState
from border_jax.config import EnvConfig
from border_jax.core.generator import root_key
from border_jax.envs.make import make_jax_env
from border_jax.envs.single import make_single_env
from border_jax.errors import ConfigError


class Policy:
    """Takes the environment's raw observations, and gives actions for `env.step`.

    Get one from `load_policy`. With `frame_stack`, an observation is a stack, as `make_env` gives it.
    """

    def __init__(self, learner: Learner, state: PolicyState, env_config: EnvConfig | None, opt_steps: int) -> None:
        self._learner, self._state, self._env_config = learner, jax.device_put(state), env_config
        self.opt_steps = opt_steps
        self._n_draws = 0

    def __call__(self, observation: Any, deterministic: bool = True, seed: int | None = None) -> Any:
        """One action for one observation, or a batch for a batch.

        Unless `deterministic`, it explores as at the end of training, with draws that `seed` fixes.
        """
        spec = self._learner.spec
        try:
            obs = spec.observation.encode(observation)
        except (ValueError, TypeError, LookupError) as error:
            raise ConfigError(f"the policy cannot read this observation ({error}); it has {spec}") from error
        shape, one = (jax.tree.leaves(tree)[0].shape for tree in (obs, spec.observation.zeros()))
        if one not in (shape, shape[1:]):
            raise ConfigError(f"the policy takes shape {one} or a batch of it, not {shape}")
        batch = jax.tree.map(lambda part: part[None], obs) if shape == one else obs
        if deterministic:
            actions = self._learner.compiled_act(self._state, batch)
        else:
            self._n_draws += 1
            actions = self._explore(self._state, batch, np.uint32(self._n_draws if seed is None else seed))
        return spec.action.to_env(np.asarray(actions)[0] if shape == one else np.asarray(actions))

    def make_env(self) -> gym.Env[Any, Any] | Any:
        """A new environment like those that evaluated this policy, with their wrappers."""
        if self._env_config is None:
            raise ConfigError("this run has no env that its config can rebuild")
        config = self._env_config
        return make_jax_env(config) if config.backend in ("jax", "gymnax") else make_single_env(config)

    @cached_property
    def _explore(self) -> Any:
        late = jax.numpy.float32(2**31)
        return backend.current().jit(lambda state, obs, seed: self._learner.explore(state, obs, root_key(seed), late))
