"""A memory over the steps of an episode."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from border_jax.core.types import Array, Observation
from border_jax.nn.layers import Dense
from border_jax.nn.modules import Flatten

_IMAGE_FEATURES = 128


class Recurrent(nn.Module):
    """Turns observations, `[batch * time]`, into their features and what is remembered of them.

    The present observation also bypasses the memory (Ni et al., 2022).
    """

    cell: Any  # It is `gru`, `lstm`, or a Flax cell.
    size: int
    horizon: int  # Its units start with time scales of up to so many steps (Tallec and Ollivier, 2018).
    encoder: nn.Module | None

    @nn.compact
    def __call__(self, obs: Observation, before: Array, carry: Array | None, train: bool) -> tuple[Array, Array]:
        """`before` is `[batch, time, ...]`: the action, and perhaps the reward, that led to each observation."""
        seen = Flatten(self.encoder, name="images")(obs, train)
        if any(part.ndim == 4 for part in jax.tree.leaves(obs)):
            seen = jnp.tanh(nn.LayerNorm(use_fast_variance=False)(Dense(_IMAGE_FEATURES)(seen)))
        seen = seen.reshape(*before.shape[:2], -1)
        x = nn.relu(Dense(self.size, name="embedding")(jnp.concatenate([seen, before], axis=-1)))
        carry, outputs = (self._gated if isinstance(self.cell, str) else self._by_users_cell)(x, carry)
        return jnp.concatenate([seen, outputs], axis=-1), carry

    def _gated(self, x: Array, carry: Array | None) -> tuple[Array, Array]:
        """Flax's cells take six or eight products a step. This takes one, with the inputs' outside the loop."""
        gru = self.cell == "gru"
        inputs = Dense((3 if gru else 4) * self.size, name="inputs")(x)
        kernel = self.param("kernel", nn.initializers.orthogonal(), (self.size, inputs.shape[-1]), jnp.float32)
        keeping = np.linspace(0, np.log(self.horizon), self.size, dtype=np.float32)

        def gru_step(h: Array, own: Array) -> tuple[Array, Array]:
            (keep, reset, new), earlier = jnp.split(own, 3, -1), jnp.split(h @ kernel, 3, -1)
            keep, reset = nn.sigmoid(keep + earlier[0] + keeping), nn.sigmoid(reset + earlier[1])
            h = keep * h + (1 - keep) * jnp.tanh(new + reset * earlier[2])
            return h, h

        def lstm_step(carry: Array, own: Array) -> tuple[Array, Array]:
            c, h = jnp.split(carry, 2, -1)
            keep, admit, new, show = jnp.split(own + h @ kernel, 4, -1)
            c = nn.sigmoid(keep + keeping) * c + nn.sigmoid(admit - keeping) * jnp.tanh(new)
            h = nn.sigmoid(show) * jnp.tanh(c)
            return jnp.concatenate([c, h], axis=-1), h

        step = gru_step if gru else lstm_step
        carry = jnp.zeros((len(x), (1 if gru else 2) * self.size), x.dtype) if carry is None else carry
        if x.shape[1] == 1:  # Acting, and ONNX, need no loop.
            carry, output = step(carry, inputs[:, 0])
            return carry, output[:, None]
        carry, outputs = jax.lax.scan(step, carry, inputs.swapaxes(0, 1))
        return carry, outputs.swapaxes(0, 1)

    def _by_users_cell(self, x: Array, flat: Array | None) -> tuple[Array, Array]:
        shapes = jax.eval_shape(lambda: self.cell.initialize_carry(jax.random.key(0), x.shape[-1:]))
        zeros, unravel = ravel_pytree(jax.tree.map(lambda part: jnp.zeros(part.shape, x.dtype), shapes))
        carry = jax.vmap(unravel)(jnp.tile(zeros, (len(x), 1)) if flat is None else flat)
        if x.shape[1] == 1:
            carry, output = self.cell(carry, x[:, 0])
            outputs = output[:, None]
        else:
            options: Any = {"variable_broadcast": "params", "split_rngs": {"params": False}}
            unroll = nn.scan(lambda cell, *step: cell(*step), in_axes=1, out_axes=1, **options)
            carry, outputs = unroll(self.cell, carry, x)
        return jax.vmap(lambda one: ravel_pytree(one)[0])(carry), outputs
