"""Putting the seeds of an experiment on one x axis."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from border_jax.analysis.events import last_of_each
from border_jax.analysis.pooling import STEP, Log
from border_jax.analysis.statistics import Interval, aggregate, mean_interval
from border_jax.analysis.study import Study
from border_jax.errors import ConfigError

logger = logging.getLogger(__name__)

_MAX_POOLED_POINTS = 5000
_NOTABLE_LOSS_OF_RANGE = 0.1
_AGGREGATE_POINTS, _AGGREGATE_RESAMPLES = 101, 2_000
_Points = tuple[np.ndarray, np.ndarray]


class Curve(NamedTuple):
    name: str
    n_seeds: int
    x: np.ndarray
    y: Interval


def needed_tags(x: str, y: str) -> list[str]:
    return [y] if x == STEP else [y, x]


def pooled_curve(
    name: str,
    logs: Sequence[Log],
    x: str,
    y: str,
    n_samples: int | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Curve:
    """The mean over seeds, interpolated linearly, where every seed has data. Nothing is extrapolated."""
    seeds = [_points(log, x, y) for log in logs]
    grid = _shared_grid(name, x, seeds, _MAX_POOLED_POINTS if seeds[1:] else None)
    low = grid[0] if lower_bound is None else max(grid[0], lower_bound)
    high = grid[-1] if upper_bound is None else min(grid[-1], upper_bound)
    if low > high:
        raise ConfigError(f"{name!r} covers {x} {grid[0]:g} to {grid[-1]:g}, and none of that is within the bounds")
    grid = np.linspace(low, high, n_samples) if n_samples else np.unique(grid.clip(low, high))
    return Curve(name, len(seeds), grid, mean_interval(_interpolated(grid, seeds)))


def aggregate_curves(study: Study, x: str, y: str) -> tuple[list[Curve], bool]:
    """Return each method's IQM over all runs, and whether x is now a percentage, since the tasks' budgets differ."""
    runs = {
        method.name: [[_points(log, x, y) for log in by_task[task]] for task in study.tasks]
        for method, by_task in study.methods.items()
        if len(by_task) == len(study.tasks) and not method.unfinished
    }
    budgets = np.array([max(xs[-1] for seeds in task for xs, _ in seeds) for task in zip(*runs.values(), strict=True)])
    in_percent = bool(runs) and 0 < budgets.min() < (1 - _NOTABLE_LOSS_OF_RANGE) * budgets.max()
    curves = []
    for name, tasks in runs.items():
        if in_percent:
            tasks = [[(100 * xs / end, ys) for xs, ys in seeds] for seeds, end in zip(tasks, budgets, strict=True)]
        grid = _shared_grid(name, x, [seed for seeds in tasks for seed in seeds], _AGGREGATE_POINTS)
        iqm = aggregate([_interpolated(grid, seeds) for seeds in tasks], "iqm", _AGGREGATE_RESAMPLES)
        curves.append(Curve(name, sum(map(len, tasks)), grid, iqm))
    return curves, in_percent


def _shared_grid(name: str, x: str, seeds: Sequence[_Points], max_points: int | None) -> np.ndarray:
    """Every x that some seed logged, within the range that all of them cover."""
    logged = np.concatenate([xs for xs, _ in seeds])
    start, end = max(xs[0] for xs, _ in seeds), min(xs[-1] for xs, _ in seeds)
    if start > end:
        raise ConfigError(
            f"the seeds of {name!r} share no range of {x}: one ends at {end:g}, and another starts at {start:g}"
        )
    if end - start < (1 - _NOTABLE_LOSS_OF_RANGE) * np.ptp(logged):
        logger.warning("%s: drawn only for %s %g to %g, which all its seeds cover", name, x, start, end)
    grid = np.unique(logged.clip(start, end))
    return np.linspace(start, end, max_points) if max_points and len(grid) > max_points else grid


def _interpolated(grid: np.ndarray, seeds: Sequence[_Points]) -> np.ndarray:
    return np.stack([np.interp(grid, *seed) for seed in seeds], axis=-1)


def _points(log: Log, x: str, y: str) -> _Points:
    """One seed's points, in ascending order of x. A non-finite y becomes a gap."""
    series = log.scalars[y].by_step()
    xs = series.step.astype(float)
    if x != STEP:
        axis = log.scalars[x].by_step()
        xs = np.interp(xs, axis.step, axis.value, left=np.nan, right=np.nan)
    placed = np.isfinite(xs)
    xs, ys = xs[placed], series.value[placed]
    if not len(xs):
        raise ConfigError(f"{log.folder} has no {x!r} at or around the steps of {y!r}; draw against {STEP!r}")
    chosen = last_of_each(xs)
    if len(chosen) == 1 < len(xs):
        raise ConfigError(f"{x!r} is always {xs[0]:g} in {log.folder}; draw against {STEP!r}")
    return xs[chosen], np.where(np.isfinite(ys), ys, np.nan)[chosen]
