"""Where transitions are kept: a `[time, lane]` ring, a lane being one environment's ordered stream.

In each lane the stored transitions are the `size` newest before `cursor`. The arrays hold one time after another in a
single axis, so a step of neighbouring lanes is one slice. With an axis of one lane, XLA would copy them on every
call under `pmap(vmap(...))`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.masking import Enabled, select, write_rows
from border_jax.core.packing import Packed, Packer
from border_jax.core.types import Array, Observation, Transition
from border_jax.spaces import Spec


class Frames(NamedTuple):
    pixels: Observation  # a ring of its own, since an episode has one frame more than transitions
    successor: Array  # for each transition, where the newest frame of its `next_obs` is
    cursor: Array
    age: Array  # transitions so far in each lane's episode, up to the stack's depth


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


def lanes_from(first_lane: Any, count: int) -> Array:
    return jnp.asarray(first_lane + np.arange(count, dtype=np.int32))


@dataclass(frozen=True)
class TransitionStorage:
    """Keeps whole transitions."""

    spec: Spec
    lanes: int
    length: int

    @cached_property
    def packer(self) -> Packer:
        return transition_packer(self.spec)

    def init(self) -> Ring:
        counter = jnp.zeros(self.lanes, jnp.int32)
        return Ring(self.packer.zeros(self.lanes * self.length), counter, counter)

    def push(self, ring: Ring, first_lane: Any, transition: Any, enabled: Enabled = True) -> Ring:
        """Add one transition to each lane from `first_lane` on. They always step together, unless `enabled` has an
        entry for each.
        """
        packed = self.packer.pack(transition)
        lane = lanes_from(first_lane, len(packed[0]))
        time, size = self._of(ring.cursor, lane), self._of(ring.size, lane)
        return ring._replace(
            rows=tuple(
                self._write(old, time, first_lane, new, enabled) for old, new in zip(ring.rows, packed, strict=True)
            ),
            cursor=self._count(ring.cursor, first_lane, (time + 1) % self.length, enabled),
            size=self._count(ring.size, first_lane, jnp.minimum(size + 1, self.length), enabled),
        )

    def _write(self, array: Array, time: Array, first_lane: Any, rows: Array, enabled: Enabled) -> Array:
        if np.ndim(enabled):
            return self._scatter(array, time, lanes_from(first_lane, len(time)), rows, enabled)
        return write_rows(array, time[0] * self.lanes + first_lane, rows, enabled)

    def _scatter(self, array: Array, time: Array, lane: Array, rows: Array, enabled: Enabled) -> Array:
        """For lanes that are at different times. A write past the end is dropped."""
        slot = select(enabled, time, jnp.full_like(time, len(array) // self.lanes)) * self.lanes + lane
        return array.at[slot].set(rows, mode="drop", unique_indices=True, wrap_negative_indices=False)

    def _count(self, counter: Array, first_lane: Any, values: Array, enabled: Enabled) -> Array:
        if np.ndim(enabled):
            values, enabled = select(enabled, values, self._of(counter, lanes_from(first_lane, len(values)))), True
        return write_rows(counter, first_lane, values, enabled)

    def newer(self, ring: Ring, lane: Array, time: Array) -> Array:
        """How many transitions were pushed to the lane after this one."""
        return (jnp.asarray(ring.cursor)[lane] - 1 - time) % self.length

    def read(self, ring: Ring, lane: Array, time: Array) -> Any:
        return self.packer.unpack(tuple(self._read(rows, lane, time) for rows in ring.rows))

    def dropped(self, ring: Ring, lane: Array) -> Array:
        """Times, `[lane, any]`, among which are all that the last push removed without overwriting."""
        return jnp.zeros((len(lane), 0), jnp.int32)

    def _of(self, counter: Array, lane: Array) -> Array:
        return counter if len(lane) == self.lanes else counter[lane]

    def _read(self, array: Array, lane: Array, time: Array) -> Array:
        return (
            jnp.asarray(array).at[time * self.lanes + lane].get(mode="promise_in_bounds", wrap_negative_indices=False)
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
            lambda stack: jnp.zeros((self.lanes * self.n_frames, *stack.shape[1:]), stack.dtype),
            self.spec.observation.zeros(),
        )
        successor = jnp.zeros(self.lanes * self.length, jnp.int32)
        return ring._replace(frames=Frames(pixels, successor, ring.cursor, ring.cursor))

    def push(self, ring: Ring, first_lane: Any, transition: Transition, enabled: Enabled = True) -> Ring:
        assert ring.frames is not None
        frames, lane = ring.frames, lanes_from(first_lane, len(transition.first))
        age = jnp.where(transition.first, 1, jnp.minimum(self._of(frames.age, lane) + 1, self.depth))
        successor = (self._of(frames.cursor, lane) + transition.first) % self.n_frames

        def write_newest(pixels: Array, obs: Array, next_obs: Array) -> Array:
            # Within an episode the first write repeats the last push's, which is cheaper than a branch.
            pixels = self._scatter(pixels, (successor - 1) % self.n_frames, lane, obs[:, -1], enabled)
            return self._scatter(pixels, successor, lane, next_obs[:, -1], enabled)

        frames = Frames(
            jax.tree.map(write_newest, frames.pixels, transition.obs, transition.next_obs),
            self._write(frames.successor, self._of(ring.cursor, lane), first_lane, successor, enabled),
            self._count(frames.cursor, first_lane, (successor + 1) % self.n_frames, enabled),
            self._count(frames.age, first_lane, age, enabled),
        )
        ring = super().push(ring, first_lane, (transition._replace(obs=None, next_obs=None), age), enabled)
        size = self._of(ring.size, lane)
        for _ in range(self.MOST_FRAMES_PER_PUSH):
            oldest = self._read(frames.successor, lane, (self._of(ring.cursor, lane) - size) % self.length)
            size -= (successor - oldest) % self.n_frames + self.depth >= self.n_frames
        return ring._replace(size=self._count(ring.size, first_lane, size, enabled), frames=frames)

    def read(self, ring: Ring, lane: Array, time: Array) -> Transition:
        assert ring.frames is not None
        pixels = ring.frames.pixels
        transition, age = super().read(ring, lane, time)
        successor = self._read(ring.frames.successor, lane, time)

        def stack(newest: int) -> Observation:
            # An episode's first frame stands in for those before it.
            back = jnp.minimum(np.arange(self.depth, dtype=np.int32)[::-1] + newest, age[..., None])
            where = (successor[..., None] - back) % self.n_frames
            return jax.tree.map(lambda part: self._read(part, lane[..., None], where), pixels)

        return transition._replace(obs=stack(1), next_obs=stack(0))

    def dropped(self, ring: Ring, lane: Array) -> Array:
        oldest = ring.cursor[lane] - ring.size[lane]
        return (oldest[:, None] - 1 - jnp.arange(self.MOST_FRAMES_PER_PUSH)) % self.length
