"""Checking columns, and turning them into a replay ring that is filled once."""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from border_jax.config import DatasetConfig
from border_jax.config.base import reading
from border_jax.core.packing import aligned_zeros
from border_jax.core.types import Observation, Transition
from border_jax.datasets import minari_source
from border_jax.datasets.columns import Columns, open_file
from border_jax.errors import ConfigError
from border_jax.replay.fields import named_fields
from border_jax.replay.storage import Ring, example_transition, transition_packer
from border_jax.spaces import VECTOR, ActionSpec, ObservationSpec, Spec

_VALUES_AT_A_TIME = 2**17  # keeps temporaries small beside the dataset
_MAX_INFERRED_ACTIONS = 65_536
_OUTSIDE = "is outside the env's space"


@dataclass(frozen=True)
class Dataset:
    spec: Spec
    ring: Ring  # one lane, on the host
    reference_scores: tuple[float, float] | None = None

    def __len__(self) -> int:
        return int(self.ring.size[0])

    def transitions(self) -> Transition:
        return transition_packer(self.spec).views(self.ring.rows)

    def digest(self, version: int = 2) -> str:
        """Of the named fields, whatever their layout in memory. Checkpoints of format 1 hold that version's."""
        digest, transitions = hashlib.sha256(), self.transitions()
        if version == 1:
            return _digest_of_format_1(self.spec, transitions)
        for name, column in sorted(named_fields(self.spec, transitions).items()):
            digest.update(name.encode())
            for rows in _slices(column):
                digest.update(np.ascontiguousarray(column[rows], np.float32).data)
        return digest.hexdigest()

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of the vector part of the observations."""
        vector = self.spec.observation.split(self.transitions().obs)[VECTOR]
        mean = vector.mean(0, dtype=np.float64)
        variance = sum(((vector[rows] - mean) ** 2).sum(0) for rows in _slices(vector)) / len(self)
        return mean.astype(np.float32), np.asarray(variance, np.float32)


def _digest_of_format_1(spec: Spec, transitions: Transition) -> str:
    """Small fields side by side in float32, and then each array of more than 16 bytes a row."""
    fields, examples = (jax.tree.leaves(tuple(record)) for record in (transitions, example_transition(spec)))
    apart = [example.dtype == np.uint8 and example.size > 16 for example in examples]
    small = [field.reshape(len(field), -1) for field, alone in zip(fields, apart, strict=True) if not alone]
    digest = hashlib.sha256()
    for rows in _slices(max(small, key=np.size)):
        digest.update(np.concatenate([field[rows] for field in small], axis=-1, dtype=np.float32).data)
    for field in itertools.compress(fields, apart):
        digest.update(np.ascontiguousarray(field).data)
    return digest.hexdigest()


def load_dataset(
    config: DatasetConfig, spec: Spec | None, with_extras: Callable[[Spec], Spec] | None = None
) -> Dataset:
    """`spec` is the env's. Without an env, the spaces come from the data, so extras can be declared only here."""
    with_extras = with_extras or (lambda spec: spec)
    if config.path:
        with reading(config.path), open_file(Path(config.path).expanduser()) as columns:
            spec = with_extras(spec or _infer_spec(columns))
            return Dataset(spec, _fill_ring(columns, spec, clip_actions=False))
    assert config.minari
    dataset = minari_source.open_minari(config.minari)
    with reading(config.minari):
        action = ActionSpec.of(dataset.action_space)
        spec = with_extras(spec or Spec(ObservationSpec.of(dataset.observation_space), action))
        if action.to_dict() | {"dtype": None} != spec.action.to_dict() | {"dtype": None}:
            raise ConfigError(f"'actions' are {dataset.action_space}, but the env has {spec}")
        ring = _fill_ring(minari_source.read_columns(dataset), spec, clip_actions=True)
        return Dataset(spec, ring, minari_source.reference_scores(dataset))


def _infer_spec(columns: Columns) -> Spec:
    observation = ObservationSpec.of(_infer_space(columns, "observations"))
    actions = _checked(columns, "actions")
    if actions.dtype.kind != "f" and actions.size == len(actions):
        start = min(0, int(actions.min()))
        if int(actions.max()) - start >= _MAX_INFERRED_ACTIONS:
            raise ConfigError(f"'actions' reach {actions.max()}, too many discrete choices; store them as floats")
        action_space: spaces.Space[Any] = spaces.Discrete(int(actions.max()) - start + 1, start=start)
    else:
        bound = np.maximum(np.atleast_1d(np.abs(actions.astype(np.float32)).max(0)), 1).astype(np.float32)
        action_space = spaces.Box(-bound, bound)
    return Spec(observation, ActionSpec.of(action_space))


def _infer_space(columns: Columns, key: str) -> spaces.Space[Any]:
    parts = {name.removeprefix(f"{key}/").split("/")[0] for name in columns.names if name.startswith(f"{key}/")}
    if not parts:
        column = columns[key]
        if column.dtype == np.uint8:
            return spaces.Box(0, 255, column.shape[1:], np.uint8)
        return spaces.Box(-np.inf, np.inf, column.shape[1:])
    if parts == set(map(str, range(len(parts)))):
        return spaces.Tuple(_infer_space(columns, f"{key}/{index}") for index in range(len(parts)))
    return spaces.Dict({part: _infer_space(columns, f"{key}/{part}") for part in sorted(parts)})


