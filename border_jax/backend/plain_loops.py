"""Operations in the forms that are fast inside one kernel, where each becomes a plain loop for LLVM to vectorise.

They replace JAX's own after differentiation, so they need no rule but how they are lowered. Most are calls of their
own, which keeps XLA from fusing them into a loop that LLVM could not vectorise.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import mlir

from border_jax.core.types import Array

# XLA tiles a product if no side is longer than the first, and one side of its result is no longer than the second.
_LONGEST_SIDE, _SHORT_SIDE = 128, 32
_ROWS_AT_A_TIME = 22  # Its tiles have 11 rows, and rows that are left over are slower.
_FEW_COLUMNS = 4  # So few would leave most of a vector register empty.
_MOST_MULTIPLICATIONS = 4 * 128**3  # For a larger product, a library's kernel is worth its call.
_SHORTEST_SUM, _SMALLEST_COPY, _SMALLEST_KEPT = 16, 256, 2048
_MANY_READS = 3
_ELEMENTWISE = ("add", "add_any", "sub", "mul", "max", "min", "logistic", "select_n")


_SCATTERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter": lambda old, new: new,
    "scatter-add": lax.add,
    "scatter-max": lax.max,
}


def is_simple_scatter(equation: JaxprEqn) -> bool:
    """Return whether it writes whole rows or single numbers, at indices of an array's leading axes."""
    if equation.primitive.name not in _SCATTERS:
        return False
    avals: list[Any] = [variable.aval for variable in equation.invars]
    (array, indices, values), axes = avals, equation.params["dimension_numbers"]
    leading = tuple(range(indices.shape[-1]))
    return (
        axes.inserted_window_dims == axes.scatter_dims_to_operand_dims == leading
        and axes.update_window_dims == tuple(range(indices.ndim - 1, values.ndim))
        and values.shape[indices.ndim - 1 :] == array.shape[len(leading) :]
        and not axes.operand_batching_dims
        and not jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended)
        and array.size * indices.size > 0
    )


def is_fast(equation: JaxprEqn) -> bool:
    """Return whether an operation is about as fast inside one kernel as outside. Only a product may not be."""
    if equation.primitive.name != "dot_general":
        return True
    left, result = _types(equation)
    (inner, _), _ = equation.params["dimension_numbers"]
    n_multiplications = result.size * math.prod(left.shape[axis] for axis in inner)
    return _replacement(equation) is _PRODUCT and n_multiplications <= _MOST_MULTIPLICATIONS


def swapped(equation: JaxprEqn, n_reads: Mapping[Any, int]) -> JaxprEqn:
    """Return that operation in its fastest form. `n_reads` says how many operations read each variable."""
    if primitive := _replacement(equation):
        return equation.replace(primitive=primitive)
    if is_simple_scatter(equation):
        clips = equation.params["mode"] == lax.GatherScatterMode.CLIP
        return equation.replace(primitive=_SCATTER, params={"kind": equation.primitive.name, "clips": clips})
    if equation.primitive.name == "optimization_barrier" and len(equation.outvars) == 1:
        return equation.replace(primitive=_BARRIER)  # XLA would drop it before it fuses.
    if equation.primitive.name in _ELEMENTWISE:
        (result,) = equation.outvars
        if n_reads[result] >= _MANY_READS and _types(equation)[1].size >= _SMALLEST_KEPT:
            params = {"operation": equation.primitive, "settings": tuple(equation.params.items())}
            return equation.replace(primitive=_KEPT, params=params)
    return equation


def _replacement(equation: JaxprEqn) -> Primitive | None:
    name, params = equation.primitive.name, equation.params
    if name not in ("dot_general", "reduce_sum", "transpose", "concatenate"):
        return None
    first, result = _types(equation)
    arrays: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    if not all(array.dtype == np.float32 and array.size for array in arrays):
        return None
    if name == "dot_general":
        _, (batch_axes, _) = params["dimension_numbers"]
        return None if batch_axes else _PRODUCT
    if name == "reduce_sum":
        axes = sorted(params["axes"])
        is_at_an_end = axes in (list(range(len(axes))), list(range(first.ndim - len(axes), first.ndim)))
        return _SUM if is_at_an_end and first.size >= _SHORTEST_SUM * result.size else None
    if result.size < _SMALLEST_COPY or (name == "transpose" and result.size == max(result.shape)):
        return None
    return _TRANSPOSE if name == "transpose" else _CONCATENATE


def _types(equation: JaxprEqn) -> tuple[Any, Any]:
    return equation.invars[0].aval, equation.outvars[0].aval


def _on_its_own(function: Callable[..., Array], *arrays: Array, **params: Any) -> Array:
    return set_xla_metadata(jax.jit(partial(function, **params))(*arrays), inlineable="false")


