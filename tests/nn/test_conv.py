import flax.linen as nn
import jax
import numpy as np
import pytest

from border_jax import backend
from border_jax.nn.layers import square_conv


def outputs_and_gradients(module, params, images):
    def loss(params, images):
        outputs = module.apply(params, images)
        return (outputs**2).sum(), outputs

    (_, outputs), gradients = backend.current().value_and_grad(lambda both: loss(*both), (params, images))
    return gradients, outputs


@pytest.mark.parametrize(("side", "stride", "height", "width"), [(8, 4, 19, 14), (4, 2, 8, 11), (3, 1, 5, 6)])
def test_it_equals_the_convolution_of_flax(side, stride, height, width):
    rng = np.random.default_rng(0)
    images = rng.normal(size=(2, height, width, 3)).astype(np.float32)
    weights = {"kernel": rng.normal(size=(side, side, 3, 5)), "bias": rng.normal(size=5)}
    ours, theirs = (
        jax.jit(outputs_and_gradients, static_argnums=0)(module, {"params": jax.tree.map(np.float32, weights)}, images)
        for module in (square_conv(5, side, stride), nn.Conv(5, (side, side), stride, "VALID"))
    )
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5 * np.abs(other).max())


def test_gradients_in_a_loop_keep_the_order_of_axes_that_a_cpu_is_fast_at():
    module, images = square_conv(5, 4, 2), np.ones((2, 8, 8, 3), np.float32)
    params = jax.eval_shape(module.init, jax.random.key(0), images)

    def descend(count, *start):
        return jax.lax.fori_loop(0, count, lambda _, inputs: outputs_and_gradients(module, *inputs)[0], start)

    program = jax.jit(descend).lower(2, params, images).compile().as_text()
    assert program.count("dim_labels=b01f_01io->b01f") == program.count("dim_labels=") >= 3
