"""What the rewards give no evidence for fades from the critic, so that it does not learn their noise by heart."""

from typing import Any, cast

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Batch
from border_jax.transforms.base import Link, Transform, Updated
from border_jax.transforms.horizon_view import N_STORED

_STANDARD_ERRORS = 2.0
_HEAD_START = 1_000  # The weights of a feature that is new start from 0, and need some updates to grow.
_LARGEST_SHARE = 0.06  # Adam's steps have a limit, so on a small log a stronger pull would beat any evidence.


class Shrinkage(Transform):
    """Weight decay for the critic, and a group lasso on its first layer, for decisions with no future.

    Adam moves a weight by about `learning_rate * sqrt(batch / transitions)` for each standard error of evidence that
    replay holds. Pulling a feature's weights towards 0 at twice that speed drops it unless the evidence is stronger.
    The pull weakens as a feature nears the largest, so those that matter keep their weights. Where there is a
    future it does nothing, since each backup would then add to the bias.
    """

    def update(self, state: None, batch: Batch, link: Link) -> Updated:
        states, info = link.call_next(batch, link.key)
        n_stored, has_future = link.reduce(jnp.stack([batch.extras[N_STORED][0], batch.discount.max()]), jax.lax.pmax)
        share = jnp.minimum(len(batch.reward) / n_stored, _LARGEST_SHARE)
        standard_error = cast(float, self.agent.learning_rate) * jnp.sqrt(share)
        pull = jnp.where((has_future > 0) | (link.step < _HEAD_START), 0, _STANDARD_ERRORS * standard_error)

        def shrunk(path: Any, kernel: Array) -> Array:
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            if not name.endswith("torso.dense_0.kernel"):
                return kernel * (1 - pull) if name.endswith(".kernel") else kernel
            size = jnp.sqrt((kernel**2).mean(1, keepdims=True)) + 1e-12
            return kernel * jnp.maximum(1 - pull * (1 + 1 / size - 1 / size.max()), 0)

        models = states["models"]
        critic = models.critic._replace(params=jax.tree.map_with_path(shrunk, models.critic.params))
        return states | {"models": models._replace(critic=critic)}, info
