"""From the cells of a table's column to numbers, moments or labels. PyArrow and pandas do the parsing."""

import reprlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from border_jax.errors import ConfigError
from border_jax.spaces.table import THOUSANDS, TRUTHS, Column, same_label

MARKS, DATE_ORDERS = (".", ","), ("day first", "month first")
UNITS = r"[\p{Sc}%]"
GAPS = ("NaN", "nan", "NULL", "null", "N/A", "n/a", "#N/A", "NaT", "<NA>")  # Other programs write a gap so.
_GAPS_AMONG_NUMBERS = (*GAPS, "NA", "None", "-")  # Among text, these may be a region or a choice.
_NUMERIC_DATE = r"^(\d\d?)[./-](\d\d?)[./-]"
MONTH = r"^(0?[1-9]|1[0-2])[./]((?:19|20)\d\d)$"
_NAMED_MONTH = (
    r"(?i)^(\w+,? )?(\d\d?\.?[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[ -](\d\d?,? )?\d{4}\b"
)
DATE = rf"^\d{{4}}(-\d\d$|[/-]\d\d?[/-]\d\d?($|[ T]\d))|{_NUMERIC_DATE}(\d{{4}}|\d\d)($|,? \d)|({_NAMED_MONTH})"


class BadCell(Exception):
    def __init__(self, cells: Any, index: Any, problem: str) -> None:
        self.index, self.cell = int(index), cells[int(index)].as_py()
        self.problem = "is empty" if self.cell is None else f"is {reprlib.repr(self.cell)}, {problem},"

    def refusal(self, name: str, rows: np.ndarray, advice: str = "") -> ConfigError:
        """`rows` are the cells' numbers in their file."""
        return ConfigError(f"column {name!r} {self.problem} in row {rows[self.index]}{advice}")


def is_text(cells: Any) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type)


