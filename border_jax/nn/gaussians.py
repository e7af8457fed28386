"""The action distributions of Gaussian actors."""

import math

import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Key

# Below this a likelihood of dataset actions, which often sit on a bound, grows without limit.
_MIN_LOG_STD_FOR_DATA = -5.0


def gaussian_log_prob(noise: Array, log_std: Array) -> Array:
    """Return the log density `noise` standard deviations from the mean, summed over the last axis."""
    return (-0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)


def squashed_sample(mean: Array, log_std: Array, noise: Array) -> tuple[Array, Array]:
    """tanh of a Gaussian sample, and its log-probability (Haarnoja et al., 2018, appendix C)."""
    raw = mean + jnp.exp(log_std) * noise
    # This is log(1 - tanh(x)^2), in a form that stays exact where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))
    return jnp.tanh(raw), gaussian_log_prob(noise, log_std) - log_slope.sum(-1)


def bounded_mean_sample(mean: Array, log_std: Array, noise: Array) -> Array:
    """Draw from a Gaussian around tanh(mean), and clip the result to the bounds.

    Args:
        mean: The means before their tanh, as `[batch, dimension]`.
        log_std: The logs of the standard deviations.
        noise: Standard Gaussian draws of the same shape.
    """
    return jnp.clip(jnp.tanh(mean) + jnp.exp(jnp.maximum(log_std, _MIN_LOG_STD_FOR_DATA)) * noise, -1, 1)


def bounded_mean_log_prob(mean: Array, log_std: Array, action: Array) -> Array:
    """Return the log density under a Gaussian around tanh(mean). Unlike a squashed one, it is finite on the bounds.

    Args:
        mean: The means before their tanh, as `[batch, dimension]`.
        log_std: The logs of the standard deviations.
        action: Actions within [-1, 1].
    """
    log_std = jnp.maximum(log_std, _MIN_LOG_STD_FOR_DATA)
    return gaussian_log_prob((action - jnp.tanh(mean)) * jnp.exp(-log_std), log_std)


def squashed_draw(mean: Array, log_std: Array, key: Key) -> tuple[Array, Array]:
    """Draw the tanh of a Gaussian sample, and return it with the log of its density.

    Args:
        mean: The means before their tanh, as `[batch, dimension]`.
        log_std: The logs of the standard deviations.
        key: A random key.
    """
    return squashed_sample(mean, log_std, jax.random.normal(key, mean.shape, mean.dtype))
