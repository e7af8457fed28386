"""The protocol for pure JAX environments, and their episodes."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from gymnasium.spaces import Space

from border_jax.config import EnvConfig
from border_jax.core.generator import standard_key
from border_jax.core.types import ENDED, Array, Key, Observation, PyTree, Step
from border_jax.errors import ConfigError, EnvError, suggest
from border_jax.spaces import Spec


@runtime_checkable
class JaxEnv(Protocol):
    """One environment as pure functions. The trainer batches it, resets it and applies the time limit.

    An attribute `max_episode_steps` is optional.
    """

    observation_space: Space[Any]
    action_space: Space[Any]

    def reset(self, key: Key) -> tuple[PyTree, Observation]:
        """The first state and observation."""

    def step(
        self, key: Key, state: Any, action: Array
    ) -> tuple[PyTree, Observation, Array, Any, Any, Mapping[str, Any]]:
        """The next state, then Gymnasium's five values. It does not reset."""


class Episode(NamedTuple):
    env_state: PyTree
    obs: Observation
    length: Array
    total_reward: Array


@dataclass(frozen=True)
class JaxLane:
    """Episodes of one JAX environment, on the agents' observations and actions."""

    env: JaxEnv
    config: EnvConfig
    spec: Spec

    def begin(self, key: Key) -> Episode:
        with self._blame("reset"):
            state, obs = self.env.reset(standard_key(key))
            state, obs = jax.tree.map(_strongly_typed, state), self._encode(obs)
        stack = self.spec.observation.stack_shape
        obs = jax.tree.map(lambda frame: jnp.broadcast_to(frame, stack + frame.shape), obs)
        return Episode(state, obs, jnp.zeros((), jnp.int32), jnp.zeros(()))

    def step(self, key: Key, episode: Episode, action: Array) -> tuple[Episode, Step]:
        with self._blame("step"):
            state, obs, reward, terminated, truncated, info = self.env.step(
                standard_key(key), episode.env_state, self.spec.action.to_env(action, jnp)
            )
            reward = jnp.asarray(reward, jnp.float32).reshape(())
            terminated, truncated = (jnp.asarray(flag, bool).reshape(()) for flag in (terminated, truncated))
            state, obs = jax.tree.map_with_path(_like_before, state, episode.env_state), self._encode(obs)
        if self.spec.observation.stack_shape:
            obs = jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), episode.obs, obs)
        after = Episode(state, obs, episode.length + 1, episode.total_reward + reward)

        ended = terminated | truncated
        if limit := self.config.max_episode_steps or getattr(self.env, "max_episode_steps", None):
            ended |= after.length >= limit
        if missing := [key for key in self.config.info_keys if key not in info]:
            raise ConfigError(f"the env's info has no {missing[0]!r}; {suggest(missing[0], info)}", "env.info_keys")
        summary = [1, after.total_reward, after.length, *(info[key] for key in self.config.info_keys)]
        summary_or_zeros = jnp.where(ended, jnp.array(summary, jnp.float32), 0)
        return after, Step(episode.obs, action, reward, obs, terminated, episode.length == 0, summary_or_zeros)

    def step_or_restart(self, key: Key, episode: Episode, action: Array) -> tuple[Episode, Step]:
        step_key, reset_key = jax.random.split(key)
        after, step = self.step(step_key, episode, action)
        ended = step.episode[ENDED] > 0
        return jax.tree.map(lambda new, old: jax.lax.select(ended, new, old), self.begin(reset_key), after), step

    def _encode(self, obs: Any) -> Observation:
        encoded = self.spec.observation.encode(obs, jnp)
        n_stack_axes = len(self.spec.observation.stack_shape)
        for part, example in zip(jax.tree.leaves(encoded), jax.tree.leaves(self.spec.observation.zeros()), strict=True):
            if part.shape != (wanted := example.shape[n_stack_axes:]):
                raise ValueError(f"the observation has shape {part.shape}, but its space has {wanted}")
        return encoded

    @contextmanager
    def _blame(self, method: str) -> Iterator[None]:
        """A JAX env's Python runs only while it is traced, so that is when it fails."""
        try:
            yield
        except Exception as error:
            raise EnvError(f"{self.config.name} failed in {method}:\n{traceback.format_exc().rstrip()}") from error


def _like_before(path: Any, new: Any, old: Array) -> Array:
    """A loop's state keeps its types, but a cast from floats to integers would silently change the dynamics."""
    new = jnp.asarray(new)
    if new.shape != old.shape or (jnp.issubdtype(new.dtype, jnp.floating) and jnp.issubdtype(old.dtype, jnp.integer)):
        raise TypeError(
            f"state{jax.tree_util.keystr(path)} is {old.dtype}{list(old.shape)} after reset, "
            f"but {new.dtype}{list(new.shape)} after step; make them the same"
        )
    return jnp.asarray(new, old.dtype)


def _strongly_typed(leaf: Any) -> Array:
    """A Python number in the state would compile the loop a second time once it came back as an array."""
    return jnp.asarray(leaf, jnp.asarray(leaf).dtype)
