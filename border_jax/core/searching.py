"""Finds where values belong in a sorted array, inside a compiled program."""

import jax.numpy as jnp

from border_jax.core.types import Array

_MOST_COMPARED = 128


def count_at_most(ascending: Array, values: Array) -> Array:
    """Return, for each of `values`, how many entries of `ascending` are no larger."""
    if len(ascending) > _MOST_COMPARED:
        return jnp.searchsorted(ascending, values, side="right", method="scan_unrolled")
    # JAX's own search has operations that would keep a small run from being one kernel.
    return (ascending <= values[..., None]).sum(-1, dtype=jnp.int32)
