from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.nn.gaussians import bounded_mean_log_prob, squashed_sample
from border_jax.nn.modules import Flatten
from border_jax.nn.normalizer import faded, moments
from border_jax.spaces import ActionSpec, Field, ObservationSpec, Spec
from border_jax.transforms.standardise import Standardise


def test_squashed_log_probability_stays_exact_where_tanh_saturates():
    mean = np.float32([[0], [10], [-10]])
    action, log_prob = jax.jit(squashed_sample)(mean, 0 * mean, 0 * mean)
    np.testing.assert_allclose(log_prob, [-0.91894, 17.69477, 17.69477], atol=1e-5)
    np.testing.assert_allclose(action[:, 0], [0, 1, -1], atol=1e-6)


def test_actions_on_the_bounds_have_a_finite_likelihood_and_gradient():
    likelihood = jax.jit(jax.value_and_grad(bounded_mean_log_prob, (0, 1)))
    result = likelihood(np.float32([30, 30]), np.float32([-20, -20]), np.float32([1, -1]))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


@pytest.mark.parametrize(("shape", "features"), [((84, 84, 4), 7 * 7 * 64), ((10, 10, 4), 8 * 8 * 16)])
def test_images_go_through_the_cnn_that_fits_their_size(shape, features):
    obs = {"image/": np.zeros((2, *shape), np.float32), "vector": np.zeros((2, 3), np.float32)}
    assert jax.eval_shape(Flatten().init_with_output, jax.random.key(0), obs)[0].shape == (2, features + 3)


def test_normaliser_pools_its_batches_and_survives_a_constant_feature():
    batches = np.random.default_rng(0).normal(size=(5, 8, 2)) * [3, 0] + np.arange(5)[:, None, None] * [1, 0] + 100
    link = Standardise(everything=True, learns=True).for_observations(ObservationSpec((Field((), (2,), "float32"),)))
    normalizer, update = (
        link.init(None),
        jax.jit(lambda old, x: link.of_moments(*faded(old, *moments(x, lambda same, *how: same)))),
    )
    for batch in batches:
        normalizer = update(normalizer, batch)
    np.testing.assert_allclose(normalizer.mean, batches.mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(normalizer.variance, batches.var((0, 1)), rtol=1e-4)
    np.testing.assert_allclose(normalizer(np.float32([[1e6, 100], [-1e6, 100.001]])), [[10, 0], [-10, 1e-3]], rtol=0.01)


@pytest.mark.parametrize("shape", [(3,), (8, 8, 1)])
def test_a_policy_has_derivatives_in_both_modes(shape):
    spec = Spec(ObservationSpec.of(spaces.Box(-1, 1, shape)), ActionSpec.of(spaces.Box(-1, 1, (2,))))
    agent = bj.SAC(hidden=(8,)).bind(spec)
    act = partial(agent.act, agent.policy(jax.jit(agent.init)(jax.random.key(0))))
    obs = np.random.default_rng(0).normal(size=(1, *shape)).astype(np.float32)
    forward, backward = jax.jit(jax.jacfwd(act))(obs), jax.jit(jax.jacrev(act))(obs)
    assert np.abs(forward).max() > 1e-3
    np.testing.assert_allclose(forward, backward, atol=1e-6)
