"""Checking columns, and copying them into a replay ring."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np

from border_jax.core.packing import aligned_zeros
from border_jax.core.types import Observation
from border_jax.datasets.columns import Columns, slices
from border_jax.datasets.ends import read_ends
from border_jax.datasets.parser_versions import PARSER_VERSION
from border_jax.errors import ConfigError
from border_jax.replay import episode_extras
from border_jax.replay.storage import Ring, transition_packer
from border_jax.spaces import MASK, ActionSpec, Field, ObservationSpec, Spec

_OUTSIDE = "is outside the env's space"

Beyond = Literal["refuse", "clip", "keep"]  # It says what becomes of continuous actions beyond their bounds.
Copies = list[tuple[np.ndarray, Observation]]  # Each entry has rows of a column, and the place where they go.


def fill_ring(
    columns: Columns,
    spec: Spec,
    beyond: Beyond,
    shape_reward: Callable[[Any], Any],
    ends_known: bool = False,
    parser_version: int = PARSER_VERSION,
) -> Ring:
    rewards, observation = columns.scalars("rewards"), spec.observation
    count = len(rewards)
    terminated, ended = read_ends(columns, count, spec.time_limit, parser_version)
    has_successors = columns.has("next_observations")
    has_next_masks = not observation.mask or _mask_column(observation.mask, "next_", columns) in columns.names
    kept = np.arange(count, dtype=np.uint32)
    if not (has_successors and has_next_masks):
        # The next row belongs to another episode. A terminal row needs no successor, and the others go.
        ended[-1] = True
        kept = kept[terminated | ~ended]
    if not len(kept):
        raise ConfigError(
            f"has no row with a successor; add 'next_{'action_masks' if has_successors else 'observations'}'"
        )
    successors = None if has_successors and has_next_masks else np.where(ended[kept], kept, kept + 1)

    packer = transition_packer(spec)
    rows = packer.zeros(len(kept), allocate=aligned_zeros)
    out = packer.views(rows)
    for part in slices(kept):
        out.reward[part], out.terminated[part] = rewards[kept[part]], terminated[kept[part]]
    out.first[:] = np.append(True, ended[:-1])[kept]
    del rewards, terminated, ended  # The peak of memory is still to come.
    _copy_actions(columns, spec.action, count, kept, out.action, beyond)
    for name, extra in spec.extras.items():
        if not extra.running:
            column = columns.checked(extra.info if extra.info and name.startswith("@") else name, count)
            if column.size != count * extra.zeros().size:
                raise ConfigError(f"{name!r} has rows of shape {column.shape[1:]}, but is declared as {extra.shape}")
            out.extras[name][:] = column.reshape(count, *extra.shape)[kept].astype(extra.dtype)

    def copies(own_column: bool) -> dict[str, Copies]:
        if own_column:
            return {"": [(kept, out.obs)], "next_": [(kept, out.next_obs)]}
        return {"": [(kept, out.obs), (successors, out.next_obs)]}  # type: ignore[list-item]

    for prefix, targets in copies(has_successors).items():
        _copy_observations(columns, f"{prefix}observations", observation, count, targets)
    if has_successors and not ends_known:
        _start_episodes_at_jumps(observation, out, has_next_masks)
    if observation.mask:
        for prefix, targets in copies(has_next_masks).items():
            _copy_masks(columns, _mask_column(observation.mask, prefix, columns), observation, count, targets)
        illegal = np.zeros(count, bool)
        for part in slices(kept):
            illegal[kept[part]] = ~spec.action.allows(observation.named(out.obs)[MASK][part], out.action[part])
        columns.refuse_rows("actions", illegal, lambda x: x, "is illegal by its mask")
    if spec.running_extras:
        along = jax.jit(lambda first, reward: episode_extras.along(spec.running_extras, first, shape_reward(reward)))
        for name, values in along(out.first != 0, out.reward).items():
            out.extras[name][:] = values
    counters: Any = (np.zeros(1, np.int32), np.array([len(kept)], np.int32))
    return Ring(rows, *counters)


def _start_episodes_at_jumps(observation: ObservationSpec, out: Any, has_next_masks: bool) -> None:
    """Files without timeouts show an episode's end only as a jump, which n-step returns must not cross."""
    parts = observation.split(out.next_obs), observation.split(out.obs)
    for after, following in ((parts[0][name][:-1], parts[1][name][1:]) for name in observation.unmasked.parts):
        for part in slices(after):
            jumps = (after[part] != following[part]).reshape(len(after[part]), -1).any(-1)
            if not has_next_masks and (jumps & (out.first[1:][part] == 0)).any():
                raise ConfigError("has episodes whose end no flag marks, so it needs 'next_action_masks'")
            out.first[1:][part] = np.maximum(out.first[1:][part], jumps)


