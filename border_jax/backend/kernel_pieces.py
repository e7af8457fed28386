"""Cuts a long program into a few kernels.

LLVM compiles a kernel on one core, in a time that grows faster than its length. Several short ones compile side by
side, and cost a few microseconds more to run. The runtime gets only the loops and branches that are too long for one.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, Var, jaxpr_as_fun, jaxprs_in_params
from jax.interpreters import mlir
from jax.interpreters.partial_eval import dce_jaxpr

# Both count operations. A program up to the first length compiles in a few seconds as it is.
_LONGEST_WHOLE, _LONGEST_PIECE = 2200, 700
_CAN_BE_CUT = ("jit", "while", "scan", "cond")


def in_kernels(program: ClosedJaxpr, arrays: Sequence[Any]) -> Any:
    """Call a program that is a single `jit`, as one kernel or as several."""
    if sum(map(_length, program.jaxpr.eqns)) <= _LONGEST_WHOLE:
        return _as_kernel(jaxpr_as_fun(program), arrays)
    # XLA cannot drop what one kernel computes only for a dead part of another.
    alive, _ = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals), instantiate=True)
    return jaxpr_as_fun(program.replace(jaxpr=_cut(alive)))(*arrays)


def _as_kernel(function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
    # XLA aborts on a kernel that does not read an argument. A second call inside it reads them all.
    @jax.jit
    def kernel(*arrays: Any) -> Any:
        return set_xla_metadata(function(*arrays), inlineable="false")

    return set_xla_metadata(kernel(*arrays), xla_cpu_small_call="true", inlineable="false")


def _length(equation: JaxprEqn) -> int:
    return 1 + sum(_length(inner) for jaxpr in jaxprs_in_params(equation.params) for inner in jaxpr.eqns)


def _cut(value: Any) -> Any:
    """`value` is a program, or any parameter of an operation."""
    if type(value) is tuple:
        return tuple(map(_cut, value))
    if not isinstance(value, Jaxpr):
        return value.replace(jaxpr=_cut(value.jaxpr)) if isinstance(value, ClosedJaxpr) else value
    equations, read_later = list[JaxprEqn](), set(_variables(value.outvars))
    for first, *others in reversed(list(_stretches(value.eqns))):
        if first.primitive.name in _CAN_BE_CUT and _length(first) > _LONGEST_PIECE:
            equations.append(first.replace(params={name: _cut(inner) for name, inner in first.params.items()}))
        else:
            equations.append(_piece(value, [first, *others], read_later))
        read_later.update(_variables(equations[-1].invars))
    return value.replace(eqns=equations[::-1])


def _stretches(equations: Sequence[JaxprEqn]) -> Iterator[list[JaxprEqn]]:
    """Yield the operations in their order, as many at a time as fit in a piece. A longer one stands alone."""
    stretch, total = list[JaxprEqn](), 0
    for equation in equations:
        length = _length(equation)
        if stretch and total + length > _LONGEST_PIECE:
            yield stretch
            stretch, total = [], 0
        stretch.append(equation)
        total += length
    if stretch:
        yield stretch


def _variables(atoms: Sequence[Any]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def _piece(whole: Jaxpr, stretch: list[JaxprEqn], read_later: set[Var]) -> JaxprEqn:
    """Return one operation that does those of a stretch."""
    written = dict.fromkeys(variable for equation in stretch for variable in equation.outvars)
    read = dict.fromkeys(variable for equation in stretch for variable in _variables(equation.invars))
    inputs: list[Any] = [variable for variable in read if variable not in written]
    outputs = [variable for variable in written if variable in read_later]
    unnamed = whole.debug_info._replace(arg_names=None, result_paths=None)
    piece = ClosedJaxpr(Jaxpr([], inputs, outputs, stretch, debug_info=unnamed), [])
    return stretch[0].replace(primitive=_PIECE, invars=inputs, outvars=outputs, params={"piece": piece})


def _call_piece(*arrays: Any, piece: ClosedJaxpr) -> Any:
    """The piece takes the place of a stand-in with the same results, so that it need not be traced again."""
    shell = jax.make_jaxpr(jax.jit(partial(_STAND_IN.bind, results=tuple(piece.out_avals))))(*arrays)
    (call,) = shell.jaxpr.eqns
    filled = shell.jaxpr.replace(eqns=[call.replace(params=call.params | {"jaxpr": piece})])
    # XLA would copy a constant argument into the kernel, and then abort since that argument is not read.
    return _as_kernel(jaxpr_as_fun(shell.replace(jaxpr=filled)), jax.lax.optimization_barrier(arrays))


_PIECE, _STAND_IN = Primitive("kernel_piece"), Primitive("stand_in")
_PIECE.multiple_results = _STAND_IN.multiple_results = True
_STAND_IN.def_abstract_eval(lambda *_, results: results)
mlir.register_lowering(_PIECE, mlir.lower_fun(_call_piece, multiple_results=True))
