"""Standardising the vector part of observations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Reduce

CLIP = 10.0
_CONSTANT_BELOW = 1e-12  # in variance
_LEAST_DEVIATION = 1e-3
# Old batches fade, so that the statistics follow what replay holds now.
_MEMORY_IN_BATCHES = 1_000


def deviation_of(variance: Any, xp: Any = jnp) -> Any:
    """A feature that never moved is left unscaled, or its first small move would saturate."""
    return xp.where(variance < _CONSTANT_BELOW, 1, xp.maximum(xp.sqrt(variance), _LEAST_DEVIATION))


class Normalizer(NamedTuple):
    mean: Array
    variance: Array
    n_batches: Array
    deviation: Array  # kept, so that a policy scales as it did in training, whatever the rule becomes

    @classmethod
    def identity(cls, size: int) -> "Normalizer":
        return cls(jnp.zeros(size), jnp.ones(size), jnp.zeros(()), jnp.ones(size))

    def __call__(self, x: Array) -> Array:
        return jnp.clip((x - self.mean) / self.deviation, -CLIP, CLIP)

    def updated(self, x: Array, reduce: Reduce) -> "Normalizer":
        # Around a value from the batch, a constant feature has a variance of exactly 0.
        origin = reduce(x[0], jax.lax.pmax)
        mean = origin + reduce((x - origin).mean(0))
        variance = reduce(((x - mean) ** 2).mean(0))
        n_batches = jnp.minimum(self.n_batches + 1, _MEMORY_IN_BATCHES)
        rate, shift = 1 / n_batches, mean - self.mean
        pooled = (1 - rate) * (self.variance + rate * shift**2) + rate * variance
        return Normalizer(self.mean + rate * shift, pooled, n_batches, deviation_of(pooled))
