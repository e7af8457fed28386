"""FlashSAC's network: residual blocks with BatchNorm, and weights that keep their norm."""

import math

import flax.linen as nn
import jax.numpy as jnp

from border_jax.core.types import Array, Observation, PyTree
from border_jax.nn.layers import Dense
from border_jax.nn.modules import Flatten


class Residual(nn.Module):
    """FlashSAC's torso, of residual blocks with batch normalisation.

    Attributes:
        width: The number of features between two blocks.
        n_blocks: The number of blocks.
        expansion: How many times as wide a block is inside.
    """

    width: int
    n_blocks: int = 2
    expansion: int = 4

    @nn.compact
    def __call__(self, x: Observation, train: bool) -> Array:
        def linear(x: Array, width: int, name: str) -> Array:
            return Dense(width, use_bias=False, kernel_init=nn.initializers.normal(), name=name)(x)

        def norm(x: Array, name: str) -> Array:
            return nn.BatchNorm(not train, momentum=0.99, epsilon=1e-5, name=name)(x)

        x = linear(norm(Flatten(name="encoder")(x), "input_norm"), self.width, "embedding")
        for block in range(self.n_blocks):
            inner = nn.relu(norm(linear(x, self.expansion * self.width, f"expand_{block}"), f"expand_norm_{block}"))
            x += nn.relu(norm(linear(inner, self.width, f"project_{block}"), f"project_norm_{block}"))
        return nn.RMSNorm(name="output_norm")(x)


def unit_weights(weights: PyTree) -> PyTree:
    """Return the weights with a norm of 1 for each unit. A norm layer's scale and bias get the norm of ones.

    Args:
        weights: The parameters of a network, or a list of them.
    """
    if isinstance(weights, list):
        return list(map(unit_weights, weights))
    if not isinstance(weights, dict):
        return weights
    if "kernel" in weights:
        kernel = weights["kernel"]
        return weights | {"kernel": kernel / _norm((kernel**2).sum(tuple(range(kernel.ndim - 1))))}
    if "scale" in weights:
        factor = math.sqrt(weights["scale"].size) / _norm(sum((part**2).sum() for part in weights.values()))
        return {name: factor * part for name, part in weights.items()}
    return {name: unit_weights(part) for name, part in weights.items()}


def _norm(squares: Array | int) -> Array:
    return jnp.sqrt(jnp.maximum(squares, 1e-16))
