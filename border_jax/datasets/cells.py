"""From the cells of a table's column to numbers or labels. Each reader is fed batches, and names a bad cell."""

import reprlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from border_jax.errors import ConfigError

_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def tidy(cells: Any) -> Any:
    """Text without the spaces around it, and null for an empty cell."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if not _is_text(cells):
        return cells
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.equal(cells, ""), pa.scalar(None, cells.type), cells)


def _is_text(cells: Any) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type)


class Cells:
    def __init__(self, name: str, marks: dict[str, str]) -> None:
        """`marks` is shared by a file's columns: each decimal mark, and the first column that has it."""
        self.name, self.parts, self._marks = name, [], marks  # type: ignore[var-annotated]

    def add(self, cells: Any, rows: np.ndarray, decimal_comma: bool) -> None:
        """`rows` are their numbers in the file."""
        if cells.null_count:
            raise self.refusal("is empty", rows[pc.index(cells.is_null(), True).as_py()])
        self.parts.append(self.convert(cells, rows, decimal_comma))

    def convert(self, cells: Any, rows: np.ndarray, decimal_comma: bool) -> Any:
        """A cell of Parquet may hold a list of numbers."""
        width = 1
        if pa.types.is_nested(cells.type) and hasattr(cells, "value_lengths"):
            width = self.parts[0].shape[1] if self.parts else len(cells[0])
            if (other := pc.index(pc.not_equal(cells.value_lengths(), width), True).as_py()) >= 0:
                raise self.refusal(f"has another length than {width}", rows[other])
            cells, rows = cells.flatten(), rows.repeat(width)
        with np.errstate(over="ignore"):
            numbers = self.numbers(cells, rows, decimal_comma).astype(np.float32)
        if not (finite := np.isfinite(numbers)).all():
            raise self.refusal("is empty, NaN, or infinite in float32", rows[finite.argmin()])
        return numbers.reshape(-1, width)

    def numbers(self, cells: Any, rows: np.ndarray, decimal_comma: bool) -> np.ndarray:
        text = cells
        if _is_text(cells) and decimal_comma:
            for mark in ",.":
                if pc.any(pc.match_substring(cells, mark)).as_py():
                    self._marks.setdefault(mark, self.name)
            text = pc.replace_substring(cells, ",", ".")
        if (numbers := _cast(text, pa.float64())) is None and _is_text(cells):
            words = pc.index_in(pc.utf8_lower(text), pa.array(list(_WORDS)))
            numbers = _cast(text := pc.coalesce(pa.array(list(_WORDS.values())).take(words), text), pa.float64())
        if numbers is None:
            bad = _first_bad(text, pa.float64())
            raise self.refusal(f"is {reprlib.repr(cells[bad].as_py())}, not a number,", rows[bad])
        if len(self._marks) > 1:
            names = " and ".join(map(repr, dict.fromkeys(self._marks.values())))
            raise ConfigError(f"has both commas and points in {names}; write numbers one way, with no thousands")
        return numbers.to_numpy(zero_copy_only=False)

    def refusal(self, problem: str, row: int) -> ConfigError:
        return ConfigError(f"column {self.name!r} {problem} in row {row}")

    def result(self) -> np.ndarray:
        return np.concatenate(self.take_parts())

    def take_parts(self) -> list[Any]:
        parts, self.parts = self.parts, []
        return parts


class Times(Cells):
    """Numbers or ISO dates, as values that sort as they do."""

    _type: Any = None

    def convert(self, cells: Any, rows: np.ndarray, decimal_comma: bool) -> Any:
        if pa.types.is_temporal(cells.type):
            return cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32()).to_numpy()
        if _is_text(cells) and self._type is None:
            dates = (pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
            self._type = next((kind for kind in dates if _cast(cells[:1], kind) is not None), pa.float64())
        if self._type is not None and self._type != pa.float64():
            if (times := _cast(cells, self._type)) is None:
                bad = _first_bad(cells, self._type)
                raise self.refusal(f"is {reprlib.repr(cells[bad].as_py())}, not a time like the first,", rows[bad])
            return times.view(pa.int64()).to_numpy()
        whole = None if pa.types.is_floating(cells.type) else _cast(cells, pa.int64())  # float64 loses nanoseconds
        if np.isnan(times := whole.to_numpy() if whole else self.numbers(cells, rows, decimal_comma)).any():
            raise self.refusal("is NaN", rows[np.isnan(times).argmax()])
        return times


class Labels(Cells):
    missing: tuple[str, ...] = ("NaN", "nan", "NULL", "null", "N/A", "n/a", "#N/A")  # as other programs write it

    def convert(self, cells: Any, rows: np.ndarray, decimal_comma: bool) -> Any:
        if pa.types.is_floating(cells.type) and (bad := pc.index(cells.is_nan(), True).as_py()) >= 0:
            raise self.refusal("is empty", rows[bad])
        if (text := _cast(cells, pa.string())) is None:
            raise ConfigError(f"column {self.name!r} should hold text or numbers, not {cells.type}")
        if (bad := pc.index(pc.is_in(text, pa.array(self.missing, pa.string())), True).as_py()) >= 0:
            raise self.refusal(f"is {text[bad].as_py()!r}, a missing value,", rows[bad])
        return text.dictionary_encode()

    def result(self) -> Any:
        """The labels in sorted order, and each cell's place among them."""
        cells = pa.chunked_array(self.take_parts()).unify_dictionaries()
        labels = cells.chunk(0).dictionary
        order = pc.sort_indices(labels).to_numpy()
        place = order.argsort().astype(np.int32)
        return labels.take(order), np.concatenate([place[part.indices.to_numpy()] for part in cells.chunks])


class UnlistedActions(Labels):
    missing = (*Labels.missing, "NA")


class ListedActions(Labels):
    missing = ()


def holds_names(cells: Any, decimal_comma: bool) -> bool:
    """If most of them are numbers, the others are mistakes."""
    if not _is_text(cells):
        return False
    numeric = pc.match_substring_regex(cells, rf"^[-+]?[\d.{',' if decimal_comma else ''}]+([eE][-+]?\d+)?$")
    return 2 * (pc.sum(numeric).as_py() or 0) < len(cells) - cells.null_count


def _cast(cells: Any, kind: Any) -> Any:
    try:
        return cells.cast(kind, safe=kind != pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _first_bad(cells: Any, kind: Any) -> int:
    start, stop = 0, len(cells)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if _cast(cells[start:middle], kind) is None else (middle, stop)
    return start
