"""Exploration noise that is held for some steps, without any state: it follows from a key and the step."""

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Key

_SPAN = 256  # The holds of so many steps are drawn together, and the last is cut short.


def hold_start(key: Key, step: Array, longest: int = 16) -> Array:
    """Return the step at which the hold that covers `step` began. A hold of k steps has the weight 1 / k².

    Args:
        key: A random key, which is the same at every step.
        step: The number of steps so far.
        longest: The most steps in one hold.
    """
    weights = np.cumsum(1 / np.arange(1, longest + 1) ** 2)
    draws = jax.random.uniform(jax.random.fold_in(key, step // _SPAN), (_SPAN, 1), jnp.float32)
    ends = jnp.cumsum(1 + (draws >= (weights[:-1] / weights[-1]).astype(np.float32)).sum(-1)).astype(step.dtype)
    return step - step % _SPAN + jnp.where(ends <= step % _SPAN, ends, 0).max()


def block_start(key: Key, step: Array, longest: int) -> Array:
    """Return the start of the hold, for holds of 1, 2, 4, ... steps that each take an equal share of the time.

    It costs a few hashes.
    """
    levels = np.arange(1, longest.bit_length(), dtype=np.uint32)
    blocks = (step.astype(np.uint32) >> levels) * np.uint32(len(levels)) + levels
    draws = jax.vmap(lambda block: jax.random.uniform(jax.random.fold_in(key, block), (), jnp.float32))(blocks)
    level = jnp.where(draws * (levels + 1).astype(np.float32) < 1, levels, 0).max().astype(step.dtype)
    return step >> level << level
