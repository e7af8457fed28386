"""A test, from running means of batches, of whether some columns tell anything about others."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array


class Dependence(NamedTuple):
    """Means over samples, of causes and of centred effects."""

    products: Array
    squared_causes: Array
    squared_effects: Array

    @classmethod
    def of(cls, causes: Array, effects: Array) -> "Dependence":
        """Return the means of one batch. Both arrays are `[sample, column]`."""
        effects = effects - effects[:1]  # A constant is then exactly 0.
        effects = effects - effects.mean(0)
        return cls(causes.T @ effects / len(causes), (causes**2).mean(0), (effects**2).mean(0))

    @classmethod
    def empty(cls, causes: Array, effects: Array) -> "Dependence":
        """Return zeros, for batches with such columns."""
        return cls(*map(jnp.zeros_like, cls.of(causes, effects)))

    def largest_z_score(self, inverse_count: Array) -> Array:
        """Return the largest correlation of a cause with an effect, in standard errors for so many samples."""
        variances = self.squared_causes[:, None] * self.squared_effects * inverse_count
        return jnp.sqrt((self.products**2 / (variances + 1e-20)).max())


def narrowed(columns: Array, width: int) -> Array:
    """Return at most `width` columns. More are mixed by fixed random weights, so that each still shows."""
    if columns.shape[1] <= width:
        return columns
    weights = np.random.RandomState(0).normal(size=(columns.shape[1], width)) / np.sqrt(columns.shape[1])
    return columns @ weights.astype(np.float32)
