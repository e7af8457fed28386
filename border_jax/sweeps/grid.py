"""A grid's combinations, and the names of their folders."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from border_jax.config.base import as_plain_data, refuse_live
from border_jax.config.experiment_file import ExperimentFile
from border_jax.config.overrides import parse_overrides
from border_jax.errors import ConfigError
from border_jax.utils.secrets import without_secrets

MAX_RUNS = 10_000
_LONGEST_NAME = 160
_OTHER_THAN_TEXT = re.compile(r"true|false|null|NaN|-?Infinity|[-+.e0-9]+|[\[{\"].*", re.DOTALL)
_UNSAFE = re.compile(r"[^A-Za-z0-9._+-]+")


class Run(NamedTuple):
    values: dict[str, Any]  # They are those of the grid's keys.
    file: ExperimentFile
    folder: Path


def parse_grid(arguments: Iterable[str]) -> dict[str, Any]:
    grid: dict[str, Any] = {}
    for argument in arguments:
        ((key, values),) = parse_overrides([argument]).items()
        if key in grid:
            raise ConfigError("is in the grid twice; put all its values in one list", key)
        grid[key] = values
    return grid


def combinations(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Seeds vary slowest, so that a sweep which is cut short has tried everything."""
    if not isinstance(grid, Mapping) or not grid:
        raise ConfigError("should give one or more keys a list of values each, such as seed=[0,1,2]", "grid")
    axes: dict[str, Any] = {}
    for given, values in grid.items():
        key = "seed" if str(given).lower() == "seed" else str(given)
        if key.lower() in map(str.lower, axes):
            raise ConfigError("is in the grid twice; put all its values in one list", key)
        values = values if isinstance(values, range) else as_plain_data(values)
        refuse_live(values, "cannot name a run", key)
        if not isinstance(values, list | range) or not values:
            raise ConfigError(
                f"should be a list in the grid, such as {key}=[A,B], in quotes for the shell. "
                "A single value goes with the overrides, before --grid",
                key,
            )
        if isinstance(values, list) and _count(without_secrets(values, name=key)) < _count(values):
            raise ConfigError("has values that differ only in a secret, which cannot name a run", key)
        axes[key] = values
    if (size := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise ConfigError(f"has {size:,} combinations, and the limit is {MAX_RUNS:,}", "grid")
    order = sorted(axes, key=lambda key: key != "seed")
    chosen = (dict(zip(order, values, strict=True)) for values in itertools.product(*(axes[key] for key in order)))
    return [{key: values[key] for key in axes} for values in chosen]


def _count(values: list[Any]) -> int:
    return len(set(map(_text, values)))


def describe(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={_text(value)}" for key, value in without_secrets(values).items())


def describe_method(values: Mapping[str, Any]) -> str:
    """What the seeds of one experiment share."""
    return describe({key: value for key, value in values.items() if key != "seed"})


def folder_name(values: Mapping[str, Any]) -> str:
    """It depends on this combination alone, and not on the order of its keys, so a grid may grow or be retyped."""
    others = {key: values[key] for key in sorted(values) if key != "seed"}
    return ",".join(_name(part) for part in (others, {key: values[key] for key in values.keys() & {"seed"}}) if part)


def _name(values: Mapping[str, Any]) -> str:
    values = without_secrets(values)
    name = ",".join(f"{_safe(key)}={_safe(_text(value))}" for key, value in values.items())
    if len(name) <= _LONGEST_NAME and all(_safe(key) == key and _is_plain(value) for key, value in values.items()):
        return name
    exact = json.dumps(values, sort_keys=True, default=str)
    return f"{name[: _LONGEST_NAME // 2]}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}"


def _is_plain(value: Any) -> bool:
    return _safe(_text(value)) == _text(value)


def _text(value: Any) -> str:
    """The text "1" keeps its quotes, since it is not the number."""
    if isinstance(value, str) and not _OTHER_THAN_TEXT.fullmatch(value):
        return value
    return json.dumps(value, separators=(",", ":"), sort_keys=True, default=str)


def _safe(text: str) -> str:
    return _UNSAFE.sub("_", text).strip("_")
