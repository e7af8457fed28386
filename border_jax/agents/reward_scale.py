"""Scaling rewards, so that returns fit a fixed range."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Batch, Reduce
from border_jax.nn.normalizer import faded
from border_jax.spaces import Extra
from border_jax.spaces.extra import RELABELLED

RETURN = "discounted_return"
_LONGEST_HORIZON = 1_000


class RewardScale(NamedTuple):
    """Running statistics of the discounted sum of past rewards, which replay keeps for each env.

    Attributes:
        mean: Its mean.
        variance: Its variance.
        largest: Its largest absolute value so far.
        n_batches: The number of batches that the mean and the variance cover.
    """

    mean: Array
    variance: Array
    largest: Array
    n_batches: Array

    @staticmethod
    def extras(gamma: float) -> dict[str, Extra]:
        """Return what an agent's `declare_extras` has to list, so that batches hold the return."""
        return {RETURN: Extra(running=lambda before, reward: gamma * before + reward)}

    @classmethod
    def empty(cls) -> "RewardScale":
        """Return the statistics before any batch."""
        return cls(*jnp.zeros(4, jnp.float32))

    def updated(self, batch: Batch, reduce: Reduce) -> "RewardScale":
        """Return the statistics after one more batch.

        Args:
            batch: Samples that have the extras of `extras`.
            reduce: The mean over devices, as `update` gets it.
        """
        # The importance weights undo the bias of prioritized replay.
        returns, weight = batch.extras[RETURN], batch.weight / reduce(batch.weight.mean())
        if RELABELLED in batch.extras:
            # Nobody earned that reward, so its return is taken as if it repeated for ever.
            lasting = batch.reward / jnp.maximum(1 - batch.discount, 1 / _LONGEST_HORIZON)
            returns = jnp.where(batch.extras[RELABELLED], lasting, returns)
        mean = reduce((weight * returns).mean())
        mean, variance, n_batches = faded(self, mean, reduce((weight * (returns - mean) ** 2).mean()))
        seen, ahead = reduce(jnp.abs(jnp.stack([returns, batch.reward])).max(-1), jax.lax.pmax)
        largest = jnp.maximum(self.largest, seen)
        # The first reward may reach a batch from a later step of a window.
        return RewardScale(mean, variance, jnp.where(largest > 0, largest, ahead), n_batches)

    def divisor(self, bound: float) -> Array:
        """Return the number that rewards are divided by. No return so far then lies beyond ±`bound`."""
        return jnp.where(self.largest > 0, jnp.maximum(jnp.sqrt(self.variance), self.largest / bound), 1)
