"""The search in a sorted array gives what NumPy's gives."""

import jax.numpy as jnp
import numpy as np
import pytest

from border_jax.core.searching import count_at_most


@pytest.mark.parametrize("length", [1, 5, 128, 129, 1000])
def test_with_repeats_and_values_past_both_ends(length):
    ascending = np.random.default_rng(length).integers(3, size=length).cumsum()
    values = np.arange(-1, ascending[-1] + 2)
    found = count_at_most(jnp.array(ascending), jnp.array(values))
    np.testing.assert_array_equal(found, np.searchsorted(ascending, values, side="right"))
