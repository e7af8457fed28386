"""Estimates over seeds, with 95% intervals. Seeds are the last axis of every array."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from border_jax.errors import import_extra

_UPPER_QUANTILE = 0.975
_RESAMPLES = 20_000
_RESAMPLES_AT_ONCE = 200


class Interval(NamedTuple):
    """A point estimate and its confidence interval. The bounds are NaN where there is one seed."""

    center: Any
    low: Any
    high: Any

    @property
    def bounds(self) -> list[float] | None:
        """The interval of a single number, as JSON holds it."""
        return None if np.isnan(self.low) else [float(self.low), float(self.high)]


def mean_interval(seeds: np.ndarray, effective: float | None = None, best_of: int = 1) -> Interval:
    """Student's, with the freedom of so many `effective` values, and wider for one that was chosen as the best."""
    from scipy.special import stdtrit  # It comes with JAX, and is slow to import.

    count = seeds.shape[-1]
    with np.errstate(invalid="ignore"):
        mean = seeds.mean(-1)
        if count == 1:
            return Interval(mean, mean * np.nan, mean * np.nan)
        quantile = stdtrit((effective or count) - 1, 1 - (1 - _UPPER_QUANTILE) / best_of)
        margin = quantile * seeds.std(-1, ddof=1) / np.sqrt(count)
        return Interval(mean, mean - margin, mean + margin)


def aggregate(tasks: Sequence[np.ndarray], stat: str, resamples: int = _RESAMPLES) -> Interval:
    """The IQM of all runs, or the mean of the tasks' means (Agarwal et al., 2021)."""
    if stat == "mean" and len(tasks) == 1:
        return mean_interval(tasks[0])

    def over_tasks(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        if stat == "mean":
            return np.mean([sample.mean(axis) for sample in samples], axis=0)
        return import_extra("scipy.stats", "plot").trim_mean(np.concatenate(samples, axis), 0.25, axis=axis)

    return _bootstrap(over_tasks, tasks, resamples)


def probability_of_improvement(tasks: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> Interval:
    """Estimate the probability that a run beats one of the `others` on a task drawn at random. A tie counts half."""

    def over_tasks(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        pairs = zip(samples[: len(tasks)], samples[len(tasks) :], strict=True)
        return np.mean([(np.sign(x[..., None] - y[..., None, :]).mean((-2, -1)) + 1) / 2 for x, y in pairs], axis=0)

    return Interval(*np.clip(_bootstrap(over_tasks, [*tasks, *others], _RESAMPLES), 0, 1))


def _bootstrap(statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray], resamples: int) -> Interval:
    """Draws seeds within each stratum, in the same way on every call."""
    stats = import_extra("scipy.stats", "plot")
    finite = np.isfinite(np.concatenate(strata, -1)).all(-1)  # Trimming would hide a run that diverged.
    strata = [np.sort(np.where(finite[..., None], stratum, 0)) for stratum in strata]
    center, counts = statistic(*strata), np.array([stratum.shape[-1] for stratum in strata])
    bounds: list[Any] = [np.nan, np.nan]
    if (fewest := counts.min()) > 1:
        result = stats.bootstrap(
            strata, statistic, n_resamples=resamples, batch=_RESAMPLES_AT_ONCE, axis=-1, method="percentile", rng=0
        )
        # Percentiles of few seeds are too narrow: they lack Bessel's correction and Student's.
        t_over_z = stats.t.ppf(_UPPER_QUANTILE, (counts - 1).sum()) / stats.norm.ppf(_UPPER_QUANTILE)
        widening = np.sqrt(fewest / (fewest - 1)) * t_over_z
        bounds = [center + widening * (bound - center) for bound in result.confidence_interval]
    return Interval(*(np.where(finite, value, np.nan)[()] for value in [center, *bounds]))
