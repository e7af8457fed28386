"""Deciding which log folders are seeds of one experiment, and what to call it."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from border_jax.analysis.events import Series, read_tree, unknown_tag
from border_jax.errors import ConfigError
from border_jax.utils.dotted import flatten

logger = logging.getLogger(__name__)

T = TypeVar("T")

STEP = "step"
_NOT_SETTINGS = ("seed", "trainer.model_dir", "recorders")
# Keys that older runs lack, with the defaults that those ran with.
_LATER_KEYS = {
    **dict.fromkeys(("env.step_timeout", "env.action_mask", "replay.hindsight", "actors.ray"), "null"),
    **dict.fromkeys(("agent.encoder", "agent.augment", "agent.actor_obs_keys", "agent.munchausen"), "null"),
    **dict.fromkeys(("dataset.columns", "dataset.action_space"), "null"),
    **dict.fromkeys(("env.single_instance", "agent.share_encoder"), "false"),
    "agent.compute_dtype": "float32",
    "agent.branches": "auto",
    "agent.cql_alpha": "0.0",
    "trainer.deterministic": "true",
}
_ENV_NAMES = ("env.id", "env.entry_point", "dataset.minari", "dataset.path", "env")
_SEED_IN_NAME = re.compile(r"(^|[-_.,])seed[-_=]?\d+(?![^\W_])")
_SEED_SUBFOLDER = re.compile(r"seed_(\d+)")
_HASH_SUFFIX = re.compile(r"(?<=.)-[0-9a-f]{6,}$")
_NUMBER_SUFFIX = re.compile(r"(?<=.)[-_]s?\d+$")


@dataclass(frozen=True)
class Group:
    """The seeds of one experiment: the scalars of each, by log folder."""

    name: str
    seeds: dict[Path, dict[str, Series]]

    @classmethod
    def of(cls, name: str, logs: Iterable["Log"]) -> "Group":
        return cls(name, {log.folder: log.scalars for log in logs})


@dataclass(frozen=True)
class Log:
    folder: Path
    scalars: dict[str, Series]
    argument: int
    """The position of the path under which it was found."""
    stem: tuple[str, ...]
    """The parts of its run's absolute path, less whatever names a seed."""
    name: str
    settings: dict[str, str] | None
    """Its run's config by dotted key, less what may differ in a pool. None for another program's logs."""
    seed: str | None
    run_folder: Path | None = None

    @property
    def experiment(self) -> Hashable:
        return self.stem if self.settings is None else frozenset(self.settings.items())

    @property
    def env(self) -> str | None:
        """The name of its env, or else of its dataset."""
        names = ((self.settings or {}).get(key, "null") for key in _ENV_NAMES)
        return next((name for name in names if name != "null"), None)


def load_logs(paths: Sequence[Path], tags: Sequence[str]) -> list[Log]:
    """The logs under `paths` that have all of `tags`, in order of appearance."""
    found: dict[Path, Log] = {}
    for argument, path in enumerate(paths):
        for folder, scalars in read_tree(path):
            found.setdefault(folder.resolve(), _identify(folder, scalars, path, argument))
    usable = with_tags({log.folder: log.scalars for log in found.values()}, tags)
    return [log for log in found.values() if log.folder in usable]


def load_groups(paths: Sequence[Path], tags: Sequence[str], labels: Sequence[str] = ()) -> list[Group]:
    """One for each experiment, or for each label."""
    pools = list(partition(load_logs(paths, tags), lambda log: log.experiment).values())
    if labels:
        named = {label: distinct_seeds(pool) for label, pool in _apply_labels(pools, labels, len(paths)).items()}
    else:
        pools = list(map(distinct_seeds, pools))
        named = dict(zip(_names(pools), pools, strict=True))
    for name, pool in named.items():
        if len(envs := dict.fromkeys(log.env for log in pool if log.env)) > 1:
            logger.warning(
                "%s pools %s as if they were seeds of one task; to keep tasks apart, use --across env",
                *(name, " and ".join(envs)),
            )
    return [Group.of(name, pool) for name, pool in named.items()]


def with_tags(logs: dict[Path, dict[str, Series]], tags: Iterable[str]) -> dict[Path, dict[str, Series]]:
    """The logs that have all of `tags`. The others are left out with a warning, unless that leaves none."""
    for tag in tags:
        having = {folder: scalars for folder, scalars in logs.items() if tag in scalars}
        if not having:
            raise unknown_tag(tag, (known for scalars in logs.values() for known in scalars))
        for folder in logs:
            if folder not in having:
                logger.warning("%s has no %r, and is left out", folder, tag)
        logs = having
    return logs


