"""A trained policy, as users call it."""

import importlib
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from border_jax import backend
from border_jax.agents.learner import Learner, PolicyState
from border_jax.agents.value import ValueAgent
from border_jax.config import EnvConfig
from border_jax.config.trainer import LONGEST_EPISODE
from border_jax.core.generator import root_key
from border_jax.envs.make import make_jax_env
from border_jax.envs.single import make_single_env
from border_jax.errors import ConfigError, import_extra
from border_jax.spaces import MASK, Masked, Spec
from border_jax.utils.files import refuse_other_format, refuse_overwriting


class Policy:
    """Takes the environment's raw observations, and gives actions for `env.step`.

    Get one from `load_policy`. With `frame_stack`, an observation is a stack, as `make_env` gives it.
    """

    def __init__(
        self,
        learner: Learner,
        state: PolicyState,
        env: Callable[[], EnvConfig | None],
        opt_steps: int,
        dataset_info: Mapping[str, Any] | None = None,
        episode_cutoff: int = LONGEST_EPISODE,
    ) -> None:
        """`env` is asked only when an env is needed, since a stored one may be refused."""
        self.learner, self.state, self.opt_steps = learner, jax.device_put(state), opt_steps
        self.dataset_info = dataset_info or {}  # the config of the one that it learned from, and its fingerprint
        self.episode_cutoff = episode_cutoff  # The most steps of an episode that is played to score it.
        self._env, self._n_draws = env, 0

    @property
    def spec(self) -> Spec:
        return self.learner.spec

    @property
    def env_config(self) -> EnvConfig:
        """Of the envs that evaluated it."""
        if (config := self._env()) is None:
            raise ConfigError("this run has no env, or one made from live Python objects; eval --dataset needs none")
        return config

    def __call__(
        self, observation: Any, deterministic: bool = True, seed: int | None = None, *, action_mask: Any = None
    ) -> Any:
        """One action for one observation, or a batch for a batch.

        Unless `deterministic`, it explores as at the end of training, with draws that `seed` fixes.
        """
        self.refuse_memory(
            "be called with an observation alone; use `action, memory = policy.step(observation, memory)`"
        )
        if deterministic:
            return self.step(observation, action_mask=action_mask)[0]
        batch, pick = self._as_batch(observation, action_mask)
        self._n_draws += 1
        actions = self._explore(self.state, batch, np.uint32(self._n_draws if seed is None else seed))
        return self._to_env(actions, pick)

    def step(self, observation: Any, memory: Any = None, reward: Any = 0.0, action_mask: Any = None) -> tuple[Any, Any]:
        """The action, and the memory to give with the next observation. A memory of None starts an episode.

        `reward` is what the last action earned.
        """
        batch, pick = self._as_batch(observation, action_mask)
        before = self.spec.no_memory(len(jax.tree.leaves(batch)[0]))
        if before is not None and memory is not None:
            if np.shape(memory) != before[pick].shape:
                raise ConfigError(f"should have the shape {before[pick].shape}, not {np.shape(memory)}", "memory")
            before[pick] = self.spec.rewarded(np.asarray(memory, np.float32), reward)
        actions, after = self.learner.compiled_step(self.state, before, batch)
        return self._to_env(actions, pick), None if after is None else np.asarray(after)[pick]

    def _to_env(self, actions: Any, pick: int | slice) -> Any:
        if isinstance(pick, slice):
            return jax.tree.map(lambda part: part[pick], self.spec.action.to_env(np.asarray(actions)))
        return self.spec.action.to_env(np.asarray(actions)[pick])

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write it as ONNX if the name ends in `.onnx`, or for NumPy alone if in `.npz`."""
        refuse_other_format(path := Path(path), {".onnx": "ONNX", ".npz": "for NumPy alone"})
        refuse_overwriting(path, [self.dataset_info.get("path")])
        if path.suffix.lower() == ".onnx":
            import_extra("border_jax.policies.onnx.export", "onnx").export_onnx(self, path)
        else:
            importlib.import_module("border_jax.policies.export").export_policy(self, path)

    def refuse_memory(self, what: str) -> None:
        if self.spec.memory_size:
            raise ConfigError(f"this policy has memory, so it cannot {what}")

    def in_env(self, config: EnvConfig | None) -> "Policy":
        """The same policy, to be played in that env."""
        return Policy(self.learner, self.state, lambda: config, self.opt_steps, self.dataset_info, self.episode_cutoff)

    def in_float32(self) -> "Policy":
        learner = Learner.of(self.learner.given.replace(compute_dtype="float32"), self.spec)
        return Policy(learner, self.state, self._env, self.opt_steps)

    def values(self, observation: Any, *, action_mask: Any = None) -> np.ndarray:
        """Each action's value, from the first on, and minus infinity for an illegal one.

        Actions of several dimensions have an axis for each, or with branches the axes dimension and choice.
        """
        if not isinstance(agent := self.learner.agent, ValueAgent):
            raise ConfigError(f"{agent.name} has no value for each action, as dqn and iqn have")
        self.refuse_memory("value an observation alone")
        batch, pick = self._as_batch(observation, action_mask)
        heads = np.asarray(self._values(self.state, batch))
        return (heads if agent.choices.branched else heads.reshape(-1, *agent.choices.space.counts))[pick]

    def _as_batch(self, observation: Any, mask: Any) -> tuple[Any, int | slice]:
        spec = self.spec
        if spec.table and _has_names(observation):
            rows = import_extra("border_jax.datasets.rows", "offline")
            observation, in_the_rows = rows.observations_of(spec.table, observation)
            mask = in_the_rows if mask is None else mask
        elif spec.table and not spec.table.is_plain and np.size(observation):
            names = ", ".join(column.name for column in spec.table.columns)
            raise ConfigError(f"this policy takes a mapping, a DataFrame or an Arrow table with the columns {names}")
        return self.encoded(observation, mask)

    def encoded(self, observation: Any, mask: Any) -> tuple[Any, int | slice]:
        """Stored observations, and the index that gives the results the leading axes that these came with."""
        spec, seen = self.learner.spec, self.learner.seen
        if (mask is not None) != bool(seen.mask and not seen.mask.path):
            raise ConfigError(f"this policy {'needs' if mask is None else 'takes no'} action_mask=; it has {spec}")
        first, stack = seen.fields[0], seen.stack_shape
        if isinstance(observation, list) and not observation:
            return self._nothing
        try:
            if stack and not first.path and np.shape(observation)[-1:] == (stack[0] * first.size,) and not first.image:
                observation = np.reshape(observation, (*np.shape(observation)[:-1], *stack, *first.shape))
            if seen.lost_in_encoding(observation):
                raise ValueError("it has a value that the integers of its space cannot hold")
            with np.errstate(over="ignore"):
                obs = seen.encode(observation if mask is None else Masked(observation, mask))
            if not all(np.isfinite(part).all() for part in jax.tree.leaves(obs)):
                raise ValueError("it has a value that is NaN, or infinite in float32")
        except (ValueError, TypeError, LookupError) as error:
            raise ConfigError(f"the policy cannot read this observation ({error}); it has {spec}") from error
        given, zeros = seen.named(obs), self._zeros
        shape, one = given[first.name].shape, zeros[first.name].shape
        if one not in (shape, shape[1:]):
            raise ConfigError(f"the policy takes shape {one} or a batch of it, not {shape}")
        if not (size := 1 if shape == one else shape[0]):
            return self._nothing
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
        if seen.mask and not spec.choices.has_legal(self.learner.mask(obs)).all():
            raise ConfigError("the action mask allows no action")
        return obs, 0 if shape == one else slice(None)

    def make_env(self) -> gym.Env[Any, Any] | Any:
        """A new environment like those that evaluated this policy, with their wrappers."""
        config = self.env_config
        return make_jax_env(config.with_secrets()) if config.backend in ("jax", "gymnax") else make_single_env(config)

    @cached_property
    def _zeros(self) -> dict[str, Any]:
        return self.spec.observation.named(self.spec.observation.zeros())

    @cached_property
    def _nothing(self) -> tuple[Any, slice]:
        """An empty batch is one observation, of whose results none is kept."""
        return jax.tree.map(lambda zero: np.ones_like(zero)[None], self.spec.observation.zeros()), slice(0)

    @cached_property
    def _values(self) -> Any:
        return backend.current().jit(self.learner.values)

    @cached_property
    def _explore(self) -> Any:
        late = jax.numpy.float32(2**31)
        return backend.current().jit(lambda state, obs, seed: self.learner.explore(state, obs, root_key(seed), late))


def _has_names(rows: Any) -> bool:
    """A row of a DataFrame counts only if its index is text."""
    if isinstance(rows, list):
        return bool(rows) and isinstance(rows[0], Mapping)
    return hasattr(rows, "columns") or (hasattr(rows, "keys") and any(isinstance(key, str) for key in rows.keys()))  # noqa: SIM118
