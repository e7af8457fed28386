"""A long program that is cut into kernels gives what JAX's usual compilation gives."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from border_jax.backend import kernel_pieces
from border_jax.backend.one_kernel import OneKernel
from border_jax.training.run_folder.identity import run_identity
from tests.support.sources import advance, spy_on, started

TABLE = np.linspace(0.0, 1.0, 40, dtype=np.float32).reshape(8, 5)
LARGE = np.tile(TABLE, (200, 1))  # XLA treats a small constant in another way.


def n_kernels(program, *arguments):
    return len(re.findall(r" call\(.*xla_cpu_small_call", program.lower(*arguments).compile().as_text()))


def loops_and_branches(weights, rows, n_steps, unused):
    @jax.jit
    def update(weights, row, key):
        noisy = row + jax.random.normal(key, row.shape)
        gradient = jax.grad(lambda weights: jnp.tanh(noisy @ weights).sum())(weights)
        return weights - 0.1 * gradient * TABLE, jnp.exp(gradient)

    def step(index, carry):
        weights, rows, key = carry
        key, own = jax.random.split(key)
        weights, _dead = update(weights, rows[index], own)
        weights = lax.cond(index % 2, lambda old: update(old, rows[0], key)[0], lambda old: old, weights)
        return weights, rows.at[index].set(weights[:, 0]), key

    learned, rows, key = lax.fori_loop(0, n_steps, step, (weights, rows, jax.random.key(n_steps)))
    last, each = lax.scan(lambda weights, row: update(weights, row, key), learned, rows)
    return last, last, each, rows, weights, 1.5


@pytest.mark.parametrize("longest", [2, 9, 30])
def test_wherever_the_cuts_fall(monkeypatch, longest):
    monkeypatch.setattr(kernel_pieces, "_LONGEST_WHOLE", longest)
    monkeypatch.setattr(kernel_pieces, "_LONGEST_PIECE", longest)
    rng, program = np.random.default_rng(0), OneKernel(loops_and_branches, {})
    weights, rows = (rng.normal(size=shape).astype(np.float32) for shape in ((8, 5), (4, 8)))
    for n_steps in (0, 3):
        arguments = weights, rows, np.int32(n_steps), TABLE
        wanted = jax.jit(loops_and_branches)(*arguments)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), program(*arguments), wanted)
    assert n_kernels(program, *arguments) > 3


def constants_across_cuts(x, n_steps):
    """XLA finds each of these constant: an array, a result of numbers alone, and what a loop never changes."""

    def step(_, carry):
        x, fixed = carry
        return jnp.sin(jnp.cos(x * LARGE) + fixed) * LARGE + computed, fixed

    computed = jnp.exp(jnp.ones(5)) + np.arange(5, dtype=np.float32)
    x, fixed = lax.fori_loop(0, n_steps, step, (x + LARGE, jnp.float32(2)))
    return lax.cond(True, lambda x: jnp.sin(jnp.cos(x) + LARGE) * fixed, jnp.tanh, x)


@pytest.mark.parametrize("longest", [1, 3])
def test_a_kernel_may_be_given_constants(monkeypatch, longest):
    monkeypatch.setattr(kernel_pieces, "_LONGEST_WHOLE", longest)
    monkeypatch.setattr(kernel_pieces, "_LONGEST_PIECE", longest)
    arguments, program = (LARGE[::-1].copy(), np.int32(2)), OneKernel(constants_across_cuts, {})
    np.testing.assert_allclose(program(*arguments), jax.jit(constants_across_cuts)(*arguments), atol=1e-5)
    assert n_kernels(program, *arguments) > 3


@pytest.mark.parametrize("agent", ["dqn", "sac"])
def test_a_default_run_learns_in_a_few_kernels_and_acts_in_one_with_few_arrays(agent):
    with started({"agent.gamma": "auto"}, agent) as source:
        spies = spy_on(source, "program"), spy_on(source, "act_program")
        advance(source, 1)
    learning, acting = (n_kernels(program, *calls[-1]) for program, calls in spies)
    assert 4 <= learning <= 16
    assert acting == 1
    assert all(len(jax.tree.leaves(calls[-1])) <= 9 for _, calls in spies)


@pytest.mark.parametrize("several", [{"env.num_envs": 2}, {"env.num_envs": 64}, {"seed": [0, 1]}], ids=str)
def test_several_envs_or_seeds_keep_their_kernels(several):
    with started({"env.backend": "jax"} | several) as source:
        program, calls = spy_on(source.chunks, "program")
        advance(source, 1)
    # XLA may make a kernel of a tiny loop by itself, so this reads the program before it is compiled.
    assert "xla_cpu_small_call" in program.lower(*calls[-1]).as_text()


def test_a_run_with_500_inputs_has_kernels_and_still_notes_its_threads():
    with started({"env.id": "Taxi-v4", "agent.gamma": "auto"}) as source:
        program, calls = spy_on(source, "program")
        advance(source, 1)
    assert 4 <= n_kernels(program, *calls[-1]) <= 16
    assert source.layout.client and source.plan.config.trainer.steps_per_block == 16
    assert "threads" in run_identity(source.plan)["machine"]
