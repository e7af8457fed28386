"""Putting the seeds of an experiment on one x axis."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from border_jax.analysis.events import Series, last_of_each
from border_jax.analysis.pooling import STEP, Group
from border_jax.analysis.statistics import Estimate, aggregate, mean_interval
from border_jax.analysis.study import Study
from border_jax.errors import ConfigError

logger = logging.getLogger(__name__)

_MAX_POOLED_POINTS = 5000
_NOTABLE_LOSS_OF_RANGE = 0.1
_AGGREGATE_POINTS, _AGGREGATE_RESAMPLES = 101, 2_000


@dataclass(frozen=True)
class Curve:
    name: str
    n_seeds: int
    x: np.ndarray
    y: Estimate


def needed_tags(x: str, y: str) -> list[str]:
    return [y] if x == STEP else [y, x]


def pooled_curve(
    group: Group,
    x: str,
    y: str,
    n_samples: int | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Curve:
    """The mean over seeds, interpolated linearly, where every seed has data. Nothing is extrapolated."""
    seeds = [_points(folder, scalars, x, y) for folder, scalars in group.seeds.items()]
    starts, ends = [xs[0] for xs, _ in seeds], [xs[-1] for xs, _ in seeds]
    start, end = max(starts), min(ends)
    if start > end:
        raise ConfigError(
            f"the seeds of {group.name!r} share no range of {x}: one ends at {end:g}, and another starts at {start:g}"
        )
    if end - start < (1 - _NOTABLE_LOSS_OF_RANGE) * (max(ends) - min(starts)):
        logger.warning("%s: drawn only for %s %g to %g, which all its seeds cover", group.name, x, start, end)

    low = start if lower_bound is None else max(start, lower_bound)
    high = end if upper_bound is None else min(end, upper_bound)
    if low > high:
        raise ConfigError(f"{group.name!r} covers {x} {start:g} to {end:g}, and none of that is within the bounds")
    grid = np.unique(np.concatenate([xs for xs, _ in seeds]).clip(low, high))
    if n_samples is None and len(seeds) > 1 and len(grid) > _MAX_POOLED_POINTS:
        n_samples = _MAX_POOLED_POINTS
    if n_samples is not None:
        grid = np.linspace(low, high, n_samples)
    return Curve(group.name, len(seeds), grid, mean_interval(np.stack([np.interp(grid, *seed) for seed in seeds])))


def aggregate_curves(study: Study, x: str, y: str) -> tuple[list[Curve], bool]:
    """Each method's IQM over all runs, and whether x is now a percentage, since the tasks' budgets differ."""
    runs = {
        method: [
            [_points(folder, scalars, x, y) for folder, scalars in study.methods[method][task].seeds.items()]
            for task in study.tasks
        ]
        for method in study.complete()
    }
    budgets = np.array([max(xs[-1] for seeds in task for xs, _ in seeds) for task in zip(*runs.values(), strict=True)])
    in_percent = bool(runs) and 0 < budgets.min() < (1 - _NOTABLE_LOSS_OF_RANGE) * budgets.max()
    curves = []
    for method, tasks in runs.items():
        if in_percent:
            tasks = [[(100 * xs / end, ys) for xs, ys in seeds] for seeds, end in zip(tasks, budgets, strict=True)]
        axes = [xs for seeds in tasks for xs, _ in seeds]
        start, end = max(xs[0] for xs in axes), min(xs[-1] for xs in axes)
        if start > end:
            raise ConfigError(f"the runs of {method!r} share no range of {x}")
        grid = np.unique(np.concatenate(axes).clip(start, end))
        grid = grid if len(grid) <= _AGGREGATE_POINTS else np.linspace(start, end, _AGGREGATE_POINTS)
        values = [np.stack([np.interp(grid, *seed) for seed in seeds], axis=1) for seeds in tasks]
        estimates = [aggregate(at_x, "iqm", _AGGREGATE_RESAMPLES) for at_x in zip(*values, strict=True)]
        curves.append(Curve(method, len(axes), grid, Estimate(*np.transpose(estimates))))
    return curves, in_percent


def _points(folder: Path, scalars: dict[str, Series], x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
    """One seed's points, in ascending order of x. A non-finite y becomes a gap."""
    series = scalars[y].by_step()
    xs = series.step.astype(float)
    if x != STEP:
        axis = scalars[x].by_step()
        xs = np.interp(xs, axis.step, axis.value, left=np.nan, right=np.nan)
    placed = np.isfinite(xs)
    xs, ys = xs[placed], series.value[placed]
    if not len(xs):
        raise ConfigError(f"{folder} has no {x!r} at or around the steps of {y!r}; draw against {STEP!r}")
    chosen = last_of_each(xs)
    if len(chosen) == 1 < len(xs):
        raise ConfigError(f"{x!r} is always {xs[0]:g} in {folder}; draw against {STEP!r}")
    return xs[chosen], np.where(np.isfinite(ys), ys, np.nan)[chosen]
