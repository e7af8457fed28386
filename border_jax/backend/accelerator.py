"""A GPU or a TPU, where each branch and each test of a loop's condition makes the device wait for the host.

So every loop has a fixed length, and a step that must not happen is computed and then dropped.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from border_jax.backend.base import Backend, Chunks, Staging, T, Work
from border_jax.backend.blocks import Blocks, fixed_loop, steps_per_call
from border_jax.core.conditional import Enabled, select
from border_jax.core.packing import Packed
from border_jax.core.types import Array, Key, PyTree

_WORD = 4  # It is in bytes.


class Accelerator(Backend):
    name = "accelerator"
    steps_between_checks = 16

    def ensemble(self, apply: Callable[[PyTree, Key | None], T], members: Sequence[PyTree], keys: Any) -> T:
        # Stacked here and not in the state, so that optimizers, checkpoints and agents see one layout on any device.
        return jax.vmap(apply)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *members), keys)

    def when(self, condition: Array, change: Callable[[T], T], value: T) -> T:
        return select(condition, change(value), value)

    def loop(self, goes_on: Callable[[T], Array], step: Callable[[T, Enabled], T], carry: T, most: int) -> T:
        return fixed_loop(goes_on, step, carry, most)

    def steps_per_call(self, wanted: int) -> int:
        return steps_per_call(wanted)

    def chunks(self, work: Work) -> Chunks:
        return Blocks(work)

    def sort_writes(self, index: Array, values: Array) -> tuple[Array, Array]:
        index, values = lax.sort((index, values), num_keys=2)
        return index, values

    def scatter(self, table: Array, index: Array, values: Array, repeats_agree: bool) -> Array:
        """All but the last write to a cell go out of bounds. With repeats, deterministic mode writes one at a time."""
        row, column = divmod(index, table.shape[1])
        last = jnp.append(index[:-1] != index[1:], True)
        row = jnp.where(last, row, len(table) + jnp.arange(len(index), dtype=row.dtype))
        return table.at[row, column].set(values, mode="drop", unique_indices=True)

    def stage(self, shapes: Sequence[jax.ShapeDtypeStruct], axes: tuple[int, ...], devices: Sequence[Any]) -> Staging:
        """Stage the arrays as the bytes of one, since a transfer costs about the same whatever its size."""
        sizes = [math.prod(shape.shape) * shape.dtype.itemsize for shape in shapes]
        offsets = list(accumulate((size + -size % _WORD for size in sizes), initial=0))
        spans = [slice(start, start + size) for (start, _), size in zip(pairwise(offsets), sizes, strict=True)]
        raw = np.zeros((*axes, offsets[-1]), np.uint8)

        def open_bytes(raw: Any) -> Packed:
            return tuple(
                raw[..., span].view(shape.dtype).reshape(raw.shape[:-1] + shape.shape)
                for span, shape in zip(spans, shapes, strict=True)
            )

        return Staging(open_bytes(raw), raw, open_bytes)

    def fetch(self, array: Array, axis: int, start: int, size: int) -> np.ndarray:
        return np.array(lax.dynamic_slice_in_dim(array, start, size, axis))
