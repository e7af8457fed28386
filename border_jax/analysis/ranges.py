"""The file of `--normalize`: a low and a high score for each env."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from border_jax.config.base import reading
from border_jax.errors import ConfigError, import_extra, suggest
from border_jax.table_files.reader import TableFile

MAX_BYTES = 2**20
_COLUMNS = ("env", "low", "high")


def read_ranges(path: Path, tasks: Mapping[str, str]) -> dict[str, tuple[float, float]]:
    """`tasks` has each task's env. A line may name either."""
    with reading(path):
        known = _read(path.expanduser())
        for task, env in tasks.items():
            if task not in known and env not in known:
                raise ConfigError(f"has no line for {task}" + (f"; {suggest(task, known)}" if known else ""))
        return {task: known.get(task) or known[env] for task, env in tasks.items()}


def _read(path: Path) -> dict[str, tuple[float, float]]:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"is larger than {MAX_BYTES // 2**20} MiB, the limit")
    parse, survey = (import_extra(f"border_jax.table_files.{name}", "plot") for name in ("cells", "survey"))
    file, batches = TableFile(path, _COLUMNS), list[Any]()
    surveys = [survey.Survey(name, ("number",)) for name in _COLUMNS[1:]]
    for cells, rows in file.batches():
        cells = list(map(parse.tidy, cells))
        is_filled = np.any([own.is_valid().to_numpy(zero_copy_only=False) for own in cells], axis=0)
        batches.append(([own.filter(is_filled) for own in cells], rows[is_filled]))
        for column, own in zip(surveys, batches[-1][0][1:], strict=True):
            column.add(own, rows[is_filled])
    columns = [own.settle(survey.proven_notations(surveys), file.delimiter, decimals_only=False) for own in surveys]

    ranges: dict[str, tuple[float, float]] = {}
    for (envs, *numbers), rows in batches:
        lows, highs = (parse.read(*pair, rows)[:, 0].tolist() for pair in zip(columns, numbers, strict=True))
        for env, low, high in zip(envs.to_pylist(), lows, highs, strict=True):
            if not np.isfinite([low, high]).all() or low == high:
                raise ConfigError(f"low and high should be two different numbers, got {low:g} and {high:g}", str(env))
            if ranges.setdefault(env, (low, high)) != (low, high):
                raise ConfigError("has two ranges; keep one", env)
    return ranges
