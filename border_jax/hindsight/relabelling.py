"""Hindsight replay (Andrychowicz et al., 2017): a batch's goals are swapped for ones that its episodes achieved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.config import HindsightConfig
from border_jax.core.conditional import Enabled
from border_jax.core.types import Array, Key, Observation, Transition
from border_jax.errors import ConfigError
from border_jax.replay.storage import Ring, TransitionStorage
from border_jax.spaces import Field, ObservationSpec
from border_jax.spaces.extra import RELABELLED, STEP

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_ROUNDING = 1e-3  # A reward may differ by this share when it is computed again from stored goals.
_PROBES = 16  # Each round of the search for an episode's end takes so many.

# It gives the rewards and `terminated`, from batches of achieved and desired goals.
GoalReward = Callable[[Array, Array], tuple[Array, Array]]
NO_REWARD_YET = np.full(2, -np.inf, np.float32)


def goal_field(observation: ObservationSpec) -> Field:
    fields = {field.name: field for field in observation.fields}
    if missing := [name for name in (ACHIEVED, DESIRED) if name not in fields]:
        found = ", ".join(filter(None, fields)) or "no keys"
        raise ConfigError(f"needs a Dict observation with {' and '.join(missing)}, but the env's has {found}")
    if len({(fields[name].shape, fields[name].categories, fields[name].starts) for name in (ACHIEVED, DESIRED)}) > 1:
        raise ConfigError(f"needs {ACHIEVED} and {DESIRED} to be spaces of one kind and shape")
    return fields[ACHIEVED]


def best_rewards(reward: Any, terminated: Any, counted: Any = True) -> Array:
    """Return the best reward of the steps that went on, and of those that ended their episode."""
    ends = terminated != 0
    return jnp.stack([jnp.where(counted & kind, reward, -jnp.inf).max() for kind in (~ends, ends)]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Hindsight:
    config: HindsightConfig
    goal_reward: GoalReward
    reward_clip: float | None
    # A remainder is the part of a stored reward that its goal does not explain, such as a fine.
    keeps_remainder: bool = True
    # Set where nothing says whether a goal ends the episode: the `best_rewards` before any are collected.
    goal_ends: Any = None

    def init(self) -> Array | None:
        return None if self.goal_ends is None else jnp.asarray(self.goal_ends)

    def observe(self, goal_ends: Array | None, steps: Transition, enabled: Enabled) -> Array | None:
        if goal_ends is None:
            return None
        return jnp.maximum(goal_ends, best_rewards(steps.reward, steps.terminated, enabled))

    def relabelling(
        self, storage: TransitionStorage, ring: Ring, goal_ends: Any, env_index: Array, time: Array, key: Key
    ) -> Callable[[Transition], Transition]:
        """Draws a goal for each sample. The function applies them to `[sample, ...]` transitions of their episodes."""
        observation, (share_key, goal_key) = storage.spec.observation, jax.random.split(key)
        source = (time + self._offset(storage, ring, env_index, time, goal_key)) % storage.length
        goal = goal_of(observation, storage.read(ring, env_index, source).next_obs, ACHIEVED)
        # Every so many keep their goal. The first of them varies, since priorities draw each sample from its own share.
        period = self.config.n_goals + 1
        swapped = (jnp.arange(len(env_index)) + jax.random.randint(share_key, (), 0, period)) % period > 0

        def relabel(transition: Transition) -> Transition:
            axes, shape = (len(env_index), *[1] * (transition.reward.ndim - 1)), transition.reward.shape
            achieved, old = (goal_of(observation, transition.next_obs, name) for name in (ACHIEVED, DESIRED))
            new, chosen = jnp.broadcast_to(goal.reshape(*axes, *goal.shape[1:]), old.shape), swapped.reshape(axes)
            pairs = (jnp.stack(pair).reshape(-1, *goal.shape[1:]) for pair in ((achieved, achieved), (new, old)))
            rewards, reached = (result.reshape(2, *shape) for result in self.goal_reward(*pairs))
            reward, reached = self._outcome(transition, rewards, reached, goal_ends)
            # An end that the old goal does not explain, such as a fall, is one for any goal.
            terminated = reached[0] | (transition.terminated & ~reached[1])
            return transition._replace(
                obs=_with_goal(observation, transition.obs, new, chosen),
                next_obs=_with_goal(observation, transition.next_obs, new, chosen),
                reward=jnp.where(chosen, reward, transition.reward),
                terminated=jnp.where(chosen, terminated, transition.terminated),
                extras=transition.extras | {RELABELLED: jnp.broadcast_to(chosen, shape)},
            )

        return relabel

    def _outcome(self, stored: Transition, rewards: Array, reached: Array, goal_ends: Any) -> tuple[Array, Array]:
        """The new goal's reward, and whether each goal ends the episode. The arguments have the new, then the old."""
        rewards = self._clipped(rewards)
        remainder = stored.reward - rewards[1]
        real = self.keeps_remainder & (jnp.abs(remainder) > _ROUNDING * jnp.abs(rewards[1]))
        rewards = self._clipped(jnp.where(real, rewards + remainder, rewards))
        if self.goal_ends is not None:
            # If the best rewards have come only with an end, then such a reward ends the episode.
            going_on, ending = self.goal_ends if goal_ends is None else goal_ends
            reached = (ending > going_on) & (rewards > going_on + _ROUNDING * (ending - going_on))
        return rewards[0], reached

    def _clipped(self, reward: Array) -> Array:
        return jnp.clip(reward, -self.reward_clip, self.reward_clip) if self.reward_clip else reward

    def _offset(self, storage: TransitionStorage, ring: Ring, env_index: Array, time: Array, key: Key) -> Array:
        """Return the distance from each sample to the stored step of its episode that gives the goal."""

        def step_at(offset: Any) -> Array:
            return storage.read(ring, env_index[:, None], (time[:, None] + offset) % storage.length).extras[STEP]

        step, newer = step_at(0), storage.newer(ring, env_index, time)
        ahead, stride = jnp.zeros_like(time), 1
        while stride * _PROBES < storage.length:
            stride *= _PROBES
        while stride:
            offset = ahead[:, None] + stride * np.arange(1, min(_PROBES, -(-storage.length // stride)), dtype=np.int32)
            inside = (offset <= newer[:, None]) & (step_at(offset) == step + offset)
            ahead, stride = ahead + stride * inside.sum(-1, np.int32), stride // _PROBES
        if self.config.strategy == "final":
            return ahead
        behind = (
            jnp.minimum(step[:, 0] - 1, ring.size[env_index] - 1 - newer) if self.config.strategy == "episode" else 0
        )
        return jax.random.randint(key, time.shape, -behind, ahead + 1, jnp.int32)


def goal_of(observation: ObservationSpec, obs: Observation, name: str) -> Array:
    """As the env gave it, and of a stack's newest frame."""
    part, field = observation.named(obs)[name], goal_field(observation)
    n_own = len(field.shape) if field.image else 1
    part = jnp.take(part, observation.frame_stack - 1, axis=-n_own - 1) if observation.stack_shape else part
    return field.decode(part, jnp)


def _with_goal(observation: ObservationSpec, obs: Observation, goal: Array, chosen: Array) -> Observation:
    named, field = observation.named(obs), goal_field(observation)
    old, n_leading = named[DESIRED], chosen.ndim
    own = old.shape[n_leading + len(observation.stack_shape) :]
    goal = field.encode(goal, jnp) if field.categories else goal
    goal = goal.reshape(*old.shape[:n_leading], *[1] * len(observation.stack_shape), *own).astype(old.dtype)
    named[DESIRED] = jnp.where(chosen.reshape(*chosen.shape, *[1] * (old.ndim - n_leading)), goal, old)
    return observation.from_named(named, jnp)