def _mask_column(mask: Field, prefix: str, columns: Columns) -> str:
    inside = f"{prefix}observations/{mask.name}"
    return inside if mask.path and inside in columns.names else f"{prefix}action_masks"


def _copy_masks(columns: Columns, name: str, spec: ObservationSpec, count: int, copies: Copies) -> None:
    masks = columns.flags(name, count, Columns.checked).reshape(count, -1)
    if spec.mask and masks.shape[1:] != spec.mask.shape:
        raise ConfigError(f"{name!r} has rows of shape {masks.shape[1:]}, but the actions need {spec.mask.shape}")
    for source, out in copies:
        spec.named(out)[MASK][:] = masks[source]


def _copy_observations(columns: Columns, key: str, spec: ObservationSpec, count: int, copies: Copies) -> None:
    for field in spec.fields:
        name = f"{key}/{field.name}" if field.path else key
        column = columns.checked(name, count)
        if np.squeeze(column[0]).shape != tuple(size for size in field.shape if size != 1):
            raise ConfigError(f"{name!r} has rows of shape {column.shape[1:]}, but the env has {field.shape}")
        column = column.reshape(count, *field.shape)
        if field.categories or (field.dtype == "uint8" and column.dtype != np.uint8):
            low = np.reshape(field.starts or 0, field.shape if field.starts else ())
            high = low + np.reshape(field.categories or 256, low.shape)
            columns.refuse_rows(name, column, lambda x, a=low, b=high: (x < a) | (x >= b) | (x // 1 != x), _OUTSIDE)
        for source, out in copies:
            target = spec.named(out)[field.name]
            for rows in slices(target):
                target[rows] = field.encode(column[source[rows]])
        del column  # It has to go before the next one is read.


def _copy_actions(
    columns: Columns, space: ActionSpec, count: int, kept: np.ndarray, out: np.ndarray, beyond: Beyond
) -> None:
    """A table has given its named actions as numbers."""
    parts = {}
    for path, named in space.parts.items():
        name, part = f"actions/{path}" if path else "actions", named
        part = replace(part, names=()) if getattr(part, "names", ()) else part  # type: ignore[call-arg]
        actions = columns.checked(name, count)
        if actions[0].size != part.zeros().size:
            raise ConfigError(
                f"{name!r} has rows of shape {actions.shape[1:]}, but the env has {getattr(part, 'shape', part)}"
            )
        columns.refuse_rows(
            name,
            actions,
            lambda x, part=part: part.outside(part.from_env(x.astype(np.float32)), beyond != "refuse"),
            _OUTSIDE,
        )
        parts[path] = part, actions

    def converted(part: ActionSpec, actions: np.ndarray) -> np.ndarray:
        seen = part.from_env(actions.astype(np.float32))
        return seen if beyond == "keep" else part.nearest(seen)

    for rows in slices(out):
        out[rows] = space.from_parts({path: converted(part, x[kept[rows]]) for path, (part, x) in parts.items()})
