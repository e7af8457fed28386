import jax
import jax.numpy as jnp
import numpy as np
import pytest

import border_jax as bj
from border_jax.core.generator import root_key
from border_jax.replay.priorities import Prioritized


def test_a_part_filled_tree_never_yields_an_empty_slot_or_a_bad_weight(either_path):
    tree = Prioritized(bj.PerConfig(alpha=1, beta_0=1), 1_000_000)
    rng = np.random.default_rng(0)
    filled = np.concatenate([np.arange(300), rng.choice(999_999, 200), [999_998]]).astype(np.int32)
    errors = 10 ** rng.uniform(-12, 6, (1000, 64)).astype(np.float32) * rng.integers(-1, 2, (1000, 64))

    def draw_and_update(state, inputs):
        step, error = inputs
        slot, weight = tree.sample(state, root_key(step), 64, step)
        return tree.update(state, slot, error), (slot, weight)

    @jax.jit
    def run(errors):
        state = tree.assign(tree.init(), filled, jnp.ones(len(filled)))
        return jax.lax.scan(draw_and_update, state, (jnp.arange(len(errors)), errors))

    state, (slots, weights) = jax.device_get(run(errors))
    assert np.isin(slots, filled).all() and len(np.unique(slots[-1])) < 64
    assert ((weights > 0) & (weights <= 1)).all()
    leaves = state.sums[0].ravel()
    assert state.sums[-1].sum() == pytest.approx(leaves.sum(dtype=np.float64), rel=1e-5)
    rebuilt = tree.build(leaves[: tree.slots], state.largest, np)
    assert jax.tree.all(jax.tree.map(np.array_equal, rebuilt, state))
    assert state.minima[-1].min() == leaves[filled].min() > 0


@pytest.mark.parametrize(("normalize", "least"), [("All", 1e-3), ("Batch", 2)])
def test_alpha_shapes_priorities_and_beta_anneals(normalize, least):
    tree = Prioritized(bj.PerConfig(alpha=0.5, beta_0=0.4, n_opts_final=100, normalize=normalize), 40)

    @jax.jit
    def draw(opt_steps):
        state = tree.update(tree.init(), np.array([3, 20, 39]), np.float32([0, 4, -16]))
        return tree.sample(state, root_key(0), 6, opt_steps)

    for opt_steps, beta in [(0, 0.4), (50, 0.7), (2**32 - 1, 1)]:
        slots, weights = draw(np.uint32(opt_steps))
        assert slots.tolist() == [20, 20, 39, 39, 39, 39]
        np.testing.assert_allclose(weights, (least / np.array([2, 2, 4, 4, 4, 4])) ** beta, rtol=1e-4)
