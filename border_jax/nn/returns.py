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
    """`count` evenly spaced values within ±`bound`. They are the last axis of logits and probabilities."""

    count: int
    bound: float

    @property
    def values(self) -> np.ndarray:
        return np.linspace(-self.bound, self.bound, self.count, dtype=np.float32)

    def mean(self, logits: Array) -> Array:
        return (jax.nn.softmax(logits) * self.values).sum(-1)

    def project(self, moved: Array, probabilities: Array) -> Array:
        """Split the mass of each moved atom between its neighbours. Densely, since a scatter is slow on a GPU."""
        chex.assert_equal_shape([moved, probabilities])
        place = (jnp.clip(moved, -self.bound, self.bound) + self.bound) * ((self.count - 1) / (2 * self.bound))
        share = jnp.maximum(1 - jnp.abs(place[..., None, :] - np.arange(self.count, dtype=np.float32)[:, None]), 0)
        return jnp.einsum("...ji,...i->...j", share, probabilities, precision="highest")


def quantile_losses(error: Array, fractions: Array, kappa: float | None = 1.0) -> Array:
    """The mean over the last axis, of targets. `error` is target - prediction. With no `kappa` it is squared."""
    size = error**2 if kappa is None else optax.huber_loss(error, delta=kappa) / kappa
    return (jnp.abs(fractions[..., None] - (error < 0)) * size).mean(-1)
