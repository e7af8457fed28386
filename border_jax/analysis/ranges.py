"""The file of `--normalize`: a low and a high score for each env."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from border_jax.config.base import reading
from border_jax.errors import ConfigError, import_extra, suggest

MAX_BYTES = 2**20
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def read_ranges(path: Path, tasks: Mapping[str, str]) -> dict[str, tuple[float, float]]:
    """`tasks` has each task's env. A line may name either."""
    with reading(path):
        try:
            with path.expanduser().open("rb") as file:
                known = _parse(file.read(MAX_BYTES + 1))
        except (OSError, import_extra("pandas.errors", "plot").ParserError) as error:
            raise ConfigError(f"cannot be read: {str(error).strip()}") from None
        except UnicodeError:
            raise ConfigError("is not UTF-8; save it as CSV UTF-8") from None
        for task, env in tasks.items():
            if task not in known and env not in known:
                raise ConfigError(f"has no line for {task}" + (f"; {suggest(task, known)}" if known else ""))
        return {task: known.get(task) or known[env] for task, env in tasks.items()}


def _parse(data: bytes) -> dict[str, tuple[float, float]]:
    pandas = import_extra("pandas", "plot")
    if len(data) > MAX_BYTES:
        raise ConfigError(f"is larger than {MAX_BYTES // 2**20} MiB, the limit")
    text = data.decode("utf-8-sig").replace("\N{MINUS SIGN}", "-").strip()
    separator = max(",;\t", key=text.partition("\n")[0].count)
    options = {"header": None, "dtype": str, "na_filter": False, "skipinitialspace": True}
    header, *rows = pandas.read_csv(io.StringIO(text or "empty"), sep=separator, **options).map(str.strip).to_numpy()
    columns = [np.flatnonzero(np.char.lower(header.astype(str)) == name) for name in ("env", "low", "high")]
    if set(map(len, columns)) != {1}:
        raise ConfigError("should start with the line env,low,high")
    ranges: dict[str, tuple[float, float]] = {}
    for env, *cells in (row[np.concatenate(columns)] for row in rows if any(row)):
        if separator == ";":  # such spreadsheets write a decimal comma, and a point between thousands
            if any(map(_THOUSANDS_OR_DECIMALS.fullmatch, cells)):
                raise ConfigError(f"in {cells}, a point may mark thousands or decimals; use a decimal comma alone", env)
            cells = [cell.replace(",", ".") for cell in cells]
        low, high = pandas.to_numeric(cells, errors="coerce").tolist()
        if not np.isfinite([low, high]).all() or low == high:
            raise ConfigError(f"low and high should be two different numbers, got {cells}", env)
        if ranges.setdefault(env, (low, high)) != (low, high):
            raise ConfigError("has two ranges; keep one", env)
    return ranges
