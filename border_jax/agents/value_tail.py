"""Values that span many orders of magnitude, as those of a plant that can be ruined do."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Batch

RUIN = "@ruin"  # A batch may say here, from nearly 0 to 1, how strongly low values are to be squashed.
_LOWEST_EXPONENT = -25.0
_LARGEST_ERROR = 100.0  # One step from a good state into ruin must not swamp Adam's moments.


class ValueTail(NamedTuple):
    """A critic's output f stands for the value `sinh(c f) / c` where it is negative, and else for itself.

    As in a generalised linear model, the critic is still fitted to the mean of its targets, so a rare loss is not
    discounted. But an error counts in proportion to the value's own size. Without a curvature c it changes nothing.
    """

    curvature: Array | None

    @classmethod
    def of(cls, batch: Batch) -> "ValueTail":
        """Return the tail that the batch asks for."""
        return cls(batch.extras[RUIN][0] if RUIN in batch.extras else None)

    def value(self, output: Array) -> Array:
        """Return the values that those outputs stand for."""
        if self.curvature is None:
            return output
        exponent = jnp.clip(self.curvature * output, _LOWEST_EXPONENT, 0)
        return jnp.where(output < 0, jnp.sinh(exponent) / self.curvature, output)

    def error(self, target: Array, output: Array) -> Array:
        """Return by how much the outputs should change, to first order, for their values to meet the targets."""
        if self.curvature is None:
            return target - output
        value = self.value(output)
        slope = jnp.sqrt(1 + (self.curvature * jnp.minimum(value, 0)) ** 2)
        largest = _LARGEST_ERROR / self.curvature
        error = jnp.clip((target - value) / slope, -largest, largest)
        return jax.lax.stop_gradient(error) + (jax.lax.stop_gradient(output) - output)
