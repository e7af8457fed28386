"""What differs between devices, saved in pieces: replay, the random keys and the episodes of JAX envs.

A piece of replay is written again only if a cursor has passed through it.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import jax
import numpy as np

from border_jax import backend
from border_jax.checkpoint.format import Checkpoint, name_leaves
from border_jax.checkpoint.pieces import Pieces
from border_jax.core.generator import is_key, key_data
from border_jax.core.keys import Stream
from border_jax.core.packing import aligned_zeros
from border_jax.core.types import Position, PyTree
from border_jax.replay.fields import RowGroup, completed, counters, row_groups
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.base import Source
from border_jax.training.stepping.state import TrainState

# About 256 pieces to a table: a save then rewrites under 1% of it beyond what is new.
_PIECES, _LEAST_BYTES, _MOST_BYTES = 256, 2**18, 2**23
Name = str | None
StoredFields = dict[str, tuple[str, list[int | None]]]


class Experience:
    def __init__(self, plan: Plan, pieces: Pieces) -> None:
        self._layout, self._buffer, self._pieces = plan.layout, plan.steps.replay, pieces
        self._inherits = bool(plan.config.init_from and plan.config.init_from.replay)
        self._row_axis = len(plan.layout.seed_axis)
        # As of the last save, by device and table: the vector step with the cursors, and each piece's name.
        self._cursors: dict[tuple[int, str], tuple[int, np.ndarray]] = {}
        self._names: dict[tuple[int, str], dict[int, Name | Future[Name]]] = {}

    def save(self, state: TrainState, position: Position) -> Callable[[], list[dict[str, Any]]]:
        """Copies what has changed. The function waits for the disk, and gives the manifest's part of each device."""
        on_host = jax.tree.map(lambda x: np.array(key_data(x)), _small_part(state))
        devices = []
        for index in range(len(self._layout.device_indices)):
            small = _small_arrays(on_host, partial(self._own, index=index))
            layout: Any = {name: (str(array.dtype), array.shape) for name, array in small.items()}
            described = {"state": (layout, [(0, 1, self._pieces.write(small))])}
            for name, table in row_groups(self._buffer, state.replay).items():
                described[name] = self._save_table(index, name, table, position)
            devices.append(described)
        return lambda: [{name: _entry(*table) for name, table in device.items()} for device in devices]

    def _save_table(self, index: int, name: str, table: RowGroup, position: Position) -> tuple[StoredFields, list[Any]]:
        axis, fetch = len(self._layout.axes), backend.current().fetch
        arrays = [self._layout.share(array, index) for array in table.arrays]
        n_rows, size = self._grid(table)
        names, changed = self._names.setdefault((index, name), {}), self._changed(index, name, table, position)
        layout, per_row = self._describe(table)
        for start in range(0, n_rows, size):
            old = names.get(start)
            old = names[start] = old.result() if isinstance(old, Future) else old
            if changed[start // size] or (old and not self._pieces.is_whole(old)):
                rows = [self._own(fetch(array, axis, start, min(size, n_rows - start)), 0) for array in arrays]
                fields = {key: view.astype(table.dtypes[key], copy=False) for key, view in table.fields(rows).items()}
                names[start] = self._pieces.write(fields)
        return layout, [(start * per_row, min(size, n_rows - start) * per_row, names[start]) for start in names]

    def _changed(self, index: int, name: str, table: RowGroup, position: Position) -> np.ndarray:
        """For each piece, whether it may have changed since the last save."""
        n_rows, size = self._grid(table)
        n_pieces = -(-n_rows // size)
        if table.cursor is None:
            return np.ones(n_pieces, bool)
        now = self._own(np.array(table.cursor), index)
        saved_at, before = self._cursors.get((index, name), (0, 0 * now))
        self._cursors[index, name] = position.vector_steps, now
        n_envs = now.shape[-1]
        length = n_rows // n_envs
        inherited = self._inherits and not saved_at
        # The ring may have gone all round.
        if inherited or (position.vector_steps - saved_at) * table.most_per_step >= length:
            return np.ones(n_pieces, bool)
        # One time more, since a push of frames writes the last one again.
        first, count = (before[now != before] - 1) % length, (now - before)[now != before] % length + 1
        edges = np.zeros(n_pieces + 1, int)
        for begin, end in ((first, np.minimum(first + count, length)), (0 * first, first + count - length)):
            np.add.at(edges, begin[end > 0] * n_envs // size, 1)
            np.add.at(edges, -(-end[end > 0] * n_envs // size), -1)
        return edges.cumsum()[:-1] > 0

    def restore(self, checkpoint: Checkpoint, source: Source, shape: TrainState) -> dict[str, PyTree]:
        """The state's `key`, `replay` and `episodes`, on the devices. `shape` has their shapes."""
        layout = self._layout
        plain = (shape.key, shape.replay, jax.eval_shape(lambda tree: jax.tree.map(key_data, tree), shape.episodes))
        key, replay, episodes = jax.tree.map(lambda x: aligned_zeros(x.shape, x.dtype), plain)
        state = shape._replace(key=key, replay=replay, episodes=episodes)
        self._cursors, self._names = {}, {}
        for index, device in enumerate(layout.device_indices):
            small = _small_arrays(_small_part(state), partial(self._own, index=index))
            for _, stored in checkpoint.read_table(self._pieces, device, "state"):
                if new := {name for name in small.keys() - stored.keys() if name.startswith("keys.")}:
                    fresh = _named_keys(self._own(np.array(source.init_keys()), index))
                    stored |= {name: fresh[name] for name in new}  # These streams are younger than the run.
                if (name := "replay.goal_ends") in small.keys() - stored.keys():  # This is younger than the run too.
                    stored[name] = np.broadcast_to(self._buffer.hindsight.goal_ends, small[name].shape)  # type: ignore[union-attr]
                stored = {name: array for name, array in stored.items() if array.size}
                checkpoint.refuse_other_shapes("experience", stored, small)
                for name, array in stored.items():
                    small[name][...] = array
            for name, table in row_groups(self._buffer, replay).items():
                self._restore_table(checkpoint, index, name, table)
        envs = jax.tree.map(_like, layout.put(episodes), shape.episodes)
        return {"key": layout.put(key), "replay": layout.put(completed(self._buffer, replay)), "episodes": envs}

    def _restore_table(self, checkpoint: Checkpoint, index: int, name: str, table: RowGroup) -> None:
        device, before = self._layout.device_indices[index], (slice(None),) * self._row_axis
        views = table.fields([self._own(array, index) for array in table.arrays])
        for start, fields in checkpoint.read_table(self._pieces, device, name):
            rows = (*before, slice(start, start + next(iter(fields.values())).shape[self._row_axis]))
            wanted = {key: jax.ShapeDtypeStruct(view[rows].shape, table.dtypes[key]) for key, view in views.items()}
            checkpoint.refuse_other_shapes("replay", fields, wanted)
            for key, field in fields.items():
                views[key][rows] = field
        if checkpoint.tables and table.cursor is not None:
            n_rows, size = self._grid(table)
            pieces = checkpoint.tables[device][name]["pieces"]
            if all(start % size == 0 and rows == min(size, n_rows - start) for start, rows, _ in pieces):
                self._cursors[index, name] = checkpoint.info["vector_steps"], self._own(table.cursor, index).copy()
                self._names[index, name] = dict.fromkeys(range(0, n_rows, size)) | {
                    start: piece for start, _, piece in pieces
                }

    def _own(self, array: np.ndarray, index: int) -> np.ndarray:
        return array[index, ...] if self._layout.device_axis else array

    def _grid(self, table: RowGroup) -> tuple[int, int]:
        """The rows of its arrays, and of a piece."""
        n_rows = table.arrays[0].shape[len(self._layout.axes)]
        total = sum(array.nbytes for array in table.arrays) // len(self._layout.device_indices)
        return n_rows, max(1, min(max(total // _PIECES, _LEAST_BYTES), _MOST_BYTES) * n_rows // total)

    def _describe(self, table: RowGroup) -> tuple[StoredFields, int]:
        """Return a group's fields as they are stored, and how many of their rows one row of its arrays makes."""
        axis, skipped = self._row_axis, len(self._layout.axes) + 1
        one_row = table.fields([np.zeros((*self._layout.seed_axis, 1, *x.shape[skipped:])) for x in table.arrays])
        layout = {
            key: (str(table.dtypes[key]), [*field.shape[:axis], None, *field.shape[axis + 1 :]])
            for key, field in one_row.items()
        }
        return layout, next(iter(one_row.values())).shape[axis]


def _small_part(state: TrainState) -> tuple[Any, dict[str, Any]]:
    return state.key, name_leaves({"envs": state.episodes, "replay": counters(state.replay)})


def _small_arrays(part: tuple[Any, dict[str, Any]], own: Callable[[Any], np.ndarray]) -> dict[str, np.ndarray]:
    keys, named = part
    return _named_keys(own(keys)) | {name: own(array) for name, array in named.items() if array.size}


def _named_keys(keys: np.ndarray) -> dict[str, np.ndarray]:
    return {f"keys.{stream.name.lower()}": keys[..., stream, :] for stream in Stream}


def _entry(fields: StoredFields, pieces: list[Any]) -> dict[str, Any]:
    named = [(start, rows, name.result() if isinstance(name, Future) else name) for start, rows, name in pieces]
    return {"fields": fields, "pieces": [piece for piece in named if piece[2]]}


def _like(data: Any, template: Any) -> Any:
    return jax.random.wrap_key_data(data, dtype=template.dtype) if is_key(template) else data
