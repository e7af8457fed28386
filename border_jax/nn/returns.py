"""Distributions of the return: on fixed atoms (Bellemare et al., 2017), and as quantiles (Dabney et al., 2018)."""

from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from border_jax.core.types import Array


@dataclass(frozen=True)
class Atoms:
    """The values that a categorical critic gives probabilities to. They are the last axis of its logits.

    Attributes:
        count: The number of values, which are evenly spaced.
        bound: The highest value. The lowest is its negative.
    """

    count: int
    bound: float

    @property
    def values(self) -> np.ndarray:
        return np.linspace(-self.bound, self.bound, self.count, dtype=np.float32)

    def mean(self, logits: Array) -> Array:
        """Return the expected value under those logits."""
        return (jax.nn.softmax(logits) * self.values).sum(-1)

    def project(self, moved: Array, probabilities: Array) -> Array:
        """Return probabilities on the atoms, with the mass of each moved atom split between its two neighbours.

        Args:
            moved: Where the Bellman update has moved each atom.
            probabilities: The mass of each.
        """
        chex.assert_equal_shape([moved, probabilities])
        place = (jnp.clip(moved, -self.bound, self.bound) + self.bound) * ((self.count - 1) / (2 * self.bound))
        # A scatter would be slow on a GPU.
        share = jnp.maximum(1 - jnp.abs(place[..., None, :] - np.arange(self.count, dtype=np.float32)[:, None]), 0)
        return jnp.einsum("...ji,...i->...j", share, probabilities, precision="highest")


def quantile_losses(error: Array, fractions: Array, kappa: float | None = 1.0) -> Array:
    """Return the quantile regression loss of each prediction, as a mean over its targets.

    Args:
        error: Target less prediction, as `[..., prediction, target]`.
        fractions: The quantile that each prediction stands for, from 0 to 1.
        kappa: The threshold of Huber's loss, or None for a squared one.
    """
    size = error**2 if kappa is None else optax.huber_loss(error, delta=kappa) / kappa
    return (jnp.abs(fractions[..., None] - (error < 0)) * size).mean(-1)
