"""A test, from running means of batches, of whether some columns tell anything about others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Batch, PyTree, Reduce
from border_jax.transforms.horizon_view import N_STORED

_UNEVEN_DRAWS = 1.5  # Replay draws recent transitions more often, so a mean over it varies about this much more.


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

    @property
    def squared_correlations(self) -> Array:
        """They are `[cause, effect]`."""
        return self.products**2 / (self.squared_causes[:, None] * self.squared_effects + 1e-20)

    def largest_z_score(self, n_samples: Array) -> Array:
        """Return the largest correlation of a cause with an effect, in standard errors for so many samples."""
        return jnp.sqrt(n_samples * self.squared_correlations.max())


def running_mean(old: PyTree, new: PyTree, n_batches: Array | int) -> PyTree:
    """Return the means over so many batches, of which `new` is the latest."""
    return jax.tree.map(lambda mean, value: mean + (value - mean) / n_batches, old, new)


def sample_size(batch: Batch, n_batches: Array, reduce: Reduce) -> tuple[Array, Array]:
    """Return the transitions in replay, and the independent ones that so many batches drawn from them are worth."""
    n_stored, n_drawn = reduce(jnp.stack([batch.extras[N_STORED][0], n_batches * len(batch.reward)]), jax.lax.psum)
    return n_stored, 1 / (_UNEVEN_DRAWS / n_stored + 1 / n_drawn)


def narrowed(columns: Array, width: int) -> Array:
    """Return at most `width` columns. More are mixed by fixed random weights, so that each still shows."""
    if columns.shape[1] <= width:
        return columns
    weights = np.random.RandomState(0).normal(size=(columns.shape[1], width)) / np.sqrt(columns.shape[1])
    return columns @ weights.astype(np.float32)
