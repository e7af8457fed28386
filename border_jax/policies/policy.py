"""A trained policy, as users call it."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from border_jax import backend
from border_jax.agents.learner import Learner, PolicyState
from border_jax.agents.value import ValueAgent
from border_jax.config import EnvConfig
from border_jax.core.generator import root_key
from border_jax.envs.make import make_jax_env
from border_jax.envs.single import make_single_env
from border_jax.errors import ConfigError
from border_jax.spaces import MASK, Masked


class Policy:
    """Takes the environment's raw observations, and gives actions for `env.step`.

    Get one from `load_policy`. With `frame_stack`, an observation is a stack, as `make_env` gives it.
    """

    def __init__(self, learner: Learner, state: PolicyState, env_config: EnvConfig | None, opt_steps: int) -> None:
        self._learner, self._state, self._env_config = learner, jax.device_put(state), env_config
        self.opt_steps = opt_steps
        self._n_draws = 0

    def __call__(
        self, observation: Any, deterministic: bool = True, seed: int | None = None, *, action_mask: Any = None
    ) -> Any:
        """One action for one observation, or a batch for a batch.

        Unless `deterministic`, it explores as at the end of training, with draws that `seed` fixes.
        """
        batch, pick = self._as_batch(observation, action_mask)
        if deterministic:
            actions = self._learner.compiled_act(self._state, batch)
        else:
            self._n_draws += 1
            actions = self._explore(self._state, batch, np.uint32(self._n_draws if seed is None else seed))
        return self._learner.spec.action.to_env(np.asarray(actions)[pick])

    def values(self, observation: Any, *, action_mask: Any = None) -> np.ndarray:
        """Each action's value, from the first on, and minus infinity for an illegal one.

        Actions of several dimensions have an axis for each, or with branches the axes dimension and choice.
        """
        if not isinstance(agent := self._learner.agent, ValueAgent):
            raise ConfigError(f"{agent.name} has no value for each action, as dqn and iqn have")
        batch, pick = self._as_batch(observation, action_mask)
        heads = np.asarray(self._values(self._state, batch))
        return (heads if agent.choices.branched else heads.reshape(-1, *agent.choices.space.counts))[pick]

    def _as_batch(self, observation: Any, mask: Any) -> tuple[Any, int | slice]:
        """Stored observations, and the index that gives the results the leading axes that these came with."""
        spec, seen = self._learner.spec, self._learner.seen
        if (mask is not None) != bool(seen.mask and not seen.mask.path):
            raise ConfigError(f"this policy {'needs' if mask is None else 'takes no'} action_mask=; it has {spec}")
        first, stack = seen.fields[0], seen.stack_shape
        try:
            if stack and not first.path and np.shape(observation)[-1:] == (stack[0] * first.size,) and not first.image:
                observation = np.reshape(observation, (*np.shape(observation)[:-1], *stack, *first.shape))
            obs = seen.encode(observation if mask is None else Masked(observation, mask))
        except (ValueError, TypeError, LookupError) as error:
            raise ConfigError(f"the policy cannot read this observation ({error}); it has {spec}") from error
        given, zeros = seen.named(obs), spec.observation.named(spec.observation.zeros())
        shape, one = given[first.name].shape, zeros[first.name].shape
        if one not in (shape, shape[1:]):
            raise ConfigError(f"the policy takes shape {one} or a batch of it, not {shape}")
        size = 1 if shape == one else shape[0]
        if mask is not None and stack:
            given[MASK] = given[MASK][..., None, :]
        if seen.mask or seen != spec.observation:
            try:  # what the actor does not see may be left out
                named = {
                    name: np.broadcast_to(given.get(name, zero), (size, *zero.shape)) for name, zero in zeros.items()
                }
            except ValueError as error:
                raise ConfigError(f"the parts of this observation, or its masks, differ in number ({error})") from error
            obs = spec.observation.from_named(named)
        elif shape == one:
            obs = jax.tree.map(lambda part: part[None], obs)
        if seen.mask and not spec.choices.has_legal(self._learner.mask(obs)).all():
            raise ConfigError("the action mask allows no action")
        return obs, 0 if shape == one else slice(None)

    def make_env(self) -> gym.Env[Any, Any] | Any:
        """A new environment like those that evaluated this policy, with their wrappers."""
        if self._env_config is None:
            raise ConfigError("this run has no env that its config can rebuild")
        config = self._env_config
        return make_jax_env(config) if config.backend in ("jax", "gymnax") else make_single_env(config)

    @cached_property
    def _values(self) -> Any:
        return backend.current().jit(self._learner.values)

    @cached_property
    def _explore(self) -> Any:
        late = jax.numpy.float32(2**31)
        return backend.current().jit(lambda state, obs, seed: self._learner.explore(state, obs, root_key(seed), late))
