"""From a JAX function of one sample to an ONNX graph of a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from border_jax.errors import ConfigError
from border_jax.policies.export.onnx.graph import Graph
from border_jax.policies.export.onnx.primitives import RULES, Unsupported

_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat", "remat2")


def convert(
    graph: Graph, function: Callable[..., Any], values: Sequence[Any], shapes: Sequence[jax.ShapeDtypeStruct]
) -> list[Any]:
    """Add a function to the graph, and return its results on those values.

    Under `vmap` it may take `len` of its batch, and rows stay apart.
    """
    types = [jax.dtypes.canonicalize_dtype(one.dtype) for one in shapes]
    batches = [jax.ShapeDtypeStruct((graph.batch, *one.shape), own) for one, own in zip(shapes, types, strict=True)]
    traced = jax.make_jaxpr(jax.vmap(function))(*batches)
    # Or a number beyond int32 could wrap round to a valid one.
    fitting = (
        graph.op("Clip", value, np.int64(-(2**31)), np.int64(2**31 - 1)) if one.dtype == np.int64 else value
        for value, one in zip(values, shapes, strict=True)
    )
    return _emit(graph, traced, list(map(graph.cast, fitting, types)))


def _emit(graph: Graph, closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr, constants = (closed.jaxpr, closed.consts) if isinstance(closed, ClosedJaxpr) else (closed, ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Any:
        dtype = variable.aval.dtype
        return values[variable] if not isinstance(variable, Literal) else np.asarray(variable.val, dtype)

    for equation in _needed(jaxpr):
        results = _emit_one(graph, equation, list(map(read, equation.invars)))
        values |= zip(equation.outvars, results if isinstance(results, list | tuple) else [results], strict=True)
    return list(map(read, jaxpr.outvars))


def _needed(jaxpr: Any) -> list[Any]:
    wanted, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if wanted & set(map(id, equation.outvars)):
            wanted |= set(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def _emit_one(graph: Graph, equation: Any, inputs: list[Any]) -> Any:
    name, parameters = equation.primitive.name, equation.params
    if name in _CALLS:
        return _emit(graph, parameters.get("jaxpr") or parameters["call_jaxpr"], inputs)
    fixed = all(isinstance(size, int) for variable in equation.outvars for size in variable.aval.shape)
    if fixed and not any(isinstance(value, str) for value in inputs):
        return equation.primitive.bind(*inputs, **parameters)  # It follows from the weights alone.
    try:
        if name not in RULES:
            raise Unsupported
        return RULES[name](graph, equation, *inputs, **parameters)
    except Unsupported as use:
        problem = f"the policy uses JAX's operation {name}{f' {use}'.rstrip()}, which cannot be exported to ONNX"
        raise ConfigError(problem) from None
