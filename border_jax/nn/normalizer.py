"""Standardising the vector part of observations."""

from typing import NamedTuple

import jax.numpy as jnp

from border_jax.core.types import Array, Reduce

CLIP = 10.0
EPSILON = 1e-8
# Old batches fade, so that the statistics follow what replay holds now.
_MEMORY_IN_BATCHES = 1_000


class Normalizer(NamedTuple):
    mean: Array
    variance: Array
    n_batches: Array

    @classmethod
    def identity(cls, size: int) -> "Normalizer":
        return cls(jnp.zeros(size), jnp.ones(size), jnp.zeros(()))

    def __call__(self, x: Array) -> Array:
        return jnp.clip((x - self.mean) / jnp.sqrt(self.variance + EPSILON), -CLIP, CLIP)

    def updated(self, x: Array, reduce: Reduce) -> "Normalizer":
        mean = reduce(x.mean(0))
        variance = reduce(((x - mean) ** 2).mean(0))
        n_batches = jnp.minimum(self.n_batches + 1, _MEMORY_IN_BATCHES)
        rate, shift = 1 / n_batches, mean - self.mean
        pooled = (1 - rate) * (self.variance + rate * shift**2) + rate * variance
        return Normalizer(self.mean + rate * shift, pooled, n_batches)
