"""A small program as one CPU kernel gives what NumPy, or JAX's usual compilation, gives."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import lax

from border_jax.backend.one_kernel import SELF_CONTAINED, OneKernel, equations

SIDES = st.sampled_from([1, 2, 5, 31, 33, 64, 129])


def kernels(program, *arguments):
    """The operations that the runtime starts one by one, but for copies."""
    text = program.lower(*arguments).compile().as_text()
    entry = re.sub(r"%wrapped_copy\S* = .*", "", text[text.index("\nENTRY") :])
    return re.findall(r" (call|fusion|dot|while|conditional|custom-call|sort)\(", entry)


def as_one_kernel(function, *arguments):
    program = OneKernel(function, {})
    assert kernels(program, *arguments) == ["call"]
    return program(*arguments)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(SIDES, SIDES, SIDES)
@example(300, 130, 70)
@example(20, 3, 260)
def test_products_of_any_shape_and_layout(rows, inner, columns):
    def products(a, b, transposed, stacked):
        return a @ b, jnp.einsum("ki,kj->ij", transposed, b), jnp.einsum("ik,skj->isj", a, stacked)

    a, b, stacked = normal(rows, inner), normal(inner, columns), normal(2, inner, columns)
    expected = a @ b, a @ b, np.einsum("ik,skj->isj", a, stacked)
    for found, wanted in zip(as_one_kernel(products, a, b, a.T, stacked), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_sums_and_copies():
    def results(x, xp=jnp):
        shared = xp.maximum(x, 0) + 1
        sums = [x.sum(axes) for axes in (0, 1, 2, (0, 1), (1, 2), (0, 2), None)]
        return *sums, x.transpose(2, 0, 1), xp.concatenate([x, shared], 1), shared * shared - shared

    x = normal(20, 17, 33)
    for found, wanted in zip(as_one_kernel(results, x), results(x.astype(np.float64), np), strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-4)


@pytest.mark.parametrize("mode", ["drop", "clip"])
def test_scatters_with_repeated_and_outlying_indices(mode):
    def writes(table, rows, columns, values):
        options = {"mode": mode, "wrap_negative_indices": False}
        return (
            table.at[rows[:3]].set(values[:3, None], **options),
            table.at[rows, columns].add(values, **options),
            table.at[rows.reshape(2, 3), columns.reshape(2, 3)].max(values.reshape(2, 3), **options),
        )

    arguments = normal(5, 3), np.array([2, 7, -1, 2, 2, 4]), np.array([0, 1, 1, 0, 3, 2]), normal(6)
    jax.tree.map(np.testing.assert_array_equal, as_one_kernel(writes, *arguments), jax.jit(writes)(*arguments))


def test_an_argument_that_only_the_compiler_finds_unused():
    np.testing.assert_array_equal(as_one_kernel(lambda x, y: x + y[:0].sum() + 1, normal(4), normal(5)), normal(4) + 1)


def every_operation(x, n):
    unary = [jnp.negative, jnp.abs, jnp.sign, jnp.floor, jnp.ceil, jnp.round, jnp.square, jnp.sqrt, lax.rsqrt, jnp.exp]
    unary += [jnp.expm1, jnp.log, jnp.log1p, jax.nn.sigmoid, jnp.sin, jnp.cos, jnp.tan, jnp.sinh, jnp.cosh, jnp.tanh]
    unary += [jnp.arcsinh, jnp.arctanh, lax.erf, lax.erf_inv, jnp.isfinite, jax.nn.relu, jnp.copy, jnp.flip, jnp.cumsum]
    unary += [jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.any, jnp.all, jnp.argmax, jnp.argmin, jnp.transpose]
    unary += [lax.stop_gradient, lax.optimization_barrier, jax.grad(lambda x: (jnp.tanh(x) * x).sum()), jnp.unstack]
    binary = [lax.sub, lax.div, lax.rem, lax.min, lax.pow, lax.atan2, lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]
    bitwise = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_left, lax.shift_right_logical]
    key = jax.random.wrap_key_data(jax.random.key_data(jax.random.key(n)))
    return (
        [function(x) for function in unary],
        [function(x, x[::-1]) for function in binary],
        [function(n, n) for function in (*bitwise, lax.shift_right_arithmetic)],
        (~n, x**3, x @ x.T, lax.clamp(0.2, x, 0.5), x.reshape(-1), jnp.pad(x, 1), jnp.tile(x, 2), jnp.split(x, 2)),
        (jnp.stack([x, x]), jnp.concatenate([x, x]), x[0], x[jnp.arange(2) * n], x[n], jnp.where(x > 0.3, x, 0)),
        lax.dynamic_update_slice(x, x[:1], (n, n)),
        jax.random.normal(jax.random.fold_in(jax.random.split(key)[0], n), (3,)),
        lax.cond(n > 0, jnp.exp, jnp.sin, x),
        lax.fori_loop(0, n, lambda _, x: 2 * x, x),
        lax.map(jnp.exp, x),
    )


def test_each_operation_that_is_said_to_need_no_runtime():
    arguments = np.linspace(0.1, 0.9, 6, dtype=np.float32).reshape(2, 3), np.int32(1)
    used = {equation.primitive.name for equation in equations(jax.make_jaxpr(every_operation)(*arguments).jaxpr)}
    # Runs have the first four, and only newer JAX has the last.
    assert SELF_CONTAINED - used <= {"custom_vjp_call", "custom_vmap_call", "shard_map", "reshard", "one_minus_square"}
    found, wanted = as_one_kernel(every_operation, *arguments), jax.jit(every_operation)(*arguments)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), found, wanted)


@pytest.mark.parametrize(
    ("function", "shape"), [(jnp.sort, (5,)), (lambda x: x @ x, (256, 256)), (lambda x: x @ x, (2, 32, 32))]
)
def test_a_program_that_needs_the_runtime_is_compiled_as_usual(function, shape):
    x, program = normal(*shape), OneKernel(function, {})
    np.testing.assert_array_equal(program(x), jax.jit(function)(x))
    assert "xla_cpu_small_call" not in program.lower(x).as_text()


def test_so_is_one_that_xla_refuses(monkeypatch):
    monkeypatch.setattr("border_jax.backend.one_kernel.SELF_CONTAINED", SELF_CONTAINED | {"sort"})
    np.testing.assert_array_equal(OneKernel(jnp.sort, {}, donate_argnums=0)(jnp.array(normal(50))), np.sort(normal(50)))
