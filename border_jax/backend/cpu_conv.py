"""A convolution with gradients that a CPU is fast at.

Inside a compiled loop, XLA's CPU backend has good kernels only for convolutions with their axes in the standard order.
Its own gradient of a kernel has another, and makes an Atari update several times slower.
"""

from functools import cache, partial

import jax
import jax.numpy as jnp
from jax import lax

from border_jax.core.types import Array


@cache
def compiler_options() -> dict[str, str | bool]:
    """Leaves convolutions to Eigen, which shares them among threads better than YNNPACK does."""
    fusions = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    options: dict[str, str | bool] = {"xla_cpu_experimental_ynn_fusion_type": fusions}
    try:
        jax.jit(lambda: 0).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may drop it.
        return {}
    return options


def _standard(images: Array, kernel: Array, stride: int = 1, dilation: int = 1) -> Array:
    axes = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(images, kernel, (stride, stride), "VALID", None, (dilation, dilation), axes)


def _kernel_gradient(images: Array, gradient: Array, side: int, stride: int) -> Array:
    """A convolution in which the batch and the channels trade places. The barrier keeps the transposes out of it."""
    images, gradient = lax.optimization_barrier((images.transpose(3, 1, 2, 0), gradient.transpose(1, 2, 0, 3)))
    return lax.optimization_barrier(_standard(images, gradient, dilation=stride))[:, :side, :side].transpose(1, 2, 0, 3)


def _image_gradient(gradient: Array, kernel: Array, shape: tuple[int, ...], stride: int) -> Array:
    """Each square of `stride` by `stride` pixels is treated as one pixel, so no work goes to inserted zeros."""
    (size, height, width, channels), span = shape, len(kernel) // stride
    flipped = kernel.reshape(span, stride, span, stride, channels, -1)[::-1, :, ::-1].transpose(0, 2, 5, 1, 3, 4)
    padded = jnp.pad(gradient, [(0, 0), (span - 1, span - 1), (span - 1, span - 1), (0, 0)])
    squares = _standard(*lax.optimization_barrier((padded, flipped.reshape(span, span, kernel.shape[-1], -1))))
    _, rows, columns, _ = squares.shape
    pixels = squares.reshape(size, rows, columns, stride, -1).swapaxes(2, 3).reshape(size, rows * stride, -1, channels)
    return jnp.pad(pixels, [(0, 0), (0, height - rows * stride), (0, width - columns * stride), (0, 0)])


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def with_fast_gradients(images: Array, kernel: Array, stride: int) -> Array:
    return _standard(images, kernel, stride)


def _backward(stride: int, inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    images, kernel = inputs
    return (
        _image_gradient(gradient, kernel, images.shape, stride),
        _kernel_gradient(images, gradient, len(kernel), stride),
    )


with_fast_gradients.defvjp(
    lambda images, kernel, stride: (_standard(images, kernel, stride), (images, kernel)), _backward
)
