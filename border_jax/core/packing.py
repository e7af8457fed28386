"""Many small arrays as one.

A gather, a write or a transfer costs about the same whatever its width, so replay and host
environments keep the small fields of a step side by side in one float32 row.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, PyTree

_MAX_WIDENED_BYTES = 16
_MAX_BUNDLED_SIZE = 4096
_ALIGNMENT = 64
Packed = tuple[Any, ...]  # The rows come first, and then each array that is too large to widen, or would not be exact.
Bundle = tuple[list[Array], list[Array]]  # The joined arrays come first, and then the large ones.


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Host memory that JAX can use in place on a CPU."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


class Packer:
    def __init__(self, example: PyTree, unbounded: PyTree = None) -> None:
        """`example` has no leading axes. Its integers must be exact in float32, unless they are in `unbounded`."""
        self._structure: Any
        self._leaves, self._structure = jax.tree.flatten(example)
        large = {id(leaf) for leaf in jax.tree.leaves(unbounded) if leaf.dtype == np.int32}
        self._columns: list[slice | None] = []
        self._width = 0
        for leaf in self._leaves:
            if id(leaf) in large or (leaf.dtype == np.uint8 and leaf.size > _MAX_WIDENED_BYTES):
                self._columns.append(None)
            else:
                self._columns.append(slice(self._width, self._width + leaf.size))
                self._width += leaf.size

    def zeros(self, *leading: int, allocate: Any = jnp.zeros) -> Packed:
        apart = [leaf for leaf, columns in zip(self._leaves, self._columns, strict=True) if not columns]
        rows = allocate((*leading, self._width), np.float32)
        return (rows, *(allocate((*leading, *leaf.shape), leaf.dtype) for leaf in apart))

    def pack(self, batch: PyTree) -> Packed:
        fields = list(zip(jax.tree.leaves(batch), self._leaves, self._columns, strict=True))
        flat = [field.reshape(len(field), -1).astype(np.float32) for field, _, columns in fields if columns]
        apart = (field.astype(leaf.dtype) for field, leaf, columns in fields if not columns)
        return (jnp.concatenate(flat, axis=-1), *apart)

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


class Bundler:
    """A state with its small arrays joined by type.

    Each array that enters and leaves a compiled call costs microseconds, which on every env step
    adds up to more than a small network's update.
    """

    def __init__(self, example: PyTree, device_axes: int) -> None:
        self._structure: Any
        leaves, self._structure = jax.tree.flatten(example)
        self._shapes = [leaf.shape[device_axes:] for leaf in leaves]
        self._groups: dict[str, list[int]] = {}
        self._large: list[int] = []
        for index, (leaf, shape) in enumerate(zip(leaves, self._shapes, strict=True)):
            small = math.prod(shape) <= _MAX_BUNDLED_SIZE
            (self._groups.setdefault(str(leaf.dtype), []) if small else self._large).append(index)

    def bundle(self, tree: PyTree, join: Callable[..., Any] | None = None) -> Bundle:
        """Outside a compiled program, pass a compiled `join`. Large arrays never go through it."""
        leaves = jax.tree.leaves(tree)
        groups = [[leaves[index] for index in group] for group in self._groups.values()]
        return (join or self.join)(groups), [leaves[index] for index in self._large]

    def unbundle(self, bundle: Bundle, split: Callable[..., Any] | None = None) -> PyTree:
        leaves = (split or self.split)(bundle[0]) | dict(zip(self._large, bundle[1], strict=True))
        return self._structure.unflatten(leaves[index] for index in range(len(leaves)))

    def join(self, groups: list[list[Array]]) -> list[Array]:
        return [jnp.concatenate([leaf.ravel() for leaf in group]) for group in groups]

    def split(self, joined: list[Array]) -> dict[int, Array]:
        leaves: dict[int, Array] = {}
        for group, array in zip(self._groups.values(), joined, strict=True):
            pieces = jax.lax.split(array, [math.prod(self._shapes[index]) for index in group])
            leaves |= {index: piece.reshape(self._shapes[index]) for index, piece in zip(group, pieces, strict=True)}
        return leaves
