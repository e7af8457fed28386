"""A running average of a policy's arrays. It evens out the noise of single updates, and needs no budget."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from border_jax.core.types import Array
from border_jax.learner.state import PolicyState

AVERAGE = "average"  # This is its name in the agent's state.


class Average(NamedTuple):
    policy: PolicyState
    n_updates: Array

    @classmethod
    def of(cls, policy: PolicyState) -> "Average":
        """Return the average of that policy alone."""
        return cls(jax.tree.map(jnp.copy, policy), jnp.zeros((), jnp.int32))

    def including(self, policy: PolicyState, share: float) -> "Average":
        """Return the average after one more update. It covers about the last `share` of all updates so far."""
        rate = 1 / (1 + share * self.n_updates.astype(jnp.float32))

        def move(mean: Array, new: Array) -> Array:
            if not jnp.issubdtype(new.dtype, jnp.floating):
                return new
            return jnp.where(self.n_updates > 0, mean + rate * (new - mean), new).astype(new.dtype)

        return Average(jax.tree.map(move, self.policy, policy), optax.safe_increment(self.n_updates))