def _identify(folder: Path, scalars: dict[str, Series], root: Path, argument: int) -> Log:
    home = _absolute(folder)
    subfolder = _SEED_SUBFOLDER.fullmatch(home.name)
    if subfolder:
        home = home.parent
    config = None
    if home.name == "tensorboard":
        home = home.parent
        config = _read_config(home / "config.yaml")
    stem = _without_seeds(home)
    name = "/".join(stem[len(_without_seeds(_absolute(root))) :]) or stem[-1]
    if config is None:
        return Log(folder, scalars, argument, stem, name, settings=None, seed=None)
    seed = subfolder[1] if subfolder else str(config["seed"]).strip("[]")
    return Log(folder, scalars, argument, stem, _HASH_SUFFIX.sub("", name), _settings(config), seed, home)


def _absolute(path: Path) -> Path:
    """Unlike `resolve`, this keeps the names that the user gave to links."""
    return Path(os.path.normpath(path.absolute()))


def _without_seeds(path: Path) -> tuple[str, ...]:
    parts = path.parent.parts if path.name.isdecimal() else path.parts
    return tuple(filter(None, (_without_seed(part) for part in parts)))


def _without_seed(name: str) -> str:
    shorter = _SEED_IN_NAME.sub("", name)
    return name if shorter == name else shorter.lstrip("-_.,")


def _read_config(path: Path) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        logger.warning("%s is not plain YAML, so its run is pooled by folder name: %s", path, error)
        return None
    return config if isinstance(config, dict) and "seed" in config else None


def _settings(config: Mapping[str, Any]) -> dict[str, str]:
    settings = {
        key: value if isinstance(value, str) else json.dumps(value, default=str, sort_keys=True)
        for key, value in flatten(config, without=_NOT_SETTINGS)
    }
    return {key: value for key, value in settings.items() if _LATER_KEYS.get(key) != value}


def partition(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return parts


def _names(pools: list[list[Log]]) -> list[str]:
    """A distinct name for each pool."""
    names = [_shared_name(pool) for pool in pools]
    for name, clashing in partition(range(len(pools)), names.__getitem__).items():
        if len(clashing) > 1:
            for index, distinct in zip(clashing, _tell_apart(name, [pools[i][0] for i in clashing]), strict=True):
                names[index] = distinct
    return [name if names.count(name) == 1 else f"{name} #{i + 1}" for i, name in enumerate(names)]


def _shared_name(pool: list[Log]) -> str:
    names = dict.fromkeys(log.name for log in pool)
    if len(names) > 1:
        names = dict.fromkeys(_NUMBER_SUFFIX.sub("", name) for name in names)
    return "+".join(names)


def _tell_apart(name: str, logs: list[Log]) -> list[str]:
    """By the settings in which they differ, or else by their paths."""
    settings = [log.settings for log in logs if log.settings is not None]
    if len(settings) < len(logs):
        shared = len(Path(os.path.commonpath([Path(*log.stem).parent for log in logs])).parts)
        return ["/".join(log.stem[shared:]) for log in logs]
    keys = differing_keys(settings)
    return [with_settings(name, each, keys) for each in settings]


def differing_keys(settings: Sequence[Mapping[str, str]]) -> list[str]:
    return sorted(key for key in set().union(*settings) if len({each.get(key) for each in settings}) > 1)


def with_settings(name: str, settings: Mapping[str, str], keys: Iterable[str]) -> str:
    return " ".join([name, *(f"{key}={settings[key]}" for key in keys if key in settings)])


def _apply_labels(pools: list[list[Log]], labels: Sequence[str], n_paths: int) -> dict[str, list[Log]]:
    """Labels name the pools, or else the paths. Equal labels pool."""
    if len(labels) != len(pools):
        by_path = partition((log for pool in pools for log in pool), lambda log: log.argument)
        mixes_configs = any(len({log.experiment for log in logs if log.settings}) > 1 for logs in by_path.values())
        if len(labels) != n_paths or mixes_configs:
            names = ", ".join(map(repr, _names(pools)))
            raise ConfigError(f"got {len(labels)}; give one for each of {names}", "--label")
        pools = [by_path[argument] for argument in range(n_paths)]
    labelled: dict[str, list[Log]] = defaultdict(list)
    for label, pool in zip(labels, pools, strict=True):
        labelled[label] += pool
    return {label: pool for label, pool in labelled.items() if pool}


def distinct_seeds(pool: list[Log]) -> list[Log]:
    """Counting a repeat of a seed would make the interval look narrower than it is."""
    seeds = []
    for first, *repeats in partition(pool, lambda log: (log.experiment, log.seed or log.folder)).values():
        seeds.append(first)
        for repeat in repeats:
            logger.warning(
                "%s has the config and seed of %s, and is left out; to see both, name each run and give it a --label",
                *(repeat.folder, first.folder),
            )
    return seeds
