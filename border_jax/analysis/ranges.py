"""The file of `--normalize`: a low and a high score for each env."""

import csv
import io
import math
from collections.abc import Mapping
from pathlib import Path

from border_jax.config.base import reading
from border_jax.errors import ConfigError, suggest

MAX_BYTES = 2**20
_COLUMNS = ("env", "low", "high")


def read_ranges(path: Path, tasks: Mapping[str, str]) -> dict[str, tuple[float, float]]:
    """`tasks` has each task's env. A line may name either."""
    with reading(path):
        try:
            known = _read(path)
        except (OSError, csv.Error) as error:
            raise ConfigError(f"cannot be read: {error}") from None
        except UnicodeError:
            raise ConfigError("is not UTF-8; save it as CSV UTF-8") from None
        for task, env in tasks.items():
            if task not in known and env not in known:
                raise ConfigError(f"has no line for {task}" + (f"; {suggest(task, known)}" if known else ""))
        return {task: known.get(task) or known[env] for task, env in tasks.items()}


def _read(path: Path) -> dict[str, tuple[float, float]]:
    with path.expanduser().open("rb") as file:
        if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ConfigError(f"is larger than {MAX_BYTES // 2**20} MiB, the limit")
    text = data.decode("utf-8-sig")
    for delimiter in ",;\t":
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in lines)
        for row in rows:
            if set(_COLUMNS) <= set(header := [cell.lower() for cell in row]):
                if any(header.count(name) > 1 for name in _COLUMNS):
                    raise ConfigError("has a column twice; keep one")
                ranges: dict[str, tuple[float, float]] = {}
                for cells in filter(any, rows):
                    with reading(f"line {lines.line_num}"):
                        env, limits = _range(header, cells, delimiter)
                        if ranges.setdefault(env, limits) != limits:
                            raise ConfigError(f"gives {env} a second range")
                return ranges
    raise ConfigError(f"should start with the line {','.join(_COLUMNS)}")


def _range(header: list[str], cells: list[str], delimiter: str) -> tuple[str, tuple[float, float]]:
    if any(cells[len(header) :]):
        raise ConfigError("has more cells than the header; write numbers without thousands separators")
    row = dict(zip(header, cells, strict=False))
    low, high = (_number(row.get(name, ""), name, delimiter) for name in _COLUMNS[1:])
    if low == high:
        raise ConfigError("low and high are equal")
    return row.get("env", ""), (low, high)


def _number(text: str, column: str, delimiter: str) -> float:
    """Spreadsheets that put semicolons between cells write a decimal comma."""
    plain = text.replace("\N{MINUS SIGN}", "-")
    try:
        if math.isfinite(number := float(plain.replace(",", ".") if delimiter == ";" else plain)):
            return number
    except ValueError:
        pass
    raise ConfigError(f"should be a number, got {text!r}", column)
