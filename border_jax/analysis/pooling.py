"""What a log folder is a run of, and which may be pooled as seeds."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from border_jax.analysis.events import Series, read_tree, unknown_tag
from border_jax.config.migrations import VALUES_BEFORE
from border_jax.errors import ConfigError
from border_jax.utils.dotted import flatten
from border_jax.utils.secrets import without_secrets

logger = logging.getLogger(__name__)

T = TypeVar("T")

STEP = "step"
_NOT_SETTINGS = ("seed", "trainer.model_dir", "recorders")
_ENV_NAMES = ("env.id", "env.entry_point", "dataset.minari", "dataset.path", "env")
_SEED_IN_NAME = re.compile(r"(^|[-_.,])seed[-_=]?\d+(?![^\W_])")
_SEED_SUBFOLDER = re.compile(r"seed_(\d+)")
_HASH_SUFFIX = re.compile(r"(?<=.)-[0-9a-f]{6,}$")
_TASK_KEY = re.compile(r"(env\.(id|entry_point|kwargs|wrappers|max_episode_steps)|dataset\.(path|minari))(\..*)?")


class Method(NamedTuple):
    """A row of a table, or a curve."""

    name: str
    unfinished: str = ""
    """How its runs ended, if that was before their end. Such runs never share a row with finished ones."""

    def __str__(self) -> str:
        return f"{self.name} (unfinished: {self.unfinished})" if self.unfinished else self.name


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
    status: str | None
    """Of its run's summary. None where there is none to say whether it finished."""

    @property
    def experiment(self) -> Hashable:
        return self.stem if self.settings is None else frozenset(self.settings.items())

    @property
    def task(self) -> dict[str, str]:
        """The settings of its env, with arguments and wrappers, and of its dataset if there is one."""
        return {key: value for key, value in (self.settings or {}).items() if _TASK_KEY.fullmatch(key)}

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
    logs = list(found.values())
    for tag in tags:
        if not any(tag in log.scalars for log in logs):
            raise unknown_tag(tag, (known for log in logs for known in log.scalars))
        for log in logs:
            if tag not in log.scalars:
                logger.warning("%s has no %r, and is left out", log.folder, tag)
        logs = [log for log in logs if tag in log.scalars]
    return logs


def pool(name: str, logs: list[Log], tag: str) -> dict[Method, list[Log]]:
    """The finished seeds of one method on one task, and then those that stopped at each earlier step."""
    if keys := differing_keys([log.task for log in logs if log.settings]):
        raise ConfigError(
            f"{name!r} has runs that differ in {', '.join(keys)}, and tasks are not seeds; "
            "give each its own label, or use --across env"
        )

    def ending(log: Log) -> str:
        return "" if log.status in (None, "finished") else f"{log.status}, step {log.scalars[tag].step.max()}"

    return {Method(name, how): _distinct_seeds(seeds) for how, seeds in sorted(partition(logs, ending).items())}


def _distinct_seeds(logs: list[Log]) -> list[Log]:
    """Counting a repeat of a seed would make the interval look narrower than it is."""
    seeds = []
    for first, *repeats in partition(logs, lambda log: (log.experiment, log.seed or log.folder)).values():
        seeds.append(first)
        for repeat in repeats:
            logger.warning(
                "%s has the config and seed of %s, and is left out; to see both, name each run and give it a --label",
                *(repeat.folder, first.folder),
            )
    return seeds


def _identify(folder: Path, scalars: dict[str, Series], root: Path, argument: int) -> Log:
    home = _absolute(folder)
    subfolder = _SEED_SUBFOLDER.fullmatch(home.name)
    if subfolder:
        home = home.parent
    config = status = None
    if home.name == "tensorboard":
        home = home.parent
        config = _read_config(home / "config.yaml")
        with suppress(OSError, ValueError, LookupError, TypeError):
            summary = json.loads((home / "summary.json").read_bytes())
            # Otherwise the file is another program's.
            status = summary["status"] if config or "opt_steps" in summary else None
    stem = _without_seeds(home)
    name = "/".join(stem[len(_without_seeds(_absolute(root))) :]) or stem[-1]
    if config is None:
        return Log(folder, scalars, argument, stem, name, settings=None, seed=None, status=status)
    seed = subfolder[1] if subfolder else str(config["seed"]).strip("[]")
    return Log(folder, scalars, argument, stem, _HASH_SUFFIX.sub("", name), _settings(config), seed, status)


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
    """Without the keys that older runs lack, where they have the values that those ran with."""
    return {
        key: value if isinstance(value, str) else json.dumps(value, default=str, sort_keys=True)
        for key, value in flatten(without_secrets(config, keeps_variables=False), without=_NOT_SETTINGS)
        if VALUES_BEFORE.get(key, ...) != value
    }


def partition(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return parts


def differing_keys(settings: Sequence[Mapping[str, str]]) -> list[str]:
    return sorted(key for key in set().union(*settings) if len({each.get(key) for each in settings}) > 1)
