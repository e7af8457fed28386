"""Estimates over seeds, with 95% intervals."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from border_jax.errors import import_extra

_CONFIDENCE = 0.95
_RESAMPLES = 20_000
_VALUES_AT_ONCE = 2**21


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


def aggregate(tasks: Sequence[np.ndarray], stat: str, resamples: int = _RESAMPLES) -> Estimate:
    """The IQM of all runs, or the mean of the tasks' means (Agarwal et al., 2021). Each task has a score a seed."""

    def over_tasks(*samples: np.ndarray) -> np.ndarray:
        if stat == "mean":
            return np.mean([sample.mean(-1) for sample in samples], axis=0)
        runs = np.sort(np.concatenate(samples, -1), -1)
        cut = runs.shape[-1] // 4
        return runs[..., cut : runs.shape[-1] - cut].mean(-1)

    return _stratified_bootstrap(over_tasks, tasks, resamples, sum(map(len, tasks)))


def probability_of_improvement(tasks: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> Estimate:
    """That a run beats one of the `others` on a task drawn at random. A tie counts half."""

    def over_tasks(*samples: np.ndarray) -> np.ndarray:
        pairs = zip(samples[: len(tasks)], samples[len(tasks) :], strict=True)
        return np.mean([(np.sign(x[..., None] - y[..., None, :]).mean((-2, -1)) + 1) / 2 for x, y in pairs], axis=0)

    n_pairs = sum(len(x) * len(y) for x, y in zip(tasks, others, strict=True))
    return _stratified_bootstrap(over_tasks, [*tasks, *others], _RESAMPLES, n_pairs)


def _stratified_bootstrap(
    statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray], resamples: int, size: int
) -> Estimate:
    """Seeds are drawn within each stratum. `size` is how many values the statistic holds for one resample."""
    if not all(np.isfinite(stratum).all() for stratum in strata):
        return Estimate(np.nan, np.nan, np.nan)  # trimming would hide a run that failed
    strata = [np.sort(stratum) for stratum in strata]
    center = float(statistic(*strata))
    if min(map(len, strata)) == 1:
        return Estimate(center, np.nan, np.nan)
    random, batch = np.random.default_rng(0), max(1, _VALUES_AT_ONCE // size)
    estimates = [
        statistic(*(random.choice(stratum, (min(batch, resamples - done), len(stratum))) for stratum in strata))
        for done in range(0, resamples, batch)
    ]
    low, high = np.quantile(np.concatenate(estimates), [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
    return Estimate(center, float(low), float(high))
