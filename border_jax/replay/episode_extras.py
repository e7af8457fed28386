"""Extras that follow from an episode so far, such as its length or its discounted return."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from border_jax.core.types import Array
from border_jax.spaces import Extra


def advance(extras: Mapping[str, Extra], before: Mapping[str, Array], first: Array, reward: Array) -> dict[str, Array]:
    """Their values at one step of one env."""
    return {
        name: jnp.asarray(extra.running(jnp.where(first, extra.zeros(), before[name]), reward), extra.dtype)
        for name, extra in extras.items()
        if extra.running
    }


def along(extras: Mapping[str, Extra], first: Array, reward: Array) -> dict[str, Array]:
    """Their values at each step of one env."""
    start = {name: jnp.asarray(extra.zeros()) for name, extra in extras.items()}
    return jax.lax.scan(lambda before, row: (advance(extras, before, *row),) * 2, start, (first, reward))[1]
