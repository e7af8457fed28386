"""A small program as one CPU kernel.

XLA runs a program as hundreds of kernels, and shares them among threads. For a small network that bookkeeping takes as
long as the arithmetic. XLA can also compile a call as one function, if nothing in it needs the runtime, and it does so
by itself for tiny loops. `jax.jit` has no switch for that, so our call gets the attribute that XLA gives those loops.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxprs_in_params

from border_jax.backend import plain_loops
from border_jax.backend.kernel_pieces import in_kernels

# These need nothing from the runtime. A sort, a convolution and a callback do.
SELF_CONTAINED = frozenset(
    {
        *("jit", "cond", "while", "scan", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "shard_map"),
        *("optimization_barrier", "stop_gradient", "copy", "convert_element_type", "bitcast_convert_type", "iota"),
        *("add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "floor", "ceil", "round", "clamp"),
        *("max", "min", "pow", "integer_pow", "square", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "logistic"),
        *("sin", "cos", "tan", "atan2", "sinh", "cosh", "tanh", "asinh", "atanh", "erf", "erf_inv", "is_finite"),
        *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "select_n", "one_minus_square"),
        *("shift_left", "shift_right_logical", "shift_right_arithmetic"),
        *("reshape", "squeeze", "broadcast_in_dim", "transpose", "rev", "pad", "tile", "concatenate", "stack"),
        *("slice", "split", "unstack", "gather", "dynamic_slice", "dynamic_update_slice"),
        *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "argmax", "argmin"),
        *("cumsum", "dot_general", "reshard"),
        *("random_seed", "random_wrap", "random_unwrap", "random_split", "random_fold_in", "random_bits"),
    }
)


class OneKernel:
    """Does as `jax.jit` does. The first call shows whether the function can be one kernel."""

    def __init__(self, function: Callable[..., Any], compiler_options: dict[str, Any], **options: Any) -> None:
        # Either program reuses this trace. The inner `jit` makes it a single operation, which is never traced again.
        self._call = jax.jit(wraps(function)(lambda *arguments: jax.jit(function)(*arguments)))
        self._usual = jax.jit(self._call, compiler_options=compiler_options, **options)
        one_call = wraps(function)(lambda *arguments: self._as_one_call(arguments))
        self._fused = jax.jit(one_call, compiler_options=compiler_options | _options_for_one_kernel(), **options)
        self._chosen: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._chosen or self._choose(arguments))(*arguments)

    def trace(self, *arguments: Any) -> Any:
        return self._choose(arguments).trace(*arguments)

    def lower(self, *arguments: Any) -> Any:
        return self.trace(*arguments).lower()

    def _choose(self, arguments: tuple[Any, ...]) -> Any:
        self._chosen = self._usual
        if fits(self._call.trace(*arguments).jaxpr.jaxpr):
            # XLA may still turn a user's operations into one that needs the runtime, and that must cost only speed.
            with suppress(jax.errors.JaxRuntimeError):
                self._fused.lower(*arguments).compile()
                self._chosen = self._fused
        return self._chosen

    def _as_one_call(self, arguments: tuple[Any, ...]) -> Any:
        traced = self._call.trace(*arguments)
        results = in_kernels(_Rewriter()(traced.jaxpr), jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(traced.out_info), results)


def _options_for_one_kernel() -> dict[str, Any]:
    options: dict[str, Any] = {
        "xla_cpu_experimental_ynn_fusion_type": "",  # That library's products and sums need the runtime.
        "xla_cpu_multi_thread_eigen": False,  # Only then does XLA write the code of a product itself.
        # The first would share a kernel among threads, and the second would join the pieces of a long loop again.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting",
    }
    if not jax.config.read("jax_disable_most_optimizations"):
        options["xla_backend_optimization_level"] = 2  # At 3, LLVM unrolls short loops instead of vectorising them.
    return options


def fits(jaxpr: Jaxpr) -> bool:
    """Return whether XLA can compile that program as one kernel, with no product that would be slow there."""
    return all(
        plain_loops.is_fast(equation)
        if equation.primitive.name in SELF_CONTAINED
        else plain_loops.is_simple_scatter(equation)
        for equation in equations(jaxpr)
    )


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Yield the operations of a program, and those of its calls, loops and branches."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


class _Rewriter:
    """Swaps in the operations of `plain_loops`. What several calls share stays shared, so JAX lowers it once."""

    def __init__(self) -> None:
        self._done: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        """`value` is a program, or any parameter of an operation."""
        if type(value) is tuple:
            return tuple(map(self, value))
        if not isinstance(value, Jaxpr | ClosedJaxpr):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = self._program(value)
        return self._done[id(value)]

    def _program(self, jaxpr: Any) -> Any:
        if not isinstance(jaxpr, Jaxpr):
            return jaxpr.replace(jaxpr=self(jaxpr.jaxpr))
        n_reads = Counter(read for equation in jaxpr.eqns for read in equation.invars if isinstance(read, Var))
        swapped = []
        for equation in jaxpr.eqns:
            params = {name: self(value) for name, value in equation.params.items()}
            swapped.append(plain_loops.swapped(equation.replace(params=params), n_reads))
        return jaxpr.replace(eqns=swapped)