def _product(left: Array, right: Array, dimension_numbers: Any, **_: Any) -> Array:
    (left_inner, right_inner), _batch_axes = dimension_numbers
    rows = [axis for axis in range(left.ndim) if axis not in left_inner]
    columns = [axis for axis in range(right.ndim) if axis not in right_inner]
    shape = [left.shape[axis] for axis in rows] + [right.shape[axis] for axis in columns]
    inner = math.prod(left.shape[axis] for axis in left_inner)
    left = _in_order(left, [*rows, *left_inner]).reshape(-1, inner)
    right = _in_order(right, [*right_inner, *columns]).reshape(inner, -1)
    return _matrix_product(left, right).reshape(shape)


def _in_order(x: Array, axes: list[int]) -> Array:
    return x if axes == sorted(axes) else _on_its_own(_transpose, x, permutation=axes)


def _matrix_product(left: Array, right: Array) -> Array:
    """Cut it into products that XLA tiles. Any other it would compute one number at a time."""
    (n_rows, inner), n_columns = left.shape, right.shape[1]
    if n_rows == 1 or n_columns == 1:
        return left @ right
    if inner > _LONGEST_SIDE:
        first, *others = (_matrix_product(left[:, part], right[part]) for part in _parts(inner, _LONGEST_SIDE))
        return sum(others, first)
    if not _FEW_COLUMNS < n_columns <= _LONGEST_SIDE:
        parts = _parts(n_columns, 1 if n_columns <= _FEW_COLUMNS else _LONGEST_SIDE)
        return jnp.concatenate([_matrix_product(left, right[:, part]) for part in parts], axis=1)
    if min(n_rows, n_columns) > _SHORT_SIDE or n_rows > _LONGEST_SIDE:
        return jnp.concatenate([left[part] @ right for part in _parts(n_rows, _ROWS_AT_A_TIME)])
    return left @ right


def _parts(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


def _sum(x: Array, axes: Sequence[int], **_: Any) -> Array:
    """A product with ones is vectorised, and a sum is not, since that would change the order of its terms."""
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    ones = lax.optimization_barrier(jnp.ones(x.size // math.prod(shape), x.dtype))
    return (x.reshape(-1, len(ones)) @ ones if x.ndim - 1 in axes else ones @ x.reshape(len(ones), -1)).reshape(shape)


def _transpose(x: Array, permutation: Sequence[int]) -> Array:
    return lax.transpose(x, permutation)


def _concatenate(*parts: Array, dimension: int) -> Array:
    return lax.concatenate(parts, dimension)


def _scatter(array: Array, indices: Array, values: Array, kind: str, clips: bool) -> Array:
    """XLA has no scatter inside one kernel, so a loop does the writes. One that is out of bounds changes nothing."""
    n_axes = indices.shape[-1]
    size = (1,) * n_axes + array.shape[n_axes:]
    indices, values = indices.reshape(-1, n_axes), values.reshape(-1, *size)
    is_inside = ((indices >= 0) & (indices < np.array(array.shape[:n_axes]))).all(-1) | clips

    def write(array: Array, one: tuple[Array, Array, Array]) -> tuple[Array, None]:
        index, value, is_inside = one
        start = [*index, *np.zeros(array.ndim - n_axes, indices.dtype)]
        old = lax.dynamic_slice(array, start, size, allow_negative_indices=False)
        new = jnp.where(is_inside, _SCATTERS[kind](old, value), old)
        return lax.dynamic_update_slice(array, new, start, allow_negative_indices=False), None

    return lax.scan(write, array, (indices, values, is_inside))[0]


def _kept(*arrays: Array, operation: Primitive, settings: Any) -> Array:
    """Otherwise XLA computes the result again inside each loop that reads it."""
    return _on_its_own(lax.optimization_barrier, operation.bind(*arrays, **dict(settings)))


def _lowered_as(name: str, function: Callable[..., Array]) -> Primitive:
    primitive = Primitive(name)
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    return primitive


_PRODUCT = _lowered_as("tiled_product", partial(_on_its_own, _product))
_SUM = _lowered_as("sum_as_product", partial(_on_its_own, _sum))
_TRANSPOSE = _lowered_as("unfused_transpose", partial(_on_its_own, _transpose))
_CONCATENATE = _lowered_as("unfused_concatenate", partial(_on_its_own, _concatenate))
# Otherwise XLA would repeat a single write inside a reader, and copy the array for it.
_SCATTER = _lowered_as("scatter_as_loop", partial(_on_its_own, _scatter))
_BARRIER = _lowered_as("lasting_barrier", partial(_on_its_own, lax.optimization_barrier))
_KEPT = _lowered_as("kept", _kept)
