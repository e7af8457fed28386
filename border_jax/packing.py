"""Many small arrays as one.

A gather, a write or a transfer costs about the same whatever its width, so replay and host
environments keep the small fields of a step side by side in one float32 row.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.types import PyTree

_MAX_WIDENED_BYTES = 16
Packed = tuple[Any, ...]  # the rows, then each byte array that is too large to widen


class Packer:
    def __init__(self, example: PyTree) -> None:
        """`example` has no leading axes. Its integers must be exact in float32."""
        self._leaves, self._structure = jax.tree.flatten(example)
        self._columns: list[slice | None] = []
        self._width = 0
        for leaf in self._leaves:
            if leaf.dtype == np.uint8 and leaf.size > _MAX_WIDENED_BYTES:
                self._columns.append(None)
            else:
                self._columns.append(slice(self._width, self._width + leaf.size))
                self._width += leaf.size

    def zeros(self, *leading: int, allocate: Any = jnp.zeros) -> Packed:
        apart = [leaf for leaf, columns in zip(self._leaves, self._columns, strict=True) if not columns]
        rows = allocate((*leading, self._width), np.float32)
        return (rows, *(allocate((*leading, *leaf.shape), np.uint8) for leaf in apart))

    def pack(self, batch: PyTree) -> Packed:
        pairs = list(zip(jax.tree.leaves(batch), self._columns, strict=True))
        flat = [leaf.reshape(len(leaf), -1).astype(np.float32) for leaf, columns in pairs if columns]
        return (jnp.concatenate(flat, axis=-1), *(leaf for leaf, columns in pairs if not columns))

    def views(self, packed: Packed) -> PyTree:
        """The fields in their stored types. For NumPy arrays, writing to these fills `packed`."""
        rows, apart = packed[0], iter(packed[1:])
        return self._structure.unflatten(
            rows[..., columns].reshape((*rows.shape[:-1], *leaf.shape)) if columns else next(apart)
            for leaf, columns in zip(self._leaves, self._columns, strict=True)
        )

    def unpack(self, packed: Packed) -> PyTree:
        views = jax.tree.leaves(self.views(packed))
        return self._structure.unflatten(
            view.astype(leaf.dtype) for view, leaf in zip(views, self._leaves, strict=True)
        )
