"""Where transitions are kept: a `[lane, time]` ring, a lane being one environment's ordered stream.

In each lane the stored transitions are the `size` newest before `cursor`. The arrays hold one lane after
another in a single axis: with an axis of one lane, XLA copies them on every call under `pmap(vmap(...))`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.packing import Packed, Packer
from border_jax.core.types import Array, Observation, Transition
from border_jax.spaces import Spec

_IN_BOUNDS = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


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
    example: Any = (obs, spec.action.zeros(), np.zeros((), np.float32), obs, flag, flag)
    return Transition(*example)


@dataclass(frozen=True)
class TransitionStorage:
    """Keeps whole transitions."""

    spec: Spec
    lanes: int
    length: int

    @cached_property
    def packer(self) -> Packer:
        return Packer(example_transition(self.spec))

    def init(self) -> Ring:
        counter = jnp.zeros(self.lanes, jnp.int32)
        return Ring(self.packer.zeros(self.lanes * self.length), counter, counter)

    def push(self, ring: Ring, lane: Array, transition: Any) -> Ring:
        """Add one transition to each of the distinct lanes."""
        time = ring.cursor[lane]
        rows = jax.tree.map(lambda old, new: self._write(old, lane, time, new), ring.rows, self.packer.pack(transition))
        return ring._replace(
            rows=rows,
            cursor=ring.cursor.at[lane].set((time + 1) % self.length),
            size=ring.size.at[lane].set(jnp.minimum(ring.size[lane] + 1, self.length)),
        )

    def read(self, ring: Ring, lane: Array, time: Array) -> Any:
        return self.packer.unpack(tuple(self._read(rows, lane, time) for rows in ring.rows))

    def dropped(self, ring: Ring, lane: Array) -> Array:
        """Times, `[lane, any]`, among which are all that the last push removed without overwriting."""
        return jnp.zeros((len(lane), 0), jnp.int32)

    def _write(self, array: Array, lane: Array, time: Array, values: Array) -> Array:
        return self._slots(array, lane, time).set(values, unique_indices=True, **_IN_BOUNDS)

    def _read(self, array: Array, lane: Array, time: Array) -> Array:
        return self._slots(array, lane, time).get(**_IN_BOUNDS)

    def _slots(self, array: Array, lane: Array, time: Array) -> Any:
        return jnp.asarray(array).at[lane * (len(array) // self.lanes) + time]


@dataclass(frozen=True)
class FrameStorage(TransitionStorage):
    """Keeps each frame once, and builds the stacks when reading.

    There is room for one episode start in 100 steps. With shorter episodes the oldest
    transitions leave a little early, when their frames are overwritten.
    """

    _MOST_FRAMES_PER_PUSH = 2

    @property
    def depth(self) -> int:
        return self.spec.observation.frame_stack

    @property
    def n_frames(self) -> int:
        return self.length + self.length // 100 + self.depth + self._MOST_FRAMES_PER_PUSH

    @cached_property
    def packer(self) -> Packer:
        return Packer((example_transition(self.spec)._replace(obs=None, next_obs=None), np.zeros((), np.int32)))

    def init(self) -> Ring:
        ring = super().init()
        pixels = jax.tree.map(
            lambda stack: jnp.zeros((self.lanes * self.n_frames, *stack.shape[1:]), stack.dtype),
            self.spec.observation.zeros(),
        )
        successor = jnp.zeros(self.lanes * self.length, jnp.int32)
        return ring._replace(frames=Frames(pixels, successor, ring.cursor, ring.cursor))

    def push(self, ring: Ring, lane: Array, transition: Transition) -> Ring:
        assert ring.frames is not None
        frames = ring.frames
        age = jnp.where(transition.first, 1, jnp.minimum(frames.age[lane] + 1, self.depth))
        successor = (frames.cursor[lane] + transition.first) % self.n_frames

        def write_newest(pixels: Array, obs: Array, next_obs: Array) -> Array:
            # Within an episode the first write repeats the last push's, which is cheaper than a branch.
            pixels = self._write(pixels, lane, (successor - 1) % self.n_frames, obs[:, -1])
            return self._write(pixels, lane, successor, next_obs[:, -1])

        frames = Frames(
            jax.tree.map(write_newest, frames.pixels, transition.obs, transition.next_obs),
            self._write(frames.successor, lane, ring.cursor[lane], successor),
            frames.cursor.at[lane].set((successor + 1) % self.n_frames),
            frames.age.at[lane].set(age),
        )
        ring = super().push(ring, lane, (transition._replace(obs=None, next_obs=None), age))
        size = ring.size[lane]
        for _ in range(self._MOST_FRAMES_PER_PUSH):
            oldest = self._read(frames.successor, lane, (ring.cursor[lane] - size) % self.length)
            size -= (successor - oldest) % self.n_frames + self.depth >= self.n_frames
        return ring._replace(size=ring.size.at[lane].set(size), frames=frames)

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
        return (oldest[:, None] - 1 - jnp.arange(self._MOST_FRAMES_PER_PUSH)) % self.length
