"""Exploration noise that is held for some steps, without any state: it follows from a key and the step."""

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Key

_SPAN = 256  # steps whose holds are drawn together; the last of them is cut short


def hold_start(key: Key, step: Array, longest: int = 16) -> Array:
    """The step at which the hold that covers `step` began. A hold lasts k steps with a chance that goes as 1 / k²."""
    chances = np.cumsum(1 / np.arange(1, longest + 1) ** 2)
    draws = jax.random.uniform(jax.random.fold_in(key, step // _SPAN), (_SPAN, 1), jnp.float32)
    ends = jnp.cumsum(1 + (draws >= (chances[:-1] / chances[-1]).astype(np.float32)).sum(-1)).astype(step.dtype)
    return step - step % _SPAN + jnp.where(ends <= step % _SPAN, ends, 0).max()
