"""Standardising the vector part of observations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Array, Reduce

CLIP, LINEAR = 10.0, 3.0
_WILD = LINEAR + np.log1p(30 - LINEAR)  # This is where robust scaling puts a value of 30 deviations.
GAUSSIAN_DISTANCE = 0.749  # The geometric mean of the distance between two draws of a standard Gaussian.
_LEAST_LOG_RATIO = -3.0  # Rows that differ by a mere jitter must not shrink the spread to nothing.
_PAIRS = 20_000
_MIDDLE, _GAUSSIAN_MIDDLE = (0.2, 0.8), 1.683  # Those quantiles of a standard Gaussian are so far apart.
# Old batches fade, so that the statistics follow what replay holds now.
_MEMORY_IN_BATCHES = 1_000
_ROBUST_MEMORY_IN_BATCHES = 125  # Robust statistics see only one batch in eight.
_RESOLUTION = 2**-20  # What varies by less than this share of its size is float32's rounding.
_CONSTANT_BELOW, _LEAST_DEVIATION = 1e-12, 1e-3


def relative_deviation(mean: Any, variance: Any, xp: Any = jnp) -> Any:
    """Return the deviation with no absolute floor, so that a change of units changes no bit.

    It is 0 for a feature that never moved.
    """
    return xp.where(variance > 0, xp.maximum(xp.sqrt(variance), _RESOLUTION * abs(mean)), 0)


def floored_deviation(mean: Any, variance: Any, xp: Any = jnp) -> Any:
    """Return the deviation for `normalize_obs: true`. A feature that never moved is left unscaled."""
    return xp.where(variance < _CONSTANT_BELOW, 1, xp.maximum(xp.sqrt(variance), _LEAST_DEVIATION))


def faded(old: Any, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """The `mean`, `variance` and `n_batches` of `old`, after one more batch."""
    n_batches = jnp.minimum(old.n_batches + 1, _MEMORY_IN_BATCHES)
    rate, shift = 1 / n_batches, mean - old.mean
    return old.mean + rate * shift, (1 - rate) * (old.variance + rate * shift**2) + rate * variance, n_batches


def moments(x: Array, reduce: Reduce) -> tuple[Array, Array]:
    """Return the mean and the variance.

    They are taken around a value of the batch, so a constant has a variance of 0.
    """
    origin = reduce(x[0], jax.lax.pmax)
    mean = origin + reduce((x - origin).mean(0))
    return mean, reduce(((x - mean) ** 2).mean(0))


def robustly_faded(old: Any, x: Array, reduce: Reduce) -> tuple[Array, Array, Array]:
    """Return a centre, a squared spread and `n_batches` that wild values cannot move, after one more batch.

    The centre is a mean of medians. The spread is the geometric mean of the distances between rows that differ, so
    it is also right for a feature that is mostly 0. For a Gaussian they are its mean and its deviation.
    """
    n_batches = jnp.minimum(old.n_batches + 1, _ROBUST_MEMORY_IN_BATCHES)
    medians = _median_of_three(_median_of_three(x, max(len(x) // 3, 1)), max(len(x) // 9, 1))
    centre = old.mean + (moments(medians, reduce)[0] - old.mean) / n_batches

    distances = jnp.abs(x - (others(x) if len(x) > 1 else centre)) / GAUSSIAN_DISTANCE
    has_varied = old.variance > 0
    # Only ratios pass through the logarithm, so a change of units by a power of two changes no bit.
    spread = jnp.where(has_varied, jnp.sqrt(old.variance), reduce(distances.max(0), jax.lax.pmax))
    logs = jnp.maximum(jnp.log(distances / spread), jnp.where(has_varied, _LEAST_LOG_RATIO, -jnp.inf))
    total, count = reduce(jnp.stack([jnp.where(distances > 0, logs, 0), distances > 0]).sum(1))
    change = jnp.where(count > 0, total / count, 0) / jnp.where(has_varied, n_batches, 1)
    return centre, (spread * jnp.exp(change)) ** 2, n_batches


def is_wild(standardised: Array) -> Array:
    """Return which readings lie too far out to be believed."""
    return jnp.abs(standardised) > np.float32(_WILD)


def others(x: Array) -> Array:
    """Return another row for each row. A fixed stride would pair the same steps of a batch's sequences."""
    order = np.random.RandomState(0).permutation(len(x))
    return x[np.roll(order, 1)[np.argsort(order)]]


def _median_of_three(x: Array, stride: int) -> Array:
    before, after = jnp.roll(x, stride, 0), jnp.roll(x, -stride, 0)
    return jnp.clip(x, jnp.minimum(before, after), jnp.maximum(before, after))


def robust_moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the squared spread of a dataset's features, in the sense of `robustly_faded`."""
    one, other = (rows[index] for index in np.random.RandomState(0).randint(len(rows), size=(2, _PAIRS)))
    centre, largest = np.median(one, axis=0), np.ptp(rows, axis=0).astype(np.float64)
    ratios = np.abs(one - other.astype(np.float64)) / np.where(largest > 0, largest, 1)
    # A feature that differs too seldom to show in any pair gets its range.
    mean_log = np.log(np.where(ratios > 0, ratios, 1)).sum(0) / np.maximum((ratios > 0).sum(0), 1)
    # A poor rule may sit in one state for most of its log, and the jitter there says nothing about the other states.
    of_the_middle = np.ptp(np.quantile(one, _MIDDLE, axis=0, method="nearest").astype(np.float64), axis=0)
    spread = np.maximum(largest * np.exp(mean_log) / GAUSSIAN_DISTANCE, of_the_middle / _GAUSSIAN_MIDDLE)
    return centre.astype(np.float32), np.square(spread).astype(np.float32)


class Normalizer(NamedTuple):
    mean: Array
    variance: Array
    n_batches: Array
    deviation: Array  # It is kept, so that a policy scales as it did in training. A feature with 0 is ignored.

    def __call__(self, x: Array, log_tails: bool = False) -> Array:
        """Return `x` standardised. With `log_tails`, it grows by its logarithm beyond `LINEAR` deviations."""
        x = (x - self.mean) / jnp.where(self.deviation > 0, self.deviation, jnp.inf)
        if log_tails:
            beyond = jnp.log1p(jnp.maximum(jnp.abs(x) - LINEAR, 0))
            x = jnp.clip(x, -LINEAR, LINEAR) + jnp.where(x < 0, -beyond, beyond)
        return jnp.clip(x, -CLIP, CLIP)
