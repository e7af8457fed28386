"""Runs as methods by tasks by seeds."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from border_jax.analysis import naming
from border_jax.analysis.pooling import Log, Method, load_logs, partition, pool
from border_jax.analysis.ranges import read_ranges
from border_jax.config.base import NOTHING
from border_jax.config.experiment import keys_that_affect
from border_jax.errors import ConfigError

logger = logging.getLogger(__name__)
ONLY_TASK = ""
_SEEDS_FOR_A_BOOTSTRAP = 5
_INCIDENTAL = tuple(f"{key}." for key in keys_that_affect(NOTHING))


class Study(NamedTuple):
    methods: dict[Method, dict[str, list[Log]]]
    """Each method's seeds, by task."""
    tasks: tuple[str, ...]
    """Empty unless tasks are kept apart. All runs are then under `ONLY_TASK`."""

    def final_scores(self, tag: str) -> dict[Method, dict[str, np.ndarray]]:
        """Return each seed's value at its highest step. It warns of what makes their intervals misleading."""
        for method, runs in self.methods.items():
            ends = ({int(log.scalars[tag].step.max()) for log in seeds} for seeds in runs.values())
            if uneven := next((own for own in ends if len(own) > 1), None):
                span = f"{min(uneven):,} to {max(uneven):,}"
                logger.warning("The seeds of %s end at different steps, from %s", method, span)
            if self.tasks and not method.unfinished and min(map(len, runs.values())) < _SEEDS_FOR_A_BOOTSTRAP:
                logger.warning("%s has fewer than five seeds on a task, so its intervals are too narrow", method)
        return {
            method: {task: np.array([log.scalars[tag].by_step().value[-1] for log in runs[task]]) for task in runs}
            for method, runs in self.methods.items()
        }


def load_study(
    paths: Sequence[Path], tags: Sequence[str], labels: Sequence[str], across: bool, ranges: Path | None = None
) -> Study:
    """With `ranges`, the first tag is scaled so that each task's `low` is 0 and its `high` is 1."""
    logs = load_logs(paths, tags)
    if across:
        logs = list(map(_without_incidentals, logs))
        tasks = naming.tasks(logs)
        names = naming.methods(logs, tasks)
    else:
        tasks, names = {log.folder: ONLY_TASK for log in logs}, naming.experiments(logs)
    if labels:
        names = naming.labelled(logs, names, tasks, labels, len(paths), prefer_paths=across)
    if ranges:
        limits = read_ranges(ranges, {tasks[log.folder]: str(log.env) for log in logs})
        logs = [_scaled(log, tags[0], *limits[tasks[log.folder]]) for log in logs]

    methods: dict[Method, dict[str, list[Log]]] = defaultdict(dict)
    cells = partition(logs, lambda log: (names[log.folder], tasks[log.folder]))
    for name, task in dict.fromkeys((name, tasks[folder]) for folder, name in names.items()):
        for method, seeds in pool(name, _with_early_ends_marked(cells[name, task], tags[0]), tags[0]).items():
            methods[method][task] = seeds
    study = Study(dict(methods), tuple(dict.fromkeys(tasks.values())) if across else ())
    if len(study.tasks) > 1:
        _explain_aggregates(study, normalized=bool(ranges))
    return study


def _without_incidentals(log: Log) -> Log:
    if not (log.settings and log.env):
        raise ConfigError(f"{log.folder} has no config.yaml that names its env", "--across")
    return replace(
        log, settings={key: value for key, value in log.settings.items() if not f"{key}.".startswith(_INCIDENTAL)}
    )


def _scaled(log: Log, tag: str, low: float, high: float) -> Log:
    series = replace(log.scalars[tag], value=(log.scalars[tag].value - low) / (high - low))
    return replace(log, scalars=log.scalars | {tag: series})


def _with_early_ends_marked(seeds: list[Log], tag: str) -> list[Log]:
    """With no summary to tell, a seed ended early if it would have logged again before the longest one ended."""
    steps = [np.unique(log.scalars[tag].step) for log in seeds]
    end, longest_gap = max(each[-1] for each in steps), max(np.diff(each).max(initial=1) for each in steps)
    return [
        replace(log, status="ends early") if log.status is None and own[-1] + longest_gap <= end else log
        for log, own in zip(seeds, steps, strict=True)
    ]


def _explain_aggregates(study: Study, normalized: bool) -> None:
    if not normalized:
        logger.warning("Without --normalize, the task with the widest range of scores decides the aggregate")
    for method, runs in study.methods.items():
        if method.unfinished:
            continue
        if missing := [task for task in study.tasks if task not in runs]:
            logger.warning("%s has no finished run on %s, and so no aggregate", method, ", ".join(missing))
        elif len(set(map(len, runs.values()))) > 1:
            logger.warning("%s has more seeds on some tasks than on others, and an IQM counts each run once", method)
