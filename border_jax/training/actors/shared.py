"""Shared memory between the learner and its actors. It has no lock, which a killed actor could take with it."""

import zlib

import jax
import numpy as np

from border_jax.core.types import PyTree
from border_jax.utils.processes import CONTEXT


def policy_bytes(policy: PyTree) -> bytes:
    return b"".join(leaf.tobytes() for leaf in jax.tree.leaves(policy))


class SharedMemory:
    """The newest policy, how many vector steps each actor has taken, and whether the run is ending."""

    def __init__(self, policy_size: int, n_actors: int) -> None:
        self._weights = CONTEXT.RawArray("B", policy_size)
        self._stamp = CONTEXT.RawArray("q", [-1, 0])  # It holds the optimization step, and the weights' checksum.
        self.vector_steps = CONTEXT.RawArray("q", n_actors)
        self.ending = CONTEXT.RawValue("b", False)

    def publish(self, weights: bytes, opt_steps: int) -> None:
        memoryview(self._weights).cast("B")[:] = weights
        self._stamp[1] = zlib.crc32(weights)
        self._stamp[0] = opt_steps

    def fetch(self, like: PyTree, newer_than: int) -> tuple[PyTree, int] | None:
        """Return a newer policy and its step, or None if there is none, or the learner is just writing one."""
        opt_steps, checksum = self._stamp
        if opt_steps <= newer_than or zlib.crc32(weights := bytes(self._weights)) != checksum:
            return None
        leaves, offset = [], 0
        for leaf in jax.tree.leaves(like):
            leaves.append(np.frombuffer(weights, leaf.dtype, leaf.size, offset).reshape(leaf.shape))
            offset += leaves[-1].nbytes
        return jax.tree.unflatten(jax.tree.structure(like), leaves), opt_steps
