"""Each seed of a small run on a thread of its own.

Under `vmap`, XLA shares each operation among the cores, and small ones are over before that pays. Seeds have nothing to
exchange, so each can take all its steps on one core.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from border_jax import backend
from border_jax.core.types import Array, PyTree

_SEEDS = "seeds"


class SeedThreads:
    """Compiles `function(state, *shared) -> state`, which is for one seed, as a program for all of them.

    The state keeps its axis of seeds, which is sharded over the devices, so other code reads it as it would any other.
    """

    def __init__(self, function: Callable[..., PyTree], axes: PyTree, devices: Sequence[Any]) -> None:
        """`axes` is a prefix of the state, with 0 where each seed has its own arrays and None where they share them."""
        self._axes, self._mesh = axes, Mesh(np.array(devices), (_SEEDS,))
        specs = jax.tree.map(_spec, axes, is_leaf=_is_shared)

        def one_seed(state: PyTree, shared: tuple[Any, ...]) -> PyTree:
            state = function(self._map(lambda axis, x: x if axis is None else x[0], state), *shared)
            return self._map(lambda axis, x: x if axis is None else x[None], state)

        all_seeds = jax.shard_map(
            one_seed, mesh=self._mesh, in_specs=(specs, PartitionSpec()), out_specs=specs, check_vma=False
        )
        shardings = jax.tree.map(lambda spec: NamedSharding(self._mesh, spec), specs)
        self._program = backend.current().jit(all_seeds, kernels="small", donate_argnums=0, out_shardings=shardings)

    def __call__(self, state: PyTree, *shared: Any) -> PyTree:
        return self._program(*self._placed(state, shared))

    def trace(self, state: PyTree, *shared: Any) -> Any:
        return self._program.trace(*self._placed(state, shared))

    def lower(self, state: PyTree, *shared: Any) -> Any:
        return self.trace(state, *shared).lower()

    def _placed(self, state: PyTree, shared: tuple[Any, ...]) -> tuple[PyTree, PyTree]:
        return self._map(self._place, state), jax.tree.map(lambda x: self._place(None, x), shared)

    def _place(self, axis: int | None, array: Array) -> Array:
        """An array that no call returned is new or restored, and comes from JAX's own client."""
        sharding = NamedSharding(self._mesh, _spec(axis))
        return array if getattr(array, "sharding", None) == sharding else jax.device_put(np.asarray(array), sharding)

    def _map(self, function: Callable[[int | None, Array], Array], state: PyTree) -> PyTree:
        def over_part(axis: int | None, part: PyTree) -> PyTree:
            return jax.tree.map(lambda x: function(axis, x), part)

        return jax.tree.map(over_part, self._axes, state, is_leaf=_is_shared)


def _is_shared(axis: Any) -> bool:
    return axis is None


def _spec(axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(_SEEDS)
