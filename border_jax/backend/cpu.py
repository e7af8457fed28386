"""A CPU, where a branch is free, a call is dear, and some of XLA's kernels are slow."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from border_jax.backend import cpu_conv, cpu_dense
from border_jax.backend.base import Backend, Chunks, Kernels, Staging, T, Work
from border_jax.backend.one_kernel import OneKernel
from border_jax.core.conditional import Enabled
from border_jax.core.packing import aligned_zeros
from border_jax.core.types import Array, Key, Position, PyTree

# The layers' own gradients rule out forward mode, so they are used in a gradient step alone.
_in_gradient_step = ContextVar("in_gradient_step", default=False)


class Cpu(Backend):
    name = "cpu"
    steps_between_checks = 1

    def compiler_options(self, deterministic: bool, kernels: Kernels | None = None) -> dict[str, Any]:
        options = super().compiler_options(deterministic)
        if kernels:  # By itself XLA keeps to vectors of 256 bits. A CPU that has no wider ones ignores this.
            options |= {"xla_cpu_prefer_vector_width": 512}
        if kernels == "small":  # Handing half of such a loop to another thread takes longer than all of it.
            return options | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
        return options | (cpu_conv.compiler_options() if kernels == "convolutions" else {})

    def jit(
        self, function: Callable[..., Any], deterministic: bool = True, kernels: Kernels | None = None, **options: Any
    ) -> Any:
        if kernels == "small":
            return OneKernel(function, self.compiler_options(deterministic, kernels), **options)
        return super().jit(function, deterministic, kernels, **options)

    def once(self, x: Array) -> Array:
        return lax.optimization_barrier(x)  # Otherwise XLA computes it again inside each of them.

    def dense(self, x: Array, kernel: Array) -> Array:
        return (cpu_dense.with_fast_gradients if _in_gradient_step.get() else cpu_dense.product)(x, kernel)

    def convolve(self, images: Array, kernel: Array, stride: int) -> Array:
        return (cpu_conv.with_fast_gradients if _in_gradient_step.get() else super().convolve)(images, kernel, stride)

    def value_and_grad(self, loss_fn: Callable[[PyTree], tuple[Array, Any]], params: PyTree) -> tuple[Any, PyTree]:
        before = _in_gradient_step.set(True)
        try:
            value, gradient = super().value_and_grad(loss_fn, params)
        finally:
            _in_gradient_step.reset(before)
        # With all gradients done first, XLA updates the weights in place instead of copying them.
        return value, lax.optimization_barrier(gradient)

    def ensemble(self, apply: Callable[[PyTree, Key | None], T], members: Sequence[PyTree], keys: Any) -> T:
        results = map(apply, members, [None] * len(members) if keys is None else keys)
        return jax.tree.map(lambda *parts: jnp.stack(parts), *results)

    def when(self, condition: Array, change: Callable[[T], T], value: T) -> T:
        return lax.cond(condition, change, lambda same: same, value)

    def loop(self, goes_on: Callable[[T], Array], step: Callable[[T, Enabled], T], carry: T, most: int) -> T:
        # A loop, never a `cond`: XLA would copy the buffer around a branch.
        return lax.while_loop(goes_on, lambda carry: step(carry, True), carry)

    def steps_per_call(self, wanted: int) -> int:
        return wanted

    def chunks(self, work: Work) -> Chunks:
        return _OneCall(work)

    def sort_writes(self, index: Array, values: Array) -> tuple[Array, Array]:
        return index, values

    def scatter(self, table: Array, index: Array, values: Array, repeats_agree: bool) -> Array:
        cell = divmod(index, table.shape[1])
        return table.at[cell].set(values) if repeats_agree else table.at[cell].set(0.0).at[cell].max(values)

    def stage(self, shapes: Sequence[jax.ShapeDtypeStruct], axes: tuple[int, ...], devices: Sequence[Any]) -> Staging:
        """One device reads the arrays in place, which spares a tenth of a small step."""
        arrays = tuple(aligned_zeros(axes + shape.shape, shape.dtype) for shape in shapes)
        views = jax.device_put(arrays, *devices, may_alias=True) if len(devices) == 1 else ()
        in_place = [view.unsafe_buffer_pointer() for view in views] == [array.ctypes.data for array in arrays]
        return Staging(arrays, views if in_place else arrays, tuple)

    def fetch(self, array: Array, axis: int, start: int, size: int) -> np.ndarray:
        # A view that outlived this call would keep the next program from reusing the array's memory.
        rows = (*[slice(None)] * axis, slice(start, start + size))
        # An array has several shards only if each seed has its own thread.
        return np.concatenate([np.asarray(shard.data)[rows] for shard in array.addressable_shards])


class _OneCall:
    """The target is an argument, so one program serves chunks of every length."""

    def __init__(self, work: Work) -> None:
        self._work, self.program = work, work.compile(self._chunk)

    def _chunk(self, carry: Any, data: PyTree, target: Array) -> Any:
        work, collect = self._work, self._work.collect

        def learn(carry: Any) -> Any:
            return lax.while_loop(lambda c: work.may_learn(c, target), lambda c: work.learn(c, data, True), carry)

        if collect is None:
            return learn(carry)

        def one_round(carry: Any) -> Any:
            return learn(lax.while_loop(lambda c: work.may_collect(c, target), lambda c: collect(c, data, True), carry))

        return lax.while_loop(lambda c: work.may_collect(c, target) | work.may_learn(c, target), one_round, carry)

    def compile(self, carry: T, data: PyTree) -> T:
        return self.run(carry, data, Position(), Position())

    def run(self, carry: T, data: PyTree, start: Position, target: Position) -> T:
        return self.program(carry, data, self._work.put(np.array(target, np.uint32)))

    def cheap_end(self, opt_steps: int) -> int:
        return opt_steps
