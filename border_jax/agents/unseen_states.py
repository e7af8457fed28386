"""Making up states that a log lacks, so that an agent can be held to the log's actions there."""

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Key

_REACH, _GAP = 3.0, 1.0  # These are in deviations of a feature.
_FEATURES_MOVED = 1.5


def made_up_states(obs: Array, count: int, key: Key) -> tuple[Array, Array]:
    """Move a few features of the first rows of a batch, and say which of the results lie far from all of its rows.

    Args:
        obs: A batch of standardised observations.
        count: The number of states to make up.
        key: A random key.
    """
    (choice_key, move_key), first = jax.random.split(key), obs[:count]
    is_moved = jax.random.bernoulli(choice_key, min(_FEATURES_MOVED / obs.shape[1], 1.0), first.shape)
    made_up = first + is_moved * _REACH * jax.random.normal(move_key, first.shape, obs.dtype)
    # Distances grow with the number of features, so a made-up state is compared with its real one.
    to_another = jnp.where(jnp.eye(count, len(obs), dtype=bool), jnp.inf, _squared_distances(first, obs)).min(1)
    return made_up, _squared_distances(made_up, obs).min(1) > _GAP**2 + 2 * to_another


def _squared_distances(rows: Array, others: Array) -> Array:
    return (rows**2).sum(1)[:, None] + (others**2).sum(1) - 2 * rows @ others.T
