"""Flax's dense layer, with its three matrix products arranged for small networks.

XLA's CPU kernels are slow on a product with a very short inner side, and on a transposed left operand.
With many seeds those two take a third of an update.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax

from border_jax.core.types import Array

_MAX_UNROLLED = 4

# PyTorch's default scale, which the published settings of these agents were tuned with.
KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def _product(left: Array, right: Array) -> Array:
    if len(right) > _MAX_UNROLLED:
        return left @ right
    first, *others = (left[:, i, None] * right[i] for i in range(len(right)))
    return sum(others, first)


@jax.custom_vjp
def _apply_kernel(x: Array, kernel: Array) -> Array:
    return _product(x, kernel)


def _backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    # The barrier makes XLA transpose the narrower operand, rather than fold that into the product.
    if kernel.shape[1] < kernel.shape[0]:
        kernel_gradient = (jax.lax.optimization_barrier(gradient.T) @ x).T
    else:
        kernel_gradient = jax.lax.optimization_barrier(x.T) @ gradient
    return _product(gradient, kernel.T), kernel_gradient


_apply_kernel.defvjp(lambda x, kernel: (_product(x, kernel), (x, kernel)), _backward)


def _dot_general(x: Array, kernel: Array, *dimensions: Any, **options: Any) -> Array:
    return _apply_kernel(x.reshape(-1, len(kernel)), kernel).reshape(*x.shape[:-1], kernel.shape[1])


Dense = partial(nn.Dense, kernel_init=KERNEL_INIT, dot_general=_dot_general)
