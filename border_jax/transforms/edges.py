"""Where a log ends: the range of each feature, and the part of it in which there are enough rows to learn from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Batch, Reduce
from border_jax.nn.normalizer import CLIP
from border_jax.transforms.horizon_view import N_STORED

_ROWS_BEYOND, _SHARE_BEYOND = 50, (2e-4, 1e-2)  # So many rows lie beyond an edge, within those shares of the log.
_STEP, _WIDTH = 0.002, 0.2  # These are in deviations of a feature.


class Edges(NamedTuple):
    """Each array is `[side, feature]`. The low side comes first, and is negated, so that beyond means above."""

    furthest: Array
    edge: Array

    @classmethod
    def empty(cls, n_features: int) -> "Edges":
        """Return the edges before any row was seen."""
        return cls(jnp.full((2, n_features), -CLIP, jnp.float32), jnp.full((2, n_features), CLIP, jnp.float32))

    def including(self, batch: Batch, reduce: Reduce) -> "Edges":
        """Return them after one more batch. An edge is a quantile, found by stochastic approximation."""
        sides, share = _sides(batch.obs), (_ROWS_BEYOND / batch.extras[N_STORED][0]).clip(*_SHARE_BEYOND)
        furthest = jnp.maximum(self.furthest, reduce(sides.max(0), jax.lax.pmax))
        edge = self.edge + _STEP * (reduce((sides > self.edge).mean(0, dtype=np.float32)) / share - 1)
        return Edges(furthest, jnp.minimum(edge, furthest))

    def within_range(self, obs: Array) -> Array:
        """Return the observations, with no feature further out than the log has it."""
        return obs.clip(-self.furthest[0], self.furthest[1])

    def how_far_beyond(self, obs: Array) -> Array:
        """Return a number for each row, from 0 inside the edges to 1. A bound at which many rows lie is no edge."""
        return ((_sides(self.within_range(obs)) - self.edge) / _WIDTH).clip(0, 1).max((1, 2))


def _sides(obs: Array) -> Array:
    return jnp.stack([-obs, obs], 1)
