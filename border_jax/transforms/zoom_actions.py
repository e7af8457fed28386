"""Continuous actions whose bounds are far wider than any good action."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from border_jax.core.types import Array, Batch, Key
from border_jax.nn.normalizer import robustly_faded
from border_jax.transforms.base import Link, Transform, Updated

_DEVIATIONS = 3.0
_NARROWEST = 0.003


class Zoom(NamedTuple):
    """A map of [-1, 1] onto itself. It is linear within `width` of the usual action, and logarithmic beyond."""

    mean: Array
    variance: Array
    n_batches: Array

    @property
    def width(self) -> Array:
        return jnp.maximum(_DEVIATIONS * jnp.where(self.variance > 0, jnp.sqrt(self.variance), 1), _NARROWEST)

    @property
    def ends(self) -> tuple[Array, Array]:
        """Where the two bounds lie on the logarithmic scale."""
        return -_arcsinh((1 + self.mean) / self.width), _arcsinh((1 - self.mean) / self.width)

    def zoomed(self, action: Array) -> Array:
        """Return actions as the agent sees them."""
        low, high = self.ends
        return 2 * (jnp.arcsinh((action - self.mean) / self.width) - low) / (high - low) - 1

    def unzoomed(self, action: Array) -> Array:
        """Return the actions that the agent's stand for."""
        low, high = self.ends
        growth = jnp.exp(low + (action + 1) / 2 * (high - low))
        return jnp.clip(self.mean + self.width * (growth - 1 / growth) / 2, -1, 1)


def _arcsinh(x: Array) -> Array:
    """It is for x of at least 0, and has only operations that ONNX export knows."""
    return jnp.log(x + jnp.sqrt(x * x + 1))


class ZoomActions(Transform):
    """Gives most of the agent's range of actions to those that the run has been taking. All stay within reach.

    The networks' precision and the noise of exploration then follow the size of a good action, and not the bounds.
    """

    def init(self, key: Key) -> Zoom:
        zeros = jnp.zeros(self.agent.spec.action.n_continuous, jnp.float32)
        return Zoom(zeros, zeros, jnp.zeros((), jnp.float32))

    def action_for_env(self, state: Zoom, action: Array) -> Array:
        return self._on_continuous_part(state.unzoomed, action)

    def fit(self, state: Zoom, batch: Batch, link: Link) -> Zoom:
        continuous = self.agent.spec.action.split(batch.action)[1]
        return Zoom(*robustly_faded(state, continuous, link.reduce))

    def update(self, state: Zoom, batch: Batch, link: Link) -> Updated:
        state = link.now_and_then(lambda old: self.fit(old, batch, link), state)
        action, extras = self._on_continuous_part(state.zoomed, batch.action), dict(batch.extras)
        if "next_action" in extras:
            extras["next_action"] = self._on_continuous_part(state.zoomed, extras["next_action"])
        states, info = link.call_next(batch._replace(action=action, extras=extras), link.key)
        return states | {self.name: state}, info

    def _on_continuous_part(self, change: Any, action: Array) -> Array:
        discrete, continuous = self.agent.spec.action.split(action)
        return self.agent.spec.action.join(discrete, change(continuous))
