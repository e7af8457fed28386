"""A game's earlier policies. Self-play against the latest alone goes in circles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.conditional import write_rows
from border_jax.core.types import Array
from border_jax.learner.state import PolicyState

POOL = "pool"  # This is its name in the agent's state.
POOL_SIZE = 8
_UPDATES_FOR_A_POLICY = 1_000


class Pool(NamedTuple):
    """Each slot is replaced half as often as the one before, so some policies are recent and some are very old."""

    policies: PolicyState  # They have a leading axis of slots.

    @classmethod
    def of(cls, policy: PolicyState) -> "Pool":
        """Return a pool that has that policy in every slot."""
        return cls(jax.tree.map(lambda leaf: jnp.stack([leaf] * POOL_SIZE), policy))

    def including(self, policy: PolicyState, step: Array) -> "Pool":
        """Return the pool after gradient update number `step`."""
        number, rest = divmod(step + 1, _UPDATES_FOR_A_POLICY)
        slot = (number % 2 ** np.arange(1, POOL_SIZE, dtype=np.uint32) == 0).sum()
        return Pool(jax.tree.map(lambda old, new: write_rows(old, slot, new[None], rest == 0), self.policies, policy))

    def at(self, slot: Array) -> PolicyState:
        """Return one of its policies."""
        return jax.tree.map(lambda leaf: leaf[slot], self.policies)