def _fill_ring(columns: Columns, spec: Spec, clip_actions: bool) -> Ring:
    rewards = _scalars(columns, "rewards")
    count = len(rewards)
    terminated = _flags(columns, "terminals", count)
    ended = terminated | (_flags(columns, "timeouts", count) if "timeouts" in columns.names else False)
    has_successors = any(name.split("/")[0] == "next_observations" for name in columns.names)
    kept = np.arange(count, dtype=np.uint32)
    if not has_successors:
        # The next row belongs to another episode. A terminal row needs no successor, and the others go.
        ended[-1] = True
        kept = kept[terminated | ~ended]
    if not len(kept):
        raise ConfigError("has no row with a successor; add 'next_observations'")

    packer = transition_packer(spec)
    rows = packer.zeros(len(kept), allocate=aligned_zeros)
    out = packer.views(rows)
    for part in _slices(kept):
        out.reward[part], out.terminated[part] = rewards[kept[part]], terminated[kept[part]]
    del rewards, terminated  # the peak of memory is still to come
    _copy_actions(columns, spec.action, count, kept, out.action, clip_actions)
    for name, extra in spec.extras.items():
        column = _checked(columns, name, count)
        if column.size != count * extra.zeros().size:
            raise ConfigError(f"{name!r} has rows of shape {column.shape[1:]}, but is declared as {extra.shape}")
        out.extras[name][:] = column.reshape(count, *extra.shape)[kept].astype(extra.dtype)
    if has_successors:
        _copy_observations(columns, "observations", spec.observation, count, [(kept, out.obs)])
        _copy_observations(columns, "next_observations", spec.observation, count, [(kept, out.next_obs)])
        # Files without timeouts show an episode's end only as a jump, which n-step returns must not cross.
        for after, following in zip(jax.tree.leaves(out.next_obs), jax.tree.leaves(out.obs), strict=True):
            for part in _slices(after[:-1]):
                jumps = after[:-1][part] != following[1:][part]
                ended[:-1][part] |= jumps.reshape(len(jumps), -1).any(-1)
    else:
        successors = np.where(ended[kept], kept, kept + 1)
        _copy_observations(
            columns, "observations", spec.observation, count, [(kept, out.obs), (successors, out.next_obs)]
        )
    out.first[:] = np.append(True, ended[:-1])[kept]
    counters: Any = (np.zeros(1, np.int32), np.array([len(kept)], np.int32))
    return Ring(rows, *counters)


def _copy_observations(
    columns: Columns,
    key: str,
    spec: ObservationSpec,
    count: int,
    copies: list[tuple[np.ndarray, Observation]],
) -> None:
    for field in spec.fields:
        name = f"{key}/{field.name}" if field.path else key
        column = _checked(columns, name, count)
        if np.squeeze(column[0]).shape != tuple(size for size in field.shape if size != 1):
            raise ConfigError(f"{name!r} has rows of shape {column.shape[1:]}, but the env has {field.shape}")
        column = column.reshape(count, *field.shape)
        if field.categories or (field.dtype == "uint8" and column.dtype != np.uint8):
            low = np.reshape(field.starts or 0, field.shape if field.starts else ())
            high = low + np.reshape(field.categories or 256, low.shape)
            _refuse_rows(name, column, lambda x, a=low, b=high: (x < a) | (x >= b) | (x // 1 != x), _OUTSIDE)
        for source, out in copies:
            target = spec.named(out)[field.name]
            for rows in _slices(target):
                target[rows] = field.encode(column[source[rows]])
        del column  # before the next one is read


def _copy_actions(
    columns: Columns, spec: ActionSpec, count: int, kept: np.ndarray, out: np.ndarray, clip: bool
) -> None:
    actions = _checked(columns, "actions", count)
    if actions[0].size != spec.zeros().size:
        raise ConfigError(
            f"'actions' has rows of shape {actions.shape[1:]}, but the env has {getattr(spec, 'shape', spec)}"
        )
    _refuse_rows("actions", actions, lambda x: spec.outside(spec.from_env(x.astype(np.float32)), clip), _OUTSIDE)
    for rows in _slices(out):
        out[rows] = spec.nearest(spec.from_env(actions[kept[rows]].astype(np.float32)))


def _checked(columns: Columns, name: str, count: int | None = None) -> np.ndarray:
    column = columns[name]
    if column.ndim == 0 or column.size == 0:
        raise ConfigError(f"{name!r} has no rows")
    if count is not None and len(column) != count:
        raise ConfigError(f"{name!r} has {len(column):,} rows, but 'rewards' has {count:,}")
    if column.dtype.kind == "f":
        largest = np.finfo(np.float32).max
        _refuse_rows(name, column, lambda x: ~(np.abs(x) <= largest), "is NaN, or infinite in float32")
    return column


def _scalars(columns: Columns, name: str, count: int | None = None) -> np.ndarray:
    column = _checked(columns, name, count)
    if column.size != len(column):
        raise ConfigError(f"{name!r} should have one value a row, not shape {column.shape}")
    return column.reshape(-1)


def _flags(columns: Columns, name: str, count: int) -> np.ndarray:
    column = _scalars(columns, name, count)
    _refuse_rows(name, column, lambda x: (x != 0) & (x != 1), "is neither 0 nor 1")
    return column.astype(bool)


def _refuse_rows(name: str, column: np.ndarray, is_bad: Any, problem: str) -> None:
    for rows in _slices(column):
        if (bad := is_bad(column[rows])).any():
            raise ConfigError(f"{name!r} {problem} in row {rows.start + np.argwhere(bad)[0, 0]} (counting from 0)")


def _slices(array: np.ndarray) -> list[slice]:
    rows = max(1, _VALUES_AT_A_TIME // max(1, array[:1].size))
    return [slice(start, start + rows) for start in range(0, len(array), rows)]
