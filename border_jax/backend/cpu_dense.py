"""The three matrix products of a dense layer, arranged for small networks.

XLA's CPU kernels are slow on a product with a very short inner side, and on a transposed left operand.
With many seeds those two take a third of an update.
"""

import jax

from border_jax.core.types import Array

_MAX_UNROLLED = 4
_NARROW = 32


def product(left: Array, right: Array) -> Array:
    if len(right) > _MAX_UNROLLED:
        return left @ right
    first, *others = (left[:, i, None] * right[i] for i in range(len(right)))
    return sum(others, first)


@jax.custom_vjp
def with_fast_gradients(x: Array, kernel: Array) -> Array:
    return product(x, kernel)


def _backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    # The barrier makes XLA transpose one operand, a narrow one if there is one, rather than fold that into the product.
    # A folded product goes to Eigen, which hands it to another thread however small it is.
    if kernel.shape[1] < min(len(kernel), _NARROW):
        kernel_gradient = jax.lax.optimization_barrier(jax.lax.optimization_barrier(gradient.T) @ x).T
    else:
        kernel_gradient = jax.lax.optimization_barrier(x.T) @ gradient
    return product(gradient, kernel.T), kernel_gradient


with_fast_gradients.defvjp(lambda x, kernel: (product(x, kernel), (x, kernel)), _backward)
