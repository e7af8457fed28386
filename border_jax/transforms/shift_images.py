"""Random shifts of images, while learning alone (Kostrikov et al., 2021)."""

import jax

from border_jax.core.types import Batch
from border_jax.nn.augment import shift
from border_jax.transforms.base import Link, Transform, Updated

_AUGMENT = 2**30 + 1  # It is folded into a key, and lies beyond any split of that.


class ShiftImages(Transform):
    """Moves each image of a batch by a few pixels."""

    def update(self, state: None, batch: Batch, link: Link) -> Updated:
        obs, next_obs = shift((batch.obs, batch.next_obs), jax.random.fold_in(link.key, _AUGMENT))
        return link.call_next(batch._replace(obs=obs, next_obs=next_obs), link.key)
