"""Tables of final scores."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from border_jax.analysis.pooling import Group
from border_jax.analysis.statistics import STATISTICS, Estimate, aggregate, probability_of_improvement
from border_jax.analysis.study import Study
from border_jax.analysis.table_formats import FOR_READING, Cell, Numbers, as_csv, rounded, unrounded
from border_jax.errors import ConfigError, suggest

logger = logging.getLogger(__name__)
_ALL = "all"
_IMPROVEMENT = ["p_improvement", "p_ci_low", "p_ci_high"]


def final_scores(group: Group, tag: str) -> np.ndarray:
    """Each seed's value at its highest step."""
    series = [scalars[tag].by_step() for scalars in group.seeds.values()]
    steps = [each.step[-1] for each in series]
    if min(steps) != max(steps):
        logger.warning("%s: its seeds end at different steps, from %d to %d", group.name, min(steps), max(steps))
    return np.array([each.value[-1] for each in series], float)


def table_of_runs(scores: Mapping[str, np.ndarray], tag: str, stat: str, form: str, against: str | None = None) -> str:
    """A row for each name."""
    _check_baseline(against, scores)
    header = ["run", "seeds", f"{tag} ({stat})", "95% interval"] + ([f"P(> {against})"] if against else [])
    rows: list[list[Any]] = [header]
    if form == "csv":
        rows = [["run", "tag", "seeds", stat, "ci_low", "ci_high", *(_IMPROVEMENT if against else [])]]
    for name, seeds in scores.items():
        score = _estimate(seeds, stat)
        chance = (
            [None if name == against else probability_of_improvement([seeds], [scores[against]])] if against else []
        )
        if form == "csv":
            rows.append([name, tag, len(seeds), *_exact([score, *chance])])
        else:
            rows.append([name, len(seeds), *rounded(score), *map(_cell, chance)])
    return as_csv(rows) if form == "csv" else FOR_READING[form](rows)


def table_of_study(study: Study, tag: str, stat: str, form: str, against: str | None = None) -> str:
    """A row for each method and a column for each task. CSV has a line for each cell."""
    _check_baseline(against, study.methods)
    scores = {
        method: {task: final_scores(group, tag) for task, group in groups.items()}
        for method, groups in study.methods.items()
    }

    def chance(method: str, tasks: list[str]) -> list[Estimate | None]:
        if not against:
            return []
        if method == against or not set(tasks) <= scores[method].keys() & scores[against].keys():
            return [None]
        return [probability_of_improvement(*([scores[name][task] for task in tasks] for name in (method, against)))]

    title = f"{_ALL} ({'normalized ' * study.normalized}{stat})"
    rows: list[list[Any]] = [["method", "seeds", *study.tasks, title, *([f"P(> {against})"] if against else [])]]
    lines: list[list[Any]] = [["run", "env", "tag", "seeds", stat, "ci_low", "ci_high", *_IMPROVEMENT * bool(against)]]
    for method, by_task in scores.items():
        cells, counts = {task: _estimate(seeds, stat) for task, seeds in by_task.items()}, [*map(len, by_task.values())]
        whole = aggregate([by_task[task] for task in study.tasks], stat) if method in study.complete() else None
        if form == "csv":
            for task, count in zip(cells, counts, strict=True):
                lines.append([method, task, tag, count, *_exact([cells[task], *chance(method, [task])])])
            if whole:
                lines.append([method, _ALL, tag, sum(counts), *_exact([whole, *chance(method, study.tasks)])])
        else:
            seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
            rows.append(
                [method, seeds, *map(_cell, [*map(cells.get, study.tasks), whole, *chance(method, study.tasks)])]
            )
    return as_csv(lines) if form == "csv" else FOR_READING[form](rows)


def _check_baseline(against: str | None, names: Iterable[str]) -> None:
    if against is not None and against not in names:
        raise ConfigError(f"no row is called {against!r}; {suggest(against, names)}", "--against")


def _estimate(seeds: np.ndarray, stat: str) -> Estimate:
    return Estimate(*map(float, STATISTICS[stat](seeds)))


def _exact(scores: list[Estimate | None]) -> list[Any]:
    return [number for score in scores for number in (unrounded(score) if score else [""] * 3)]


def _cell(score: Estimate | None) -> Cell:
    if score is None:
        return "n/a"
    center, interval = rounded(score)
    return Numbers(f"{center.text} {interval.text}") if isinstance(interval, Numbers) else center
