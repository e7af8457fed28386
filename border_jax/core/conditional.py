"""Steps that may turn out not to happen, and values that all seeds of a run share."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from border_jax.core.types import Array

T = TypeVar("T")
Enabled = Array | bool  # A plain True compiles to nothing.


def select(enabled: Enabled, new: T, old: T) -> T:
    return new if enabled is True else jax.tree.map(lambda a, b: jnp.where(enabled, a, b), new, old)


def write_rows(array: Array, start: Any, rows: Array, enabled: Enabled = True) -> Array:
    """`array[start : start + len(rows)] = rows`, as a slice. All seeds must have the same `start`."""
    if rows.shape == array.shape:
        return select(enabled, rows, array)
    return _writer(0)(array, jnp.asarray(start, jnp.int32), rows, None if enabled is True else enabled)


def _writer(axis: int) -> Any:
    """Under `vmap`, JAX's own rule would make the slice a scatter."""

    @custom_vmap
    def write(array: Array, start: Array, rows: Array, enabled: Array | None) -> Array:
        if enabled is not None:
            old = lax.dynamic_slice_in_dim(array, start, rows.shape[axis], axis, allow_negative_indices=False)
            rows = jnp.where(enabled, rows, old)
        return lax.dynamic_update_slice_in_dim(array, rows, start, axis, allow_negative_indices=False)

    @write.def_vmap
    def for_all_seeds(size: int, batched: list[Any], *arguments: Any) -> tuple[Array, bool]:
        array, rows = (
            arguments[i] if batched[i] else jnp.broadcast_to(arguments[i], (size, *arguments[i].shape)) for i in (0, 2)
        )
        start, enabled = (arguments[i][0] if batched[i] else arguments[i] for i in (1, 3))
        return _writer(axis + 1)(array, start, rows, enabled), True

    return write


@custom_vmap
def largest_of_seeds(value: Array) -> Array:
    """A branch on each seed's own value would make `vmap` compute every side."""
    return value


@largest_of_seeds.def_vmap
def _largest(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return largest_of_seeds(value.max(0)), False
