"""Where transitions are kept: a `[time, env]` ring, an env being one environment's ordered stream.

In each env the stored transitions are the `size` newest before `cursor`. The arrays hold one time after another in a
single axis, so a step of neighbouring envs is one slice. With an axis of one env, XLA would copy them on every
call under `pmap(vmap(...))`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.conditional import Enabled, select, write_rows
from border_jax.core.packing import Packed, Packer
from border_jax.core.types import Array, Observation, Transition
from border_jax.spaces import Spec


class Frames(NamedTuple):
    pixels: Observation  # They have a ring of their own, since an episode has one frame more than transitions.
    successor: Array  # It says for each transition where the newest frame of its `next_obs` is.
    cursor: Array
    age: Array  # It counts the transitions so far in each env's episode, up to the stack's depth.


class Ring(NamedTuple):
    rows: Packed
    cursor: Array
    size: Array
    frames: Frames | None = None


def example_transition(spec: Spec) -> Transition:
    obs, flag = spec.observation.zeros(), np.zeros((), bool)
    extras = {name: extra.zeros() for name, extra in spec.extras.items()}
    return Transition._make((obs, spec.action.zeros(), np.zeros((), np.float32), obs, flag, flag, extras))


def transition_packer(spec: Spec) -> Packer:
    example = example_transition(spec)
    return Packer(example, example.extras)


def env_indices_from(first_env: Any, count: int) -> Array:
    return jnp.asarray(first_env + np.arange(count, dtype=np.int32))


@dataclass(frozen=True)
class TransitionStorage:
    """Keeps whole transitions."""

    spec: Spec
    n_envs: int
    length: int

    @cached_property
    def packer(self) -> Packer:
        return transition_packer(self.spec)

    def init(self) -> Ring:
        counter = jnp.zeros(self.n_envs, jnp.int32)
        return Ring(self.packer.zeros(self.n_envs * self.length), counter, counter)

    def push(self, ring: Ring, first_env: Any, transition: Any, enabled: Enabled = True) -> Ring:
        """Add one transition to each env from `first_env` on. They always step together, unless `enabled` has an
        entry for each.
        """
        packed = self.packer.pack(transition)
        env_index = env_indices_from(first_env, len(packed[0]))
        time, size = self._of(ring.cursor, env_index), self._of(ring.size, env_index)
        return ring._replace(
            rows=tuple(
                self._write(old, time, first_env, new, enabled) for old, new in zip(ring.rows, packed, strict=True)
            ),
            cursor=self._count(ring.cursor, first_env, (time + 1) % self.length, enabled),
            size=self._count(ring.size, first_env, jnp.minimum(size + 1, self.length), enabled),
        )

    def _write(self, array: Array, time: Array, first_env: Any, rows: Array, enabled: Enabled) -> Array:
        if np.ndim(enabled):
            return self._scatter(array, time, env_indices_from(first_env, len(time)), rows, enabled)
        return write_rows(array, time[0] * self.n_envs + first_env, rows, enabled)

    def _scatter(self, array: Array, time: Array, env_index: Array, rows: Array, enabled: Enabled) -> Array:
        """For envs that are at different times. A write past the end is dropped."""
        slot = select(enabled, time, jnp.full_like(time, len(array) // self.n_envs)) * self.n_envs + env_index
        return array.at[slot].set(rows, mode="drop", unique_indices=True, wrap_negative_indices=False)

    def _count(self, counter: Array, first_env: Any, values: Array, enabled: Enabled) -> Array:
        if np.ndim(enabled):
            values, enabled = select(enabled, values, self._of(counter, env_indices_from(first_env, len(values)))), True
        return write_rows(counter, first_env, values, enabled)

    def newer(self, ring: Ring, env_index: Array, time: Array) -> Array:
        """How many transitions were pushed to the env after this one."""
        return (jnp.asarray(ring.cursor)[env_index] - 1 - time) % self.length

    def read(self, ring: Ring, env_index: Array, time: Array) -> Any:
        return self.packer.unpack(tuple(self._read(rows, env_index, time) for rows in ring.rows))

    def dropped(self, ring: Ring, env_index: Array) -> Array:
        """Times, `[env, any]`, among which are all that the last push removed without overwriting."""
        return jnp.zeros((len(env_index), 0), jnp.int32)

    def _of(self, counter: Array, env_index: Array) -> Array:
        return counter if len(env_index) == self.n_envs else counter[env_index]

    def _read(self, array: Array, env_index: Array, time: Array) -> Array:
        return (
            jnp.asarray(array)
            .at[time * self.n_envs + env_index]
            .get(mode="promise_in_bounds", wrap_negative_indices=False)
        )


@dataclass(frozen=True)
class FrameStorage(TransitionStorage):
    """Keeps each frame once, and builds the stacks when reading.

    There is room for one episode start in 100 steps. With shorter episodes the oldest
    transitions leave a little early, when their frames are overwritten.
    """

    MOST_FRAMES_PER_PUSH = 2

    @property
    def depth(self) -> int:
        return self.spec.observation.frame_stack

    @property
    def n_frames(self) -> int:
        return self.length + self.length // 100 + self.depth + self.MOST_FRAMES_PER_PUSH

    @cached_property
    def packer(self) -> Packer:
        example = example_transition(self.spec)._replace(obs=None, next_obs=None)
        return Packer((example, np.zeros((), np.int32)), example.extras)

    def init(self) -> Ring:
        ring = super().init()
        pixels = jax.tree.map(
            lambda stack: jnp.zeros((self.n_envs * self.n_frames, *stack.shape[1:]), stack.dtype),
            self.spec.observation.zeros(),
        )
        successor = jnp.zeros(self.n_envs * self.length, jnp.int32)
        return ring._replace(frames=Frames(pixels, successor, ring.cursor, ring.cursor))

    def push(self, ring: Ring, first_env: Any, transition: Transition, enabled: Enabled = True) -> Ring:
        assert ring.frames is not None
        frames, env_index = ring.frames, env_indices_from(first_env, len(transition.first))
        age = jnp.where(transition.first, 1, jnp.minimum(self._of(frames.age, env_index) + 1, self.depth))
        successor = (self._of(frames.cursor, env_index) + transition.first) % self.n_frames

        def write_newest(pixels: Array, obs: Array, next_obs: Array) -> Array:
            # Within an episode the first write repeats the last push's, which is cheaper than a branch.
            pixels = self._scatter(pixels, (successor - 1) % self.n_frames, env_index, obs[:, -1], enabled)
            return self._scatter(pixels, successor, env_index, next_obs[:, -1], enabled)

        frames = Frames(
            jax.tree.map(write_newest, frames.pixels, transition.obs, transition.next_obs),
            self._write(frames.successor, self._of(ring.cursor, env_index), first_env, successor, enabled),
            self._count(frames.cursor, first_env, (successor + 1) % self.n_frames, enabled),
            self._count(frames.age, first_env, age, enabled),
        )
        ring = super().push(ring, first_env, (transition._replace(obs=None, next_obs=None), age), enabled)
        size = self._of(ring.size, env_index)
        for _ in range(self.MOST_FRAMES_PER_PUSH):
            oldest = self._read(frames.successor, env_index, (self._of(ring.cursor, env_index) - size) % self.length)
            size -= (successor - oldest) % self.n_frames + self.depth >= self.n_frames
        return ring._replace(size=self._count(ring.size, first_env, size, enabled), frames=frames)

    def read(self, ring: Ring, env_index: Array, time: Array) -> Transition:
        assert ring.frames is not None
        pixels = ring.frames.pixels
        transition, age = super().read(ring, env_index, time)
        successor = self._read(ring.frames.successor, env_index, time)

        def stack(newest: int) -> Observation:
            # An episode's first frame stands in for those before it.
            back = jnp.minimum(np.arange(self.depth, dtype=np.int32)[::-1] + newest, age[..., None])
            where = (successor[..., None] - back) % self.n_frames
            return jax.tree.map(lambda part: self._read(part, env_index[..., None], where), pixels)

        return transition._replace(obs=stack(1), next_obs=stack(0))

    def dropped(self, ring: Ring, env_index: Array) -> Array:
        oldest = ring.cursor[env_index] - ring.size[env_index]
        return (oldest[:, None] - 1 - jnp.arange(self.MOST_FRAMES_PER_PUSH)) % self.length
