"""What to call each log's task and method. Logs with the same two names are pooled."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from border_jax.analysis.pooling import Log, differing_keys, partition
from border_jax.errors import ConfigError

logger = logging.getLogger(__name__)
Names = dict[Path, str]
"""By log folder. Methods come in the order of their rows."""
_NUMBER = re.compile(r"((?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
_NUMBER_SUFFIX = re.compile(r"(?<=.)[-_]s?\d+$")


def experiments(logs: list[Log]) -> Names:
    """Name the experiments after their folders.

    Namesakes are told apart by the settings in which they differ, or else by their paths.
    """
    pools = list(partition(logs, lambda log: log.experiment).values())
    names = list(map(_shared_name, pools))
    for name, clashing in partition(range(len(pools)), names.__getitem__).items():
        firsts = {index: pools[index][0] for index in clashing if clashing[1:]}
        keys = differing_keys([log.settings or {} for log in firsts.values()])
        for index, log in firsts.items():
            if all(each.settings is not None for each in firsts.values()):
                names[index] = _with_settings(name, log, keys)
            else:
                shared = Path(os.path.commonpath([Path(*each.stem).parent for each in firsts.values()]))
                names[index] = "/".join(log.stem[len(shared.parts) :])
    names = [name if names.count(name) == 1 else f"{name} #{i + 1}" for i, name in enumerate(names)]
    return {log.folder: name for name, pool in zip(names, pools, strict=True) for log in pool}


def _shared_name(pool: list[Log]) -> str:
    names = dict.fromkeys(first.name for first, *_ in partition(pool, lambda log: log.seed or log.folder).values())
    if len(names) > 1:
        names = dict.fromkeys(_NUMBER_SUFFIX.sub("", name) for name in names)
    return "+".join(names)


def tasks(logs: list[Log]) -> Names:
    """An env, and the settings in which its tasks differ."""
    by_env = partition(logs, lambda log: log.env)
    keys = {env: differing_keys([log.task for log in runs]) for env, runs in by_env.items()}
    return {log.folder: _with_settings(str(log.env), log, keys[log.env]) for log in logs}


def methods(logs: list[Log], tasks: Mapping[Path, str]) -> Names:
    """An agent, and the settings that differ on some one task. Those tuned for each task do not count."""
    names: Names = {}
    for agent, runs in partition(logs, lambda log: (log.settings or {}).get("agent.name", "run")).items():
        by_task = partition(runs, lambda log: tasks[log.folder]).values()
        keys = {key for each in by_task for key in differing_keys([log.settings or {} for log in each])}
        names |= {log.folder: _with_settings(agent, log, sorted(keys)) for log in runs}
    in_order = sorted(logs, key=lambda log: (log.argument, _by_value(names[log.folder])))
    return {log.folder: names[log.folder] for log in in_order}


def labelled(
    logs: list[Log], names: Names, tasks: Names, labels: Sequence[str], n_paths: int, prefer_paths: bool
) -> Names:
    """Labels name the methods, or the paths if none of those holds two configs of one task."""
    distinct, arguments = list(dict.fromkeys(names.values())), {log.folder: log.argument for log in logs}
    cells = partition((log for log in logs if log.settings), lambda log: (log.argument, tasks[log.folder]))
    fit_paths = len(labels) == n_paths and all(len({names[log.folder] for log in cell}) == 1 for cell in cells.values())
    if fit_paths and (prefer_paths or len(labels) != len(distinct)):
        renamed = {folder: labels[arguments[folder]] for folder in sorted(names, key=arguments.__getitem__)}
    elif len(labels) == len(distinct):
        renamed = {folder: labels[distinct.index(name)] for folder, name in names.items()}
    else:
        raise ConfigError(f"got {len(labels)}; give one for each of {', '.join(map(repr, distinct))}", "--label")
    for label, name in dict.fromkeys((renamed[folder], name) for folder, name in names.items()):
        logger.info("%s is %s", label, name)
    return renamed


def _with_settings(name: str, log: Log, keys: Iterable[str]) -> str:
    return " ".join([name, *(f"{key}={log.settings[key]}" for key in keys if log.settings and key in log.settings)])


def _by_value(name: str) -> list[str | float]:
    return [float(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name))]
