"""Hindsight replay (Andrychowicz et al., 2017): a batch's goals are swapped for ones that its episodes achieved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.config import HindsightConfig
from border_jax.core.types import Array, Key, Observation, Transition
from border_jax.errors import ConfigError
from border_jax.replay.storage import Ring, TransitionStorage
from border_jax.spaces import Extra, ObservationSpec

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_STEP = "@episode_step"
EXTRAS = {_STEP: Extra(dtype="int32", running=lambda before, reward: before + 1)}
_PROBES = 16  # in each round of the search for an episode's end

Judge = Callable[[Array, Array], tuple[Array, Array]]  # from batches of achieved and desired goals


def goal_shape(observation: ObservationSpec) -> tuple[int, ...]:
    fields = {field.name: field for field in observation.fields}
    if missing := [name for name in (ACHIEVED, DESIRED) if name not in fields]:
        found = ", ".join(filter(None, fields)) or "no keys"
        raise ConfigError(f"needs a Dict observation with {' and '.join(missing)}, but the env's has {found}")
    achieved, desired = fields[ACHIEVED], fields[DESIRED]
    if achieved.shape != desired.shape or achieved.categories or desired.categories:
        raise ConfigError(f"needs {ACHIEVED} and {DESIRED} to be Box or MultiBinary spaces of one shape")
    return achieved.shape


@dataclass(frozen=True)
class Hindsight:
    config: HindsightConfig
    judge: Judge  # gives rewards and `terminated`
    reward_clip: float | None

    def relabelling(
        self, storage: TransitionStorage, ring: Ring, lane: Array, time: Array, key: Key
    ) -> Callable[[Transition], Transition]:
        """Draws a goal for each sample. The function applies them to `[sample, ...]` transitions of their episodes."""
        observation, (share_key, goal_key) = storage.spec.observation, jax.random.split(key)
        source = (time + self._offset(storage, ring, lane, time, goal_key)) % storage.length
        goal = goal_of(observation, storage.read(ring, lane, source).next_obs, ACHIEVED)
        # Every so many keep their goal. The first of them varies, since priorities draw each sample from its own share.
        period = self.config.n_goals + 1
        swapped = (jnp.arange(len(lane)) + jax.random.randint(share_key, (), 0, period)) % period > 0

        def relabel(transition: Transition) -> Transition:
            axes = (len(lane), *[1] * (transition.reward.ndim - 1))
            achieved, old = (goal_of(observation, transition.next_obs, name) for name in (ACHIEVED, DESIRED))
            new, chosen = jnp.broadcast_to(goal.reshape(*axes, *goal.shape[1:]), old.shape), swapped.reshape(axes)
            pairs = (jnp.stack(pair).reshape(-1, *goal.shape[1:]) for pair in ((achieved, achieved), (new, old)))
            reward, reached = (result.reshape(2, *transition.reward.shape) for result in self.judge(*pairs))
            reward = jnp.clip(reward, -self.reward_clip, self.reward_clip) if self.reward_clip else reward
            # An end that the old goal does not explain, such as a fall, is one for any goal.
            terminated = reached[0] | (transition.terminated & ~reached[1])
            return transition._replace(
                obs=_with_goal(observation, transition.obs, new, chosen),
                next_obs=_with_goal(observation, transition.next_obs, new, chosen),
                reward=jnp.where(chosen, reward[0], transition.reward),
                terminated=jnp.where(chosen, terminated, transition.terminated),
            )

        return relabel

    def _offset(self, storage: TransitionStorage, ring: Ring, lane: Array, time: Array, key: Key) -> Array:
        """From each sample to the step of its episode that gives the goal, as far as that episode is stored."""

        def step_at(offset: Any) -> Array:
            return storage.read(ring, lane[:, None], (time[:, None] + offset) % storage.length).extras[_STEP]

        step, newer = step_at(0), storage.newer(ring, lane, time)
        ahead, stride = jnp.zeros_like(time), 1
        while stride * _PROBES < storage.length:
            stride *= _PROBES
        while stride:
            offset = ahead[:, None] + stride * np.arange(1, min(_PROBES, -(-storage.length // stride)), dtype=np.int32)
            inside = (offset <= newer[:, None]) & (step_at(offset) == step + offset)
            ahead, stride = ahead + stride * inside.sum(-1, np.int32), stride // _PROBES
        if self.config.strategy == "final":
            return ahead
        behind = jnp.minimum(step[:, 0] - 1, ring.size[lane] - 1 - newer) if self.config.strategy == "episode" else 0
        return jax.random.randint(key, time.shape, -behind, ahead + 1, jnp.int32)


def goal_of(observation: ObservationSpec, obs: Observation, name: str) -> Array:
    """In the env's shape, and of a stack's newest frame."""
    part, shape = observation.named(obs)[name], goal_shape(observation)
    n_own = len(shape) if any(field.image and field.name == name for field in observation.fields) else 1
    part = jnp.take(part, observation.frame_stack - 1, axis=-n_own - 1) if observation.stack_shape else part
    return part.reshape(*part.shape[: part.ndim - n_own], *shape)


def _with_goal(observation: ObservationSpec, obs: Observation, goal: Array, chosen: Array) -> Observation:
    named = observation.named(obs)
    old, n_leading = named[DESIRED], chosen.ndim
    own = old.shape[n_leading + len(observation.stack_shape) :]
    goal = goal.reshape(*old.shape[:n_leading], *[1] * len(observation.stack_shape), *own).astype(old.dtype)
    named[DESIRED] = jnp.where(chosen.reshape(*chosen.shape, *[1] * (old.ndim - n_leading)), goal, old)
    return observation.from_named(named, jnp)
