"""DrQ's augmentation (Kostrikov et al., 2021)."""

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Key, Observation

_PADDING = 4


def shift(obs: Observation, key: Key) -> Observation:
    """Each image is padded with its edge, and cropped at a random place. A stack's frames move together."""

    def crop(images: Array, key: Key) -> Array:
        padded = jnp.pad(images, [(0, 0), (_PADDING, _PADDING), (_PADDING, _PADDING), (0, 0)], mode="edge")
        corners = jax.random.randint(key, (len(images), 2), 0, 2 * _PADDING + 1, jnp.int32)
        return jax.vmap(lambda one, at: jax.lax.dynamic_slice(one, (*at, jnp.int32(0)), images.shape[1:]))(
            padded, corners
        )

    parts, structure = jax.tree.flatten(obs)
    moved = [crop(part, jax.random.fold_in(key, i)) if part.ndim == 4 else part for i, part in enumerate(parts)]
    return jax.tree.unflatten(structure, moved)
