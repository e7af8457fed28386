import jax
import numpy as np
import pytest

from border_jax.core.generator import fused_key, root_key, standard_key
from border_jax.core.keys import Stream, draw_key, episode_seed, stream_keys


@pytest.mark.parametrize("data", [(0, 0), (1, 2), (2**32 - 1, 2**32 - 1), (0x9E3779B9, 12345)])
def test_draws_are_those_of_jaxs_threefry_for_the_same_key(data):
    standard = jax.random.wrap_key_data(np.array(data, np.uint32), impl="threefry2x32")
    for ours, theirs in zip(draws(fused_key(standard)), draws(standard), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert standard_key(fused_key(standard)) == standard


@jax.jit
def draws(key):
    bits = [
        jax.random.bits(key, shape, dtype) for shape, dtype in [((), "uint32"), ((3, 5), "uint32"), ((9,), "uint8")]
    ]
    return [*bits, jax.random.uniform(key, (7,))]


@pytest.fixture(scope="module")
def family():
    """The keys, and the first draws, of `[seed, device, stream, counter]`."""

    def derive(seed, device):
        keys, counters = stream_keys(seed, device), np.arange(500, dtype=np.uint32)
        derived = jax.numpy.stack([jax.vmap(draw_key, (None, None, 0))(keys, stream, counters) for stream in Stream])
        return jax.random.key_data(derived), jax.vmap(jax.vmap(jax.random.uniform))(derived)

    grid = jax.jit(jax.vmap(jax.vmap(derive, (None, 0)), (0, None)))
    return jax.device_get(grid(np.array([*range(15), 2**32 - 1], np.uint32), np.arange(8, dtype=np.uint32)))


def test_keys_of_seeds_devices_streams_and_counters_never_collide(family):
    keys = np.ascontiguousarray(family[0]).view(np.uint64)
    assert len(np.unique(keys)) == keys.size == 16 * 8 * len(Stream) * 500


def test_draws_are_uniform_and_uncorrelated_along_every_axis(family):
    values = family[1]
    counts = np.histogram(values, 100, (0, 1))[0]
    assert 60 < ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 150  # chi-squared, 99 degrees of freedom
    for axis in range(values.ndim):
        correlation = np.corrcoef(values.ravel(), np.roll(values, 1, axis).ravel())[0, 1]
        assert abs(correlation) < 4 / values.size**0.5


def test_nested_splits_give_distinct_keys():
    @jax.jit
    def descendants():
        generations = [root_key(0)[None]]
        for _ in range(8):
            generations.append(jax.vmap(lambda key: jax.random.split(key, 4))(generations[-1]).ravel())
        return jax.random.key_data(jax.numpy.concatenate(generations))

    keys = np.array(descendants()).view(np.uint64)
    assert len(np.unique(keys)) == len(keys) > 80_000


def test_reset_seeds_differ_by_seed_env_and_episode_and_fit_31_bits():
    seeds = {episode_seed((seed, Stream.ENV, env_index), episode) for seed, env_index, episode in np.ndindex(5, 5, 20)}
    assert len(seeds) == 500 and max(seeds) < 2**31
