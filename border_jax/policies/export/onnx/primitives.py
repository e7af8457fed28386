"""What each of JAX's primitives is in ONNX. A rule is `(graph, equation, *inputs, **its parameters) -> outputs`."""

import string
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from border_jax.policies.export.onnx.graph import Graph

Rule = Callable[..., Any]
_END = 2**62


class Unsupported(Exception):
    """This use of a primitive has no counterpart."""


def _shape(equation: Any, index: int = 0) -> tuple[Any, ...]:
    return equation.invars[index].aval.shape


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _number(equation: Any, value: float) -> np.ndarray:
    return np.array(value, _result(equation).dtype)


def _plain(kind: str, **attributes: Any) -> Rule:
    return lambda g, e, *inputs, **_: g.op(kind, *inputs, **attributes)


def _logical(kind: str) -> Rule:
    return lambda g, e, *inputs: g.op(kind if _result(e).dtype == bool else f"Bitwise{kind}", *inputs)


def _reduction(kind: str) -> Rule:
    def rule(g: Graph, e: Any, x: Any, axes: Any, **_: Any) -> str:
        dtype = np.int32 if _result(e).dtype.itemsize < 4 else None  # Narrow types have no kernels.
        result = g.op(kind, g.cast(x, dtype) if dtype else x, list(axes), keepdims=0, noop_with_empty_axes=1)
        return g.cast(result, _result(e).dtype) if dtype else result

    return rule


def _extreme(kind: str) -> Rule:
    return lambda g, e, x, axes, index_dtype: g.cast(
        g.op(kind, g.cast(x, np.float64), axis=axes[0], keepdims=0), index_dtype
    )


def _select(g: Graph, e: Any, which: Any, *cases: Any) -> str:
    dtype, which = _result(e).dtype, g.cast(which, np.int32)
    first, *others = (g.cast(case, np.int32) if dtype.itemsize < 4 else case for case in cases)
    for index, case in enumerate(others, 1):
        first = g.op("Where", g.op("Equal", which, np.int32(index)), case, first)
    return g.cast(first, dtype)


def _broadcast(g: Graph, e: Any, x: Any, shape: Any, broadcast_dimensions: Any, **_: Any) -> str:
    sizes = dict(zip(broadcast_dimensions, _shape(e), strict=True))
    return g.op("Expand", g.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))]), g.shape(shape))


def _reshape(g: Graph, e: Any, x: Any, **parameters: Any) -> str:
    order = parameters.get("dimensions") if e.primitive.name == "reshape" else None
    return g.reshape(g.transpose(x, order or ()), _result(e).shape)


def _iota(g: Graph, e: Any, dtype: Any, shape: Any, dimension: int, **_: Any) -> str:
    line = g.op("Range", np.int64(0), g.reshape(g.shape([shape[dimension]]), []), np.int64(1))
    line = g.reshape(g.cast(line, dtype), [size if axis == dimension else 1 for axis, size in enumerate(shape)])
    return g.op("Expand", line, g.shape(shape))


def _slice(g: Graph, e: Any, x: Any, start_indices: Any, limit_indices: Any, strides: Any) -> str:
    axes = range(len(start_indices))
    return g.op(
        "Slice", x, g.shape(start_indices), g.shape(limit_indices), list(axes), list(strides or [1] * len(axes))
    )


def _dynamic_slice(g: Graph, e: Any, x: Any, *starts: Any, slice_sizes: Any) -> str:
    first = g.op("Concat", *(g.reshape(g.cast(start, np.int64), [1]) for start in starts), axis=0)
    sizes = g.shape(slice_sizes)
    first = g.op("Min", g.op("Max", first, [0]), g.op("Sub", g.shape(_shape(e)), sizes))
    return g.op("Slice", x, first, g.op("Add", first, sizes))


def _split(g: Graph, e: Any, x: Any, axis: int, sizes: Any = None) -> list[str]:
    """This also serves `unstack`, which has no sizes."""
    ends = list(accumulate(sizes or [1] * len(e.outvars)))
    parts = [g.op("Slice", x, [start], [end], [axis]) for start, end in zip([0, *ends], ends, strict=False)]
    return [g.reshape(part, variable.aval.shape) for part, variable in zip(parts, e.outvars, strict=True)]


