"""The statistics of observations that wild values cannot move."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from border_jax.nn.normalizer import Normalizer, robust_moments, robustly_faded


def rows():
    """The features are Gaussian, the same with wild readings, mostly 0, and constant."""
    rng = np.random.default_rng(0)
    gaussian, rare = 50 + 2 * rng.normal(size=64_000), rng.random(64_000) < 0.005
    return np.float32([gaussian, np.where(rare, 9999, gaussian), 3 * rare, 0 * gaussian + 7.1]).T


def from_batches(x):
    def fit(old, batch):
        return Normalizer(*robustly_faded(old, batch, lambda tree, collective=None: tree), old.deviation), None

    return jax.lax.scan(fit, Normalizer(*jnp.zeros((2, 4)), 0.0, 0.0), x.reshape(-1, 64, 4))[0][:2]


@pytest.mark.parametrize("statistics", [from_batches, robust_moments])
def test_they_are_the_moments_of_the_usual_values_in_any_units(statistics):
    centre, variance = map(np.asarray, statistics(rows()))
    np.testing.assert_allclose(centre, [50, 50, 0, 7.1], atol=0.1)
    np.testing.assert_allclose(np.sqrt(variance), [2, 2, 3 / 0.749, 0], rtol=0.2)
    other_centre, other_variance = statistics(rows() * np.float32(2**-17))
    assert (other_centre == centre * 2**-17).all() and (other_variance == variance * 2**-34).all()


def test_a_clock_varies_even_if_all_sequences_of_a_batch_are_in_step():
    clock = np.tile(np.arange(8, dtype=np.float32), (4, 800)).T
    np.testing.assert_allclose(np.sqrt(from_batches(clock)[1]), 3.3, rtol=0.2)


def test_far_values_keep_their_order():
    scaled = Normalizer(1.0, 4.0, 1, 2.0)(jnp.array([-199, 1, 5, 7, 21, 1e30]), log_tails=True)
    np.testing.assert_allclose(scaled, [-3 - np.log(98), 0, 2, 3, 3 + np.log(8), 10], rtol=1e-6)
