"""Running one program for many seeds, on many devices and hosts: `pmap(vmap(program))`.

An array in a layout has a leading axis of local devices, then one of seeds unless all seeds share it.
An axis of size one is left out, and so is its wrapper.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from border_jax import backend
from border_jax.backend.base import Kernels, Staging
from border_jax.backend.own_client import OwnClient, own_client, xla_workers
from border_jax.core.types import PyTree
from border_jax.distributed import get_rank, get_world_size, is_distributed
from border_jax.errors import ConfigError

_AXIS = "devices"


@dataclass(frozen=True)
class Layout:
    seeds: tuple[int, ...]
    devices: tuple[Any, ...]  # They are those of all processes, in their order.
    deterministic: bool = True
    kernels: Kernels = "any"  # They suit the work of one seed.
    client: OwnClient | None = field(default=None, compare=False)  # If it is given, its device is the only one.
    seed_devices: tuple[Any, ...] = ()  # If there are any, each seed takes its steps on one of these.

    @classmethod
    def of(cls, seeds: tuple[int, ...], devices: int | str, deterministic: bool = True) -> "Layout":
        hosts, available = get_world_size(), jax.device_count()
        count = available if isinstance(devices, str) else devices
        if count > available:
            kind = jax.default_backend()
            more = f", or set JAX_NUM_CPU_DEVICES={count // hosts}" if kind == "cpu" else ""
            raise ConfigError(f"is {count}, but JAX sees {available} ({kind}); use at most that{more}", "devices")
        if count % hosts:
            raise ConfigError(f"is {count}, which {hosts} processes cannot share; use devices: all", "devices")
        chosen = [device for rank in range(hosts) for device in jax.local_devices(rank)[: count // hosts]]
        return cls(seeds, tuple(chosen), deterministic)

    def on(self, client: OwnClient) -> "Layout":
        """Return this layout of one device, moved to that client."""
        return replace(self, devices=(*client.devices,), client=client)

    def with_a_thread_for_each_seed(self) -> "Layout":
        """Return this layout of one CPU device, with a device of our own for the steps of each seed."""
        devices = own_client(True, len(self.seeds)).devices
        return replace(self, seed_devices=tuple(devices)) if len(devices) == len(self.seeds) else self

    def workers(self) -> list[int]:
        """Return the ids of the threads to which XLA hands this layout's work."""
        return self.client.workers if self.client else xla_workers()

    def for_the_user(self, tree: PyTree) -> PyTree:
        """Return arrays that work with the user's own. Those of another client do not."""
        return jax.device_put(jax.device_get(tree)) if self.client or self.seed_devices else tree

    @cached_property
    def device_indices(self) -> range:
        """The places of this process's devices among all."""
        count = len(self.devices) // get_world_size()
        return range(get_rank() * count, (get_rank() + 1) * count)

    @cached_property
    def device_axis(self) -> tuple[int, ...]:
        return (len(self.device_indices),) if len(self.devices) > 1 else ()

    @cached_property
    def seed_axis(self) -> tuple[int, ...]:
        return (len(self.seeds),) if len(self.seeds) > 1 else ()

    @property
    def axes(self) -> tuple[int, ...]:
        return self.device_axis + self.seed_axis

    @property
    def axis_name(self) -> str | None:
        return _AXIS if self.device_axis else None

    def reduce(self, tree: PyTree, collective: Callable[..., PyTree] = jax.lax.pmean) -> PyTree:
        if not self.device_axis:
            return tree
        # One exchange rather than one for each array: between processes, each costs a round trip.
        vector, unravel = ravel_pytree(tree)
        return unravel(collective(vector, _AXIS))

    def over_seeds(self, function: Callable[..., Any], in_axes: Any, out_axes: Any) -> Callable[..., Any]:
        """An axis of None marks what all seeds share. Loop bounds must be shared, or XLA copies the buffer."""
        return jax.vmap(function, in_axes, out_axes) if self.seed_axis else function

    def compile(self, function: Callable[..., Any], donate: bool = False) -> Any:
        """Compile for the run's devices. With `donate`, the program reuses the memory of its first argument."""
        donated = (0,) if donate else ()
        if not self.device_axis:
            kernels = "any" if self.seed_axis else self.kernels
            return backend.current().jit(function, self.deterministic, kernels, donate_argnums=donated)
        program = jax.pmap(function, _AXIS, devices=self.devices, donate_argnums=donated)
        options = backend.current().compiler_options(self.deterministic)
        return _CompiledWith(program, options, _split_over(self.devices)) if options else program

    def result_shape(self, function: Callable[..., Any], *args: Any) -> PyTree:
        """Do as `jax.eval_shape` does, for a function of one seed and device that may call `reduce`."""
        axis_env = [(_AXIS, len(self.devices))] if self.device_axis else None
        return jax.make_jaxpr(function, axis_env=axis_env, return_shape=True)(*args)[1]

    def put(self, tree: PyTree) -> PyTree:
        """Host arrays that already have the layout's axes, onto the devices."""
        local = [self.devices[index] for index in self.device_indices]
        return jax.device_put(tree, _split_over(local) if self.device_axis else self.client and self.devices[0])

    def replicate(self, tree: PyTree) -> PyTree:
        """The same values on each device."""
        if self.device_axis:
            tree = jax.tree.map(lambda x: np.broadcast_to(x, self.device_axis + np.shape(x)), tree)
        return self.put(tree)

    def stage(self, shapes: Sequence[jax.ShapeDtypeStruct]) -> Staging:
        return backend.current().stage(shapes, self.axes, self.devices)

    @cached_property
    def constant(self) -> Callable[[int], jax.Array]:
        """An integer that all devices and seeds share. Cached, since a transfer costs more than a call."""
        return lru_cache(maxsize=1024)(lambda value: self.replicate(np.uint32(value)))

    def first_replica(self, tree: PyTree) -> PyTree:
        """What all devices agree on, without the axis of devices, on the host."""
        if self.device_axis:
            return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)
        return jax.tree.map(np.array, tree)

    def per_seed(self, tree: PyTree) -> list[PyTree]:
        return [jax.tree.map(lambda x, i=i: x[i], tree) for i in range(len(self.seeds))] if self.seed_axis else [tree]

    def gather(self, array: jax.Array) -> np.ndarray:
        """Bring an array to the host as `[device, seed, ...]`, with the devices of every process."""
        local = np.array(array).reshape(-1, len(self.seeds), *array.shape[len(self.axes) :])
        return multihost_utils.process_allgather(local, tiled=True) if is_distributed() else local

    def scatter(self, array: np.ndarray) -> jax.Array:
        """The inverse of `gather`."""
        return self.put(array[list(self.device_indices)].reshape(self.axes + array.shape[2:]))

    def share(self, array: Any, index: int) -> Any:
        """The part of an array that is on this process's device of that index, with its axis of devices."""
        if not self.device_axis:
            return array
        device = self.devices[self.device_indices[index]]
        return next(shard.data for shard in array.addressable_shards if shard.device == device)


class _CompiledWith:
    """`pmap` takes compiler options only ahead of time. Each program is called with one set of shapes."""

    def __init__(self, program: Any, options: dict[str, Any], sharding: NamedSharding) -> None:
        self._program, self._options, self._compiled = program, options, None
        self._spread: Any = sharding.mesh, sharding.spec

    def __call__(self, *arguments: Any) -> Any:
        compiled = self._compiled = self._compiled or self._program.lower(*arguments).compile(self._options)
        if not is_distributed():
            return compiled(*arguments)
        # Unlike `pmap` itself, it takes and gives the arrays of all processes.
        results = compiled(*multihost_utils.host_local_array_to_global_array(arguments, *self._spread))
        return multihost_utils.global_array_to_host_local_array(results, *self._spread)


def _split_over(devices: Any) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (_AXIS,)), PartitionSpec(_AXIS))
