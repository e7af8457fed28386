"""Scaling rewards, so that returns fit a fixed range."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Batch, Reduce
from border_jax.spaces import Extra

RETURN = "discounted_return"
_MEMORY_IN_BATCHES = 1_000


class RewardScale(NamedTuple):
    """Statistics of G = gamma G + r, which replay keeps for each env. As the normaliser's, they come from batches."""

    mean: Array
    variance: Array
    largest: Array
    n_batches: Array

    @staticmethod
    def extras(gamma: float) -> dict[str, Extra]:
        """For the agent's `declare_extras`."""
        return {RETURN: Extra(running=lambda before, reward: gamma * before + reward)}

    @classmethod
    def empty(cls) -> "RewardScale":
        return cls(*jnp.zeros(4, jnp.float32))

    def updated(self, batch: Batch, reduce: Reduce) -> "RewardScale":
        # The importance weights undo the bias of prioritized replay.
        returns, weight = batch.extras[RETURN], batch.weight / reduce(batch.weight.mean())
        mean = reduce((weight * returns).mean())
        variance = reduce((weight * (returns - mean) ** 2).mean())
        n_batches = jnp.minimum(self.n_batches + 1, _MEMORY_IN_BATCHES)
        rate, shift = 1 / n_batches, mean - self.mean
        pooled = (1 - rate) * (self.variance + rate * shift**2) + rate * variance
        largest = jnp.maximum(self.largest, reduce(jnp.abs(returns).max(), jax.lax.pmax))
        return RewardScale(self.mean + rate * shift, pooled, largest, n_batches)

    def divisor(self, bound: float) -> Array:
        """Of rewards. No return so far then lies beyond ±`bound`."""
        return jnp.where(self.largest > 0, jnp.maximum(jnp.sqrt(self.variance), self.largest / bound), 1)