def is_moment(cells: Any) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def tidy(cells: Any) -> Any:
    """Text without the spaces around it, and null for an empty cell."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64()) if cells.type == pa.float16() else cells
        return pc.if_else(pc.is_nan(cells), None, cells)
    return _without(pc.utf8_trim_whitespace(cells.cast(pa.string())), ("",)) if is_text(cells) else cells


def _without(cells: Any, gaps: tuple[str, ...]) -> Any:
    return pc.if_else(pc.is_in(cells, pa.array(gaps)), None, cells)


def filled(cells: Any) -> Any:
    """Return the cells that hold a value."""
    return (_without(cells, _GAPS_AMONG_NUMBERS) if is_text(cells) else cells).drop_null()


def matching(cells: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def numbers(cells: Any, mark: str, unit: str = "") -> np.ndarray:
    """Read the cells as `[cell, width]` in float64, with NaN for a gap."""
    if hasattr(cells, "value_lengths"):
        return _lists(cells, mark)
    text = cells
    if is_text(cells) and (mark != "." or (values := _cast(cells)) is None):
        text = _without(cells, _GAPS_AMONG_NUMBERS)
        other = r"[. '\x{a0}\x{202f}]" if mark == "," else r"[, '\x{a0}\x{202f}]"
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        text = pc.utf8_trim_whitespace(pc.replace_substring(text, unit, "")) if unit else text
        if (grouped := matching(text, other)).any():
            if (wrong := grouped & ~matching(text, rf"^[-+]?[1-9]\d{{0,2}}({other}\d{{3}})+(\{mark}\d*)?$")).any():
                raise BadCell(cells, wrong.argmax(), "not a number")
            text = pc.replace_substring_regex(text, other, "")
        if (values := _cast(text := pc.replace_substring(text, mark, "."))) is None:
            words = pa.array(list(TRUTHS.values())).take(pc.index_in(pc.utf8_lower(text), pa.array(list(TRUTHS))))
            values = _cast(text := pc.coalesce(words, text))
    elif not is_text(cells):
        values = _cast(cells)
    if values is None:
        raise BadCell(cells, _first_bad(text), "not a number")
    found = values.to_numpy(zero_copy_only=False)
    if (beyond := np.abs(found) > np.finfo(np.float32).max).any():
        raise BadCell(cells, beyond.argmax(), "infinite in float32")
    return found[:, None]


def _lists(cells: Any, mark: str) -> np.ndarray:
    lengths = cells.value_lengths().fill_null(0).to_numpy()
    if (wrong := (lengths != lengths[0]) | (lengths == 0)).any():
        raise BadCell(cells, wrong.argmax(), "not a list of numbers as long as the others")
    try:
        return numbers(cells.flatten(), mark).reshape(len(cells), -1)
    except BadCell as bad:
        raise BadCell(cells, bad.index // lengths[0], "not a list of numbers") from None


def _cast(cells: Any) -> Any:
    try:
        return cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _first_bad(cells: Any) -> int:
    start, stop = 0, len(cells)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if _cast(cells[start:middle]) is None else (middle, stop)
    return start


def seconds(cells: Any, order: str) -> np.ndarray:
    """Read the cells as `[cell, 1]` seconds since 1970, in UTC, with NaN for a gap."""
    if is_moment(cells):
        moments = pd.to_datetime(cells.to_pandas(), utc=True)
    else:
        text = _without(labels(cells), _GAPS_AMONG_NUMBERS)
        if (wrong := text.is_valid().to_numpy(zero_copy_only=False) & ~matching(text, f"{DATE}|{MONTH}")).any():
            raise BadCell(cells, wrong.argmax(), "not a date")
        month_and_day = r"\2-\1" if order == DATE_ORDERS[0] else r"\1-\2"
        for pattern, iso in (
            (MONTH, r"\2-\1-01"),
            (_NUMERIC_DATE + r"(\d{4}),?", rf"\3-{month_and_day}"),
            (_NUMERIC_DATE + r"(\d\d)\b,?", rf"20\3-{month_and_day}"),
            (r" ?(UTC|GMT)$", "Z"),
        ):
            text = pc.replace_substring_regex(text, pattern, iso)
        moments = pd.to_datetime(series := text.to_pandas(), format="ISO8601", utc=True, errors="coerce")
        if (worded := moments.isna() & matching(text, rf"{_NAMED_MONTH}|^\d{{4}}-(0?\d|1[012])-.*[ap]m$")).any():
            moments = moments.where(~worded, pd.to_datetime(series[worded], format="mixed", utc=True, errors="coerce"))
        if (wrong := (moments.isna() & series.notna()).to_numpy()).any():
            raise BadCell(cells, wrong.argmax(), "not a date like the others")
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)[:, None]


def labels(cells: Any, gaps: tuple[str, ...] = GAPS) -> Any:
    """Read the cells as text, with null for a gap."""
    try:
        return _without(cells.cast(pa.string()), gaps) if gaps else cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise BadCell(cells, 0, "neither text nor a number") from None


def looked_up(text: Any, find: Any) -> np.ndarray:
    """`find(label)` of each cell, asked once for each label. A gap is ""."""
    coded = text.fill_null("").dictionary_encode()
    return np.array(list(map(find, coded.dictionary.to_pylist())), np.int32)[coded.indices.to_numpy()]


def read(column: Column, cells: Any, rows: np.ndarray) -> np.ndarray:
    """The values of `Table.observation`, from tidy cells that are written in the column's notation."""
    try:
        if column.kind == "category":
            text = labels(cells)
            known = {same_label(label): code for code, own in enumerate(column.spellings) for label in own}
            values = looked_up(text, lambda label: known.get(same_label(label), -1))[:, None]
            gaps = text.is_null().to_numpy(zero_copy_only=False)
        else:
            is_date = column.kind == "date"
            values = seconds(cells, column.notation) if is_date else numbers(cells, column.notation, column.unit)
            gaps = np.isnan(values).any(-1)
            if values.shape[1] != column.width and not gaps.all():
                raise BadCell(cells, 0, f"not {column.width} number{'s' * (column.width > 1)}")
        if gaps.any() and not column.has_gaps:
            raise BadCell(cells, gaps.argmax(), "a missing value")
    except BadCell as bad:
        raise bad.refusal(column.name, rows) from None
    return values


def episode_ids(text: Any) -> Any:
    """The ids in the form in which they are compared. `7.0` is `7`, as pandas writes it, but `7,000` is not."""
    return pc.if_else(pc.match_substring_regex(text, THOUSANDS), text, without_zero_decimals(text))


def without_zero_decimals(text: Any) -> Any:
    return pc.replace_substring_regex(text, r"^(-?\d+)[.,]0*$", r"\1")
