"""Flax's dense and convolutional layers, on the backend's kernels and in the agent's `compute_dtype`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from border_jax import backend
from border_jax.core.types import Array

# PyTorch's default scale, which the published settings of these agents were tuned with.
KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_halved = ContextVar("halved", default=False)


@contextmanager
def computing_in(dtype: str, learning: bool = True) -> Iterator[None]:
    """JAX's own setting reaches the gradients and users' layers too. It is only a permission, so ours also cast."""
    halved = dtype == "bfloat16"
    if halved == _halved.get():
        yield
        return
    before = _halved.set(halved)
    try:
        # A CPU refuses that permission for a product with one row.
        permitted = halved and (learning or jax.default_backend() != "cpu")
        with jax.default_matmul_precision("BF16_BF16_F32" if permitted else None):
            yield
    finally:
        _halved.reset(before)


def _dot_general(x: Array, kernel: Array, *dimensions: Any, **options: Any) -> Array:
    rows = x.reshape(-1, len(kernel))
    if _halved.get():
        product = jnp.matmul(rows.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16), preferred_element_type=x.dtype)
    else:
        product = backend.current().dense(rows, kernel)
    return product.reshape(*x.shape[:-1], kernel.shape[1])


def _convolve(images: Array, kernel: Array, strides: tuple[int, int], *padding: Any, **options: Any) -> Array:
    dtype = jnp.bfloat16 if _halved.get() else images.dtype
    return backend.current().convolve(images.astype(dtype), kernel.astype(dtype), strides[0]).astype(images.dtype)


Dense = partial(nn.Dense, kernel_init=KERNEL_INIT, dot_general=_dot_general)


def square_conv(filters: int, side: int, stride: int) -> nn.Module:
    """Return a convolution with a square kernel and no padding. `stride` must divide `side`."""
    return nn.Conv(filters, (side, side), stride, "VALID", kernel_init=KERNEL_INIT, conv_general_dilated=_convolve)
