"""Estimates over seeds, with 95% intervals."""

from typing import Any, NamedTuple

import numpy as np

from border_jax.errors import import_extra

_CONFIDENCE = 0.95
_RESAMPLES = 20_000


class Estimate(NamedTuple):
    """The bounds are NaN where there is no interval, as with one seed."""

    center: Any
    low: Any
    high: Any


def mean_interval(values: np.ndarray) -> Estimate:
    """The mean over the first axis, with Student's t interval."""
    count = len(values)
    with np.errstate(invalid="ignore"):
        mean = values.mean(axis=0)
        if count == 1:
            return Estimate(mean, mean * np.nan, mean * np.nan)
        quantile = import_extra("scipy.special", "plot").stdtrit(count - 1, (1 + _CONFIDENCE) / 2)
        margin = quantile * values.std(axis=0, ddof=1) / np.sqrt(count)
        return Estimate(mean, mean - margin, mean + margin)


def iqm_interval(values: np.ndarray) -> Estimate:
    """The mean of the middle half, with a percentile bootstrap interval that is the same on every call."""
    stats = import_extra("scipy.stats", "plot")

    def iqm(sample: np.ndarray, axis: int = 0) -> Any:
        return stats.trim_mean(sample, 0.25, axis=axis)

    if len(values) == 1 or not np.isfinite(values).all():
        return Estimate(iqm(values), np.nan, np.nan)
    result = stats.bootstrap(
        [np.sort(values)],
        iqm,
        n_resamples=_RESAMPLES,
        confidence_level=_CONFIDENCE,
        method="percentile",
        rng=0,
    )
    return Estimate(iqm(values), *result.confidence_interval)


STATISTICS = {"mean": mean_interval, "iqm": iqm_interval}
