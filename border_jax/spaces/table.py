"""What was learned about a table's columns. It travels with the policy, so a row means the same everywhere."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from border_jax.spaces.observation import Field, ObservationSpec

NUMBERS, FLAGS, CODES = "numbers", "flags", "codes"
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]000$"  # Unlike 7.0 and 7.00, this need not be another way to write 7.
_WHOLE = re.compile(rf"(?!{THOUSANDS})\+?(-?)0*(\d+)(?:[.,]0*)?")
_DAY, _YEAR = 86_400.0, 365.2425


def same_label(label: Any) -> str:
    """Neither letter case, spaces, the encoding of an accent, nor `7.0` for `7` or `yes` for `1` tells two apart."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return "".join(whole.groups()) if (whole := _WHOLE.fullmatch(text)) else TRUTHS.get(text, text)


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "category", "date"] = "number"
    notation: str = "."  # This is the decimal mark, or says whether a date has its day or its month first.
    unit: str = ""  # Examples are $ and %.
    width: int = 1  # A cell of Parquet may hold a list.
    has_gaps: bool = False
    offset: float = 0.0
    typical: float = 0.0  # It stands in for a gap, beside a flag that says so.
    spellings: tuple[tuple[str, ...], ...] = ()  # Each common category has some, the usual one first. A gap is "".
    has_hours: bool = False
    marks: str = ""  # Those that its numbers or dates had in the log, so that their meaning is settled.
    padded: tuple[str, ...] = ()  # Categories as they stood in the log with spaces around them.

    def flag_names(self) -> list[str]:
        """One for each entry of `flags`."""
        gaps = [f"gap {index}" for index in range(self.width)] if self.has_gaps and self.kind != "category" else []
        cycles = ["day"] * self.has_hours + ["week", "month", "year"] if self.kind == "date" else []
        return gaps + [f"{cycle} {wave}" for cycle in cycles for wave in ("sine", "cosine")]

    def flags(self, values: Any, xp: Any) -> list[Any]:
        """Whether it is a gap, and the calendar's cycles. A date's `values` are seconds since 1970."""
        gap = values != values
        found = [gap] if self.has_gaps and self.kind != "category" else []
        if self.kind == "date":
            days = xp.where(gap, 0, values) / _DAY
            for turns in [days] * self.has_hours + [days / 7, _months(days, xp), days / _YEAR]:
                angle = (2 * math.pi * (turns - xp.floor(turns))).astype(np.float32)
                found += [xp.where(gap, 0, wave(angle)) for wave in (xp.sin, xp.cos)]
        return [flag.astype(np.float32) for flag in found]


def _months(days: Any, xp: Any) -> Any:
    """The day of the month over 31, by the Gregorian rules, counted from a first of March."""
    in_era = xp.floor(days) + 719_468
    in_era -= 146_097 * xp.floor(in_era / 146_097)
    leap_days = xp.floor(in_era / 1_460) - xp.floor(in_era / 36_524) + xp.floor(in_era / 146_096)
    years = xp.floor((in_era - leap_days + 0.5) / 365)
    in_year = in_era - (365 * years + xp.floor(years / 4) - xp.floor((years + 0.5) / 100))
    return (in_year - xp.floor((153 * xp.floor((5 * in_year + 2.5) / 153) + 2.5) / 5)) / 31


def _column_from_dict(data: Mapping[str, Any]) -> Column:
    # Release 0.3 did not say which marks it had seen. It chose these two notations only if the log showed them.
    marks = {",": ",", "month first": "/"}.get(data["notation"], "")
    spellings, padded = tuple(map(tuple, data["spellings"])), tuple(data.get("padded", ()))
    return Column(**{"marks": marks, **data, "spellings": spellings, "padded": padded})


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]  # These make up the observations.
    actions: tuple[str, ...]
    masks: tuple[str, ...] = ()
    semicolons: bool = False  # Whether those stood between its cells, as they do where a comma marks decimals.

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Table":
        columns = tuple(map(_column_from_dict, data["columns"]))
        semicolons = data.get("semicolons", any(column.notation == "," for column in columns))
        return cls(columns, tuple(data["actions"]), tuple(data["masks"]), semicolons)

    def features(self, one_hot: bool) -> list[tuple[str, str]]:
        """The column and the meaning of each entry of an observation, as it is stored or with its codes `one_hot`."""
        numbers, flags, codes = [], [], []
        for column in self.columns:
            if column.kind == "number":
                numbers += [(column.name, f"number {index}") for index in range(column.width)]
            flags += [(column.name, name) for name in column.flag_names()]
            if column.kind == "category":
                count = max(1, len(column.spellings)) if one_hot else 1
                codes += [(column.name, f"category {code}") for code in range(count)]
        return numbers + flags + codes

    @property
    def is_plain(self) -> bool:
        """Full columns of numbers, which are one vector."""
        return all(column.kind == "number" and not column.has_gaps for column in self.columns)

    def observation(self, values: Mapping[str, Any], xp: Any = np) -> Any:
        """Build observations from each column's `[row, width]` numbers, seconds or codes.

        A gap is NaN, and a rare category -1.
        """
        parts: dict[str, list[Any]] = {NUMBERS: [], FLAGS: [], CODES: []}
        for column in self.columns:
            own = values[column.name]
            if column.kind == "number":
                parts[NUMBERS].append(xp.where(own != own, column.typical, own) if column.has_gaps else own)
            if column.kind == "category":
                parts[CODES].append(own.astype(np.float32))
            parts[FLAGS] += column.flags(own, xp)
        joined = {name: xp.concatenate(own, axis=-1) for name, own in parts.items() if own}
        return joined[NUMBERS] if self.is_plain else joined

    @property
    def observation_spec(self) -> ObservationSpec:
        offset = [own.offset for own in self.columns if own.kind == "number" for _ in range(own.width)]
        numbers: Any = {"offset": tuple(offset) if any(offset) else ()}
        example = self.observation({own.name: np.zeros((1, own.width)) for own in self.columns})
        if self.is_plain:
            return ObservationSpec((Field((), example.shape[1:], "float32", **numbers),))
        codes = tuple(max(1, len(own.spellings)) for own in self.columns if own.kind == "category")
        more: Any = {NUMBERS: numbers, FLAGS: {"binary": True}, CODES: {"codes": codes}}
        return ObservationSpec(
            tuple(Field((name,), x.shape[1:], "float32", **more[name]) for name, x in example.items())
        )
