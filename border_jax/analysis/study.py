"""Runs as methods by tasks by seeds."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from border_jax.analysis.events import Series
from border_jax.analysis.pooling import Group, Log, differing_keys, distinct_seeds, load_logs, partition, with_settings
from border_jax.analysis.ranges import read_ranges
from border_jax.errors import ConfigError

logger = logging.getLogger(__name__)
_TASK_KEYS = ("env.id", "env.entry_point", "env.kwargs", "env.wrappers", "env.max_episode_steps")
_DATASET_KEYS = ("dataset.path", "dataset.minari")
_INCIDENTAL = re.compile(
    r"trainer\.(.*record.*|save_.*|keep_checkpoints|deterministic)|env\.(subprocess|single_instance|step_timeout)"
    r"|actors\.(ray|max_restarts)"
)
_NUMBER = re.compile(r"((?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
_FEWEST_SEEDS = 5


@dataclass(frozen=True)
class Study:
    tasks: list[str]
    methods: dict[str, dict[str, Group]]
    """Each method's seeds, by task."""
    normalized: bool

    def complete(self) -> list[str]:
        """The methods that ran on every task. Only their aggregates can be compared."""
        return [method for method, groups in self.methods.items() if len(groups) == len(self.tasks)]


def load_study(paths: Sequence[Path], tags: Sequence[str], labels: Sequence[str], ranges: Path | None) -> Study:
    """With `ranges`, the first tag is scaled so that each task's `low` is 0 and its `high` is 1."""
    logs = list(map(_without_incidentals, load_logs(paths, tags)))
    for log in logs:
        if not log.env:
            raise ConfigError(f"{log.folder} has no config.yaml that names its env", "--across")
        _warn_if_unfinished(log)
    tasks = _tasks(logs)
    methods = _methods(logs, tasks)
    logs.sort(key=lambda log: (log.argument, _by_value(methods[log.folder])))
    methods = _label(logs, {log.folder: methods[log.folder] for log in logs}, tasks, labels, len(paths))
    limits = read_ranges(ranges, {tasks[log.folder]: str(log.env) for log in logs}) if ranges else {}
    groups: dict[str, dict[str, Group]] = defaultdict(dict)
    for (method, task), seeds in partition(logs, lambda log: (methods[log.folder], tasks[log.folder])).items():
        group = Group.of(f"{method} on {task}", distinct_seeds(seeds))
        groups[method][task] = _scaled(group, tags[0], *limits[task]) if limits else group
    study = Study(list(dict.fromkeys(tasks.values())), dict(groups), bool(ranges))
    _warn_of_weak_aggregates(study)
    return study


def _without_incidentals(log: Log) -> Log:
    return replace(log, settings={k: v for k, v in (log.settings or {}).items() if not _INCIDENTAL.fullmatch(k)})


def _warn_if_unfinished(log: Log) -> None:
    assert log.run_folder
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (status := json.loads((log.run_folder / "summary.json").read_bytes())["status"]) != "finished":
            logger.warning("%s has not finished (%s), so its last score is an early one", log.run_folder, status)


def _by_value(name: str) -> list[str | float]:
    return [float(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name))]


def _settings(log: Log, of_task: bool) -> dict[str, str]:
    """A task is an env with its arguments and wrappers, and the dataset if there is one. The rest is method."""
    return {
        key: value
        for key, value in (log.settings or {}).items()
        if (".".join(key.split(".")[:2]) in _TASK_KEYS + _DATASET_KEYS) == of_task
    }


def _tasks(logs: list[Log]) -> dict[Path, str]:
    names: dict[Path, str] = {}
    for env, namesakes in partition(logs, lambda log: log.env).items():
        keys = differing_keys([_settings(log, of_task=True) for log in namesakes])
        names |= {log.folder: with_settings(env, _settings(log, of_task=True), keys) for log in namesakes}
    return {log.folder: names[log.folder] for log in logs}


def _methods(logs: list[Log], tasks: dict[Path, str]) -> dict[Path, str]:
    """An agent, and the settings that differ on some one task. Those tuned for each task do not count."""
    names: dict[Path, str] = {}
    for agent, runs in partition(logs, lambda log: (log.settings or {}).get("agent.name", "run")).items():
        by_task = partition(runs, lambda log: tasks[log.folder]).values()
        keys = {key for each in by_task for key in differing_keys([_settings(log, of_task=False) for log in each])}
        names |= {log.folder: with_settings(agent, log.settings or {}, sorted(keys)) for log in runs}
    return {log.folder: names[log.folder] for log in logs}


def _label(
    logs: list[Log], methods: dict[Path, str], tasks: dict[Path, str], labels: Sequence[str], n_paths: int
) -> dict[Path, str]:
    """Labels name the paths, or else the methods. Equal labels pool, but never two configs on one task."""
    if not labels:
        return methods
    names, choices = list(dict.fromkeys(methods.values())), []
    if len(labels) == n_paths:
        choices.append({log.folder: labels[log.argument] for log in logs})
    if len(labels) == len(names):
        renamed = dict(zip(names, labels, strict=True))
        choices.append({folder: renamed[method] for folder, method in methods.items()})
    for choice in choices:
        cells = {(label, tasks[folder]) for folder, label in choice.items()}
        if len(cells) == len({(label, tasks[folder], methods[folder]) for folder, label in choice.items()}):
            for label, method in dict.fromkeys((label, methods[folder]) for folder, label in choice.items()):
                logger.info("%s is %s", label, method)
            return choice
    raise ConfigError(f"give a different one to each of {', '.join(map(repr, names))}", "--label")


def _scaled(group: Group, tag: str, low: float, high: float) -> Group:
    def scale(series: Series) -> Series:
        return replace(series, value=(np.asarray(series.value, float) - low) / (high - low))

    return Group(group.name, {folder: each | {tag: scale(each[tag])} for folder, each in group.seeds.items()})


def _warn_of_weak_aggregates(study: Study) -> None:
    if len(study.tasks) > 1 and not study.normalized:
        logger.warning("Without --normalize, the task with the widest range of scores decides the aggregate")
    counts = {method: [len(group.seeds) for group in groups.values()] for method, groups in study.methods.items()}
    for method, groups in study.methods.items():
        if missing := [task for task in study.tasks if task not in groups]:
            logger.warning("%s has no run on %s, and so no aggregate", method, ", ".join(missing))
        elif len(set(counts[method])) > 1:
            logger.warning("%s has more seeds on some tasks than on others, and an IQM counts each run once", method)
    if (fewest := min(map(min, counts.values()))) < _FEWEST_SEEDS:
        logger.warning("With as few as %d seeds on a task, bootstrap intervals are too narrow", fewest)
