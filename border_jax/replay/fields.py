"""Replay as tables of named fields. This is the one place that ties its layout in memory to what is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from border_jax.core.types import Transition
from border_jax.replay.buffer import ReplayBuffer, ReplayState
from border_jax.replay.storage import FrameStorage, example_transition
from border_jax.spaces import Spec

Fields = dict[str, Any]


@dataclass(frozen=True)
class RowGroup:
    """Arrays that share an axis of rows, which follows those of devices and seeds."""

    arrays: Sequence[Any]
    fields: Callable[[Any], Fields]  # It gives views of the arrays, or of some rows of them.
    dtypes: dict[str, Any]  # The fields are stored in these types.
    cursor: Any = None  # Each env has one, if the rows are a ring of `[time, env]` that changes only there.
    most_per_step: int = 1  # A vector step may move a cursor so far.


def named_fields(spec: Spec, transition: Transition) -> Fields:
    fields = {name: getattr(transition, name) for name in ("action", "reward", "terminated", "first")}
    for name in ("obs", "next_obs"):
        if (obs := getattr(transition, name)) is not None:
            fields |= _under(name, spec.observation.named(obs))
    return fields | _under("extras", transition.extras)


def row_groups(buffer: ReplayBuffer, state: ReplayState) -> dict[str, RowGroup]:
    spec, ring, packer, found = buffer.spec, state.ring, buffer.storage.packer, {}
    dtypes = {name: field.dtype for name, field in named_fields(spec, example_transition(spec)).items()}
    if ring and not ring.frames:
        found["transitions"] = RowGroup(
            ring.rows, lambda rows: named_fields(spec, packer.views(rows)), dtypes, ring.cursor
        )
    elif ring and ring.frames:
        pixels, structure = jax.tree.flatten(ring.frames.pixels)

        def without_frames(arrays: Any) -> Fields:
            transition, age = packer.views(arrays[:-1])
            return named_fields(spec, transition) | {"age": age, "successor": arrays[-1]}

        def frames(arrays: Any) -> Fields:
            return _under("obs", spec.observation.named(jax.tree.unflatten(structure, arrays)))

        dtypes |= {"age": np.dtype(np.int32), "successor": np.dtype(np.int32)}
        found["transitions"] = RowGroup([*ring.rows, ring.frames.successor], without_frames, dtypes, ring.cursor)
        found["frames"] = RowGroup(pixels, frames, dtypes, ring.frames.cursor, FrameStorage.MOST_FRAMES_PER_PUSH)
    if state.priorities:
        leaves = state.priorities.sums[0]
        found["priorities"] = RowGroup(
            [leaves], lambda arrays: {"priority": _flat(arrays[0])}, {"priority": leaves.dtype}
        )
    return found


def counters(state: ReplayState) -> Fields:
    """The small rest."""
    ring = state.ring
    found: Fields = {}
    if ring:
        found |= {"cursor": ring.cursor, "size": ring.size}
    if ring and ring.frames:
        found |= {"frame_cursor": ring.frames.cursor, "episode_age": ring.frames.age}
    if state.goal_ends is not None:
        found["goal_ends"] = state.goal_ends
    return found | ({"largest_priority": state.priorities.largest} if state.priorities else {})


def completed(buffer: ReplayBuffer, state: ReplayState) -> ReplayState:
    """A state on the host whose tables and counters are filled in, with all that follows from them."""
    if not (buffer.prioritized and state.priorities):
        return state
    leaves = _flat(state.priorities.sums[0])[..., : buffer.prioritized.slots]
    return state._replace(priorities=buffer.prioritized.build(leaves, state.priorities.largest, np))


def _under(prefix: str, fields: Fields) -> Fields:
    return {f"{prefix}/{name}".removesuffix("/"): field for name, field in fields.items()}


def _flat(leaves: Any) -> Any:
    return leaves.reshape(*leaves.shape[:-2], -1)
