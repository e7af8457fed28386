"""Standardising the vector part of observations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Reduce

CLIP = 10.0
# Old batches fade, so that the statistics follow what replay holds now.
_MEMORY_IN_BATCHES = 1_000
_RESOLUTION = 2**-20  # What varies by less than this share of its size is float32's rounding.
_CONSTANT_BELOW, _LEAST_DEVIATION = 1e-12, 1e-3


def relative_deviation(mean: Any, variance: Any, xp: Any = jnp) -> Any:
    """Return the deviation with no absolute floor, so that a change of units changes no bit.

    It is 0 for a feature that never moved.
    """
    return xp.where(variance > 0, xp.maximum(xp.sqrt(variance), _RESOLUTION * abs(mean)), 0)


def floored_deviation(mean: Any, variance: Any, xp: Any = jnp) -> Any:
    """Return the deviation for `normalize_obs: true`. A feature that never moved is left unscaled."""
    return xp.where(variance < _CONSTANT_BELOW, 1, xp.maximum(xp.sqrt(variance), _LEAST_DEVIATION))


def faded(old: Any, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """The `mean`, `variance` and `n_batches` of `old`, after one more batch."""
    n_batches = jnp.minimum(old.n_batches + 1, _MEMORY_IN_BATCHES)
    rate, shift = 1 / n_batches, mean - old.mean
    return old.mean + rate * shift, (1 - rate) * (old.variance + rate * shift**2) + rate * variance, n_batches


def moments(x: Array, reduce: Reduce) -> tuple[Array, Array]:
    """Return the mean and the variance.

    They are taken around a value of the batch, so a constant has a variance of 0.
    """
    origin = reduce(x[0], jax.lax.pmax)
    mean = origin + reduce((x - origin).mean(0))
    return mean, reduce(((x - mean) ** 2).mean(0))


class Normalizer(NamedTuple):
    mean: Array
    variance: Array
    n_batches: Array
    deviation: Array  # It is kept, so that a policy scales as it did in training. A feature with 0 is ignored.

    def __call__(self, x: Array) -> Array:
        return jnp.clip((x - self.mean) / jnp.where(self.deviation > 0, self.deviation, jnp.inf), -CLIP, CLIP)