def _pad(g: Graph, e: Any, x: Any, value: Any, padding_config: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise Unsupported("with padding between the entries")
    return g.op("Pad", x, [*before, *after], value)


def _dot(g: Graph, e: Any, left: Any, right: Any, dimension_numbers: Any, **_: Any) -> str:
    (summed, others_summed), (batched, others_batched) = dimension_numbers
    left, right = (
        g.cast(x, _result(e).dtype) if v.aval.dtype != _result(e).dtype else x
        for x, v in zip((left, right), e.invars, strict=True)
    )
    rank, other_rank = len(_shape(e)), len(_shape(e, 1))
    if not batched and other_rank == 2 and (tuple(summed), tuple(others_summed)) == ((rank - 1,), (0,)):
        return g.op("MatMul", left, right)
    own, others = list(string.ascii_lowercase[:rank]), list(string.ascii_lowercase[rank : rank + other_rank])
    for axis, other in zip((*summed, *batched), (*others_summed, *others_batched), strict=True):
        others[other] = own[axis]
    kept = [own[axis] for axis in batched] + [
        letter for letter in own + others if (letter in own) != (letter in others)
    ]
    return g.op("Einsum", left, right, equation=f"{''.join(own)},{''.join(others)}->{''.join(kept)}")


def _convolve(g: Graph, e: Any, images: Any, kernel: Any, dimension_numbers: Any, padding: Any, **p: Any) -> str:
    """ONNX has the channels first."""
    if set(p["lhs_dilation"]) != {1} or p["batch_group_count"] != 1:
        raise Unsupported("that is transposed")
    result = g.op(
        "Conv",
        g.transpose(images, dimension_numbers.lhs_spec),
        g.transpose(kernel, dimension_numbers.rhs_spec),
        strides=p["window_strides"],
        dilations=p["rhs_dilation"],
        group=p["feature_group_count"],
        pads=[int(side) for sides in zip(*padding, strict=True) for side in sides],
    )
    return g.transpose(result, np.argsort(dimension_numbers.out_spec))


def _pooling(kind: str, nothing: float) -> Rule:
    """Pool by one slice for each place in the window, along one axis after another."""

    def rule(g: Graph, e: Any, x: Any, window_dimensions: Any, window_strides: Any, padding: Any, **p: Any) -> Any:
        if set(p["base_dilation"]) != {1}:
            raise Unsupported("with a dilated input")
        x = g.op("Pad", x, [side for sides in zip(*padding, strict=True) for side in sides], _number(e, nothing))
        for axis, (size, stride, gap) in enumerate(
            zip(window_dimensions, window_strides, p["window_dilation"], strict=True)
        ):
            if size > 1 or stride > 1:
                span = (_result(e).shape[axis] - 1) * stride + 1
                places = (g.op("Slice", x, [i * gap], [i * gap + span], [axis], [stride]) for i in range(size))
                x = g.op(kind, *places)
        return x

    return rule


def _gather(g: Graph, e: Any, x: Any, indices: Any, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> str:
    """Gather single entries along the indexed axes, and the whole of the other axes."""
    n, shape, index_shape = dimension_numbers, _shape(e), _shape(e, 1)
    indexed, batched = list(n.start_index_map), list(n.operand_batching_dims)
    if any(slice_sizes[axis] != 1 and slice_sizes[axis] != shape[axis] for axis in indexed):
        raise Unsupported("of windows at computed places")
    whole = [
        axis for axis in range(len(shape)) if axis not in batched and (axis not in indexed or slice_sizes[axis] != 1)
    ]
    x = g.op("Slice", x, [0] * len(whole), g.shape([slice_sizes[axis] for axis in whole]), whole) if whole else x
    picked = [place for place, axis in enumerate(indexed) if axis not in whole]
    indexed = [indexed[place] for place in picked]
    index_order = [*n.start_indices_batching_dims]
    index_order += [axis for axis in range(len(index_shape) - 1) if axis not in index_order]
    indices = g.op(
        "Gather", g.transpose(g.cast(indices, np.int64), [*index_order, len(index_shape) - 1]), picked, axis=-1
    )
    indices = g.op("Min", g.op("Max", indices, [0]), g.shape([shape[axis] - 1 for axis in indexed]))
    found = g.op("GatherND", g.transpose(x, batched + indexed + whole), indices, batch_dims=len(batched))

    # Where each of its axes belongs in the result. Those that are left have one entry.
    sliced = [axis for axis in range(len(shape)) if axis not in (*n.collapsed_slice_dims, *batched)]
    of_indices = [axis for axis in range(len(_result(e).shape)) if axis not in n.offset_dims]
    places = [of_indices[axis] for axis in index_order]
    places += [n.offset_dims[sliced.index(axis)] if axis in sliced else -1 for axis in whole]
    return g.reshape(g.transpose(found, np.argsort(places, stable=True)), _result(e).shape)


def _cumsum(g: Graph, e: Any, x: Any, axis: int, reverse: bool) -> str:
    return g.op("CumSum", x, np.int64(axis), reverse=int(reverse))


def _integer_power(g: Graph, e: Any, x: Any, y: int) -> str:
    product = reduce(
        lambda so_far, _: g.op("Mul", so_far, x), range(abs(y)), g.op("Expand", _number(e, 1), g.op("Shape", x))
    )
    return g.op("Reciprocal", product) if y < 0 else product


def _round(g: Graph, e: Any, x: Any, rounding_method: Any) -> str:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return g.op("Round", x)
    return g.op("Mul", g.op("Sign", x), g.op("Floor", g.op("Add", g.op("Abs", x), _number(e, 0.5))))


_SAME_NAME = ["Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sign", "Exp", "Log", "Sqrt", "Pow", "Max", "Min", "Erf"]
_SAME_NAME += ["Floor", "Ceil", "Sin", "Cos", "Tan", "Tanh", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh"]
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}

RULES: dict[str, Rule] = {
    **{kind.lower(): _plain(kind) for kind in _SAME_NAME},
    **{name: _plain(kind) for name, kind in _COMPARISONS.items()},
    **{kind.lower(): _logical(kind) for kind in ("And", "Or", "Xor", "Not")},
    **{f"reduce_{kind.lower()}": _reduction(f"Reduce{kind}") for kind in ("Sum", "Max", "Min", "Prod")},
    **dict.fromkeys(("stop_gradient", "copy", "name", "device_put"), lambda g, e, x, **_: x),
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    **dict.fromkeys(("split", "unstack"), _split),
    "optimization_barrier": lambda g, e, *inputs: list(inputs),
    "logistic": _plain("Sigmoid"),
    "rem": _plain("Mod", fmod=1),
    "ne": lambda g, e, *inputs: g.op("Not", g.op("Equal", *inputs)),
    "is_finite": lambda g, e, x: g.op("Not", g.op("Or", g.op("IsNaN", x), g.op("IsInf", x))),
    "square": lambda g, e, x: g.op("Mul", x, x),
    "rsqrt": lambda g, e, x, **_: g.op("Reciprocal", g.op("Sqrt", x)),
    "expm1": lambda g, e, x, **_: g.op("Sub", g.op("Exp", x), _number(e, 1)),
    "log1p": lambda g, e, x, **_: g.op("Log", g.op("Add", x, _number(e, 1))),
    "erfc": lambda g, e, x: g.op("Sub", _number(e, 1), g.op("Erf", x)),
    "clamp": lambda g, e, low, x, high: g.op("Min", g.op("Max", x, low), high),
    "convert_element_type": lambda g, e, x, **_: g.cast(x, _result(e).dtype),
    "transpose": lambda g, e, x, permutation: g.transpose(x, permutation),
    "concatenate": lambda g, e, *inputs, dimension: g.op("Concat", *inputs, axis=dimension),
    "stack": lambda g, e, *inputs, axis: g.op("Concat", *(g.op("Unsqueeze", x, [axis]) for x in inputs), axis=axis),
    "tile": lambda g, e, x, reps: g.op("Tile", x, g.shape(reps)),
    "rev": lambda g, e, x, dimensions: g.op(
        "Slice", x, *([n] * len(dimensions) for n in (-1, -_END)), list(dimensions), [-1] * len(dimensions)
    ),
    "reduce_or": _reduction("ReduceMax"),
    "reduce_and": _reduction("ReduceMin"),
    "reduce_window_max": _pooling("Max", -np.inf),
    "reduce_window_min": _pooling("Min", np.inf),
    "reduce_window_sum": _pooling("Sum", 0),
    "argmax": _extreme("ArgMax"),
    "argmin": _extreme("ArgMin"),
    "broadcast_in_dim": _broadcast,
    "conv_general_dilated": _convolve,
    "cumsum": _cumsum,
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": _integer_power,
    "iota": _iota,
    "pad": _pad,
    "round": _round,
    "select_n": _select,
    "slice": _slice,
}
