"""A first pass over a table, to learn what each column holds and how it is written."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from border_jax.errors import ConfigError
from border_jax.spaces.observation import far_from_zero
from border_jax.spaces.table import TRUTHS, Column, Table, same_label
from border_jax.table_files import cells as parse
from border_jax.table_files.cells import DATE_ORDERS, MARKS, BadCell

MAX_LABELS, MAX_CATEGORIES = 65_536, 256  # The less common of those share one code.
_RARE_BELOW, _ROWS_FOR_RARE, _MANY_IDS = 5, 200, 1_000
_DIGITS = r"[\d.,][\d., '\x{a0}\x{202f}]*(e[-+]?\d+)?"
_NUMBER = rf"(?i)^[-+\x{{2212}}]?{parse.UNITS}? ?-?{_DIGITS}{parse.UNITS}?$|^[-+]?inf$|^({'|'.join(TRUTHS)})$"


@dataclass
class _Reading:
    """The column under one notation."""

    refusal: ConfigError | None = None
    n_read: int = 0
    low: Any = np.inf
    high: Any = -np.inf
    total: float = 0.0
    count: int = 0
    whole: bool = True


@dataclass
class Survey:
    """`kinds` are those that the column may turn out to be; if only numbers and dates, text is a mistake."""

    name: str
    kinds: Collection[str]
    counts_labels: bool = False
    column: Column | None = None
    labels: Counter[str] = field(default_factory=Counter)  # They are counted until there are more than MAX_LABELS.
    n_rows: int = 0
    _readings: dict[str, _Reading] = field(default_factory=dict)
    _two_ways: str = ""  # It names a cell that the notations read differently, and its row.
    _marks: set[str] = field(default_factory=set)
    _padded: set[str] = field(default_factory=set)

    def add(self, cells: Any, rows: np.ndarray) -> None:
        had_gaps, self.n_rows = self.column.has_gaps if self.column else bool(self.n_rows), self.n_rows + len(cells)
        try:
            if not self.column and not self._begin(cells):
                self.labels[""] += len(cells)
                return
            assert self.column
            if self.column.kind == "category" or (self.counts_labels and not hasattr(cells, "value_lengths")):
                self._count(cells)
        except BadCell as bad:
            raise bad.refusal(self.name, rows) from None
        gaps = parse.labels(cells).null_count if self.column.kind == "category" else self._measure(cells, rows)
        self.column = replace(self.column, has_gaps=had_gaps or bool(gaps))

    def _begin(self, cells: Any) -> bool:
        """What most of the first values are decides, and the others are then mistakes."""
        given, kind = parse.filled(cells), "number"
        if not len(given) and not ("category" in self.kinds and parse.labels(cells).drop_null()):
            return False
        if parse.is_text(given):
            if 2 * parse.matching(given, parse.DATE).sum() > len(given) or _are_months(given):
                kind = "date" if "date" in self.kinds else "category"
            elif 2 * parse.matching(given, _NUMBER).sum() <= len(given):
                kind = "category"
        elif parse.is_moment(given):
            kind = "date"
        self.column = Column(self.name, kind if kind in self.kinds else next(iter(self.kinds)))  # type: ignore[arg-type]
        self._readings = {notation: _Reading() for notation in (DATE_ORDERS if self.column.kind == "date" else MARKS)}
        return True

    def add_spellings(self, untidy: Any) -> None:
        """Note the categories that have spaces around them, which ONNX cannot strip."""
        if self.column and self.column.kind == "category" and parse.is_text(untidy) and len(self._padded) < _MANY_IDS:
            spellings = pc.unique(untidy.cast(pa.string()))
            self._padded.update(spellings.filter(parse.matching(spellings, r"^[\s\p{Z}]|[\s\p{Z}]$")).to_pylist())

    def could_learn_from(self, cells: Any) -> bool:
        """Whether those cells may tell something new about how the column is written."""
        if not parse.is_text(cells):
            return False
        undecided = len(self.notations) != 1
        return bool(parse.matching(cells, parse.UNITS + r"|[.,/]|\d-" * undecided).any())

    def _note_marks(self, cells: Any) -> bool:
        """Note the unit and the marks in those cells. Returns whether the notations may read them differently."""
        assert self.column
        if not parse.is_text(cells):
            return False
        is_date = self.column.kind == "date"
        if not (is_date or self.column.unit) and (has_unit := parse.matching(cells, parse.UNITS)).any():
            found = pc.extract_regex(cells[int(has_unit.argmax())], f"(?P<unit>{parse.UNITS})")
            self.column = replace(self.column, unit=found["unit"].as_py())
        before = r"^\d\d?" if is_date else ""
        marks = {mark for mark in ("./-" if is_date else MARKS) if parse.matching(cells, f"{before}[{mark}]").any()}
        self._marks |= marks
        return bool(marks)

    def _count(self, cells: Any) -> None:
        if len(self.labels) <= MAX_LABELS:
            found = pc.value_counts(parse.labels(cells).fill_null(""))[: MAX_LABELS + 1]
            self.labels.update(dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True)))

    def _measure(self, cells: Any, rows: np.ndarray) -> bool:
        """Returns whether there are gaps."""
        assert self.column
        alike = not self._note_marks(cells)
        column, results = self.column, list[np.ndarray]()
        for notation, reading in self._readings.items():
            if reading.refusal:
                continue
            try:
                if alike and results:
                    values = results[0]
                elif column.kind == "date":
                    values = parse.seconds(cells, notation)
                else:
                    values = parse.numbers(cells, notation, column.unit)
                if reading.count and values.shape[1] != column.width:
                    raise BadCell(cells, 0, f"not a list of {column.width}")
            except BadCell as bad:
                advice = "; if its values are names, list it in categories" * ("category" in self.kinds)
                reading.refusal, reading.n_read = bad.refusal(self.name, rows, advice), rows[bad.index]
                continue
            results.append(values)
            if len(known := values[~np.isnan(values).any(-1)]):
                reading.low = np.minimum(reading.low, known.min(0))
                reading.high = np.maximum(reading.high, known.max(0))
                reading.total, reading.count = reading.total + known.sum(), reading.count + known.size
                reading.whole &= not (known % (86_400 if column.kind == "date" else 1)).any()
        if not results:
            raise max(self._readings.values(), key=lambda reading: reading.n_read).refusal  # type: ignore[misc]
        if results[1:] and not self._two_ways and (differ := (np.abs(results[0] - results[1]) > 0).any(-1)).any():
            self._two_ways = f"{cells[int(differ.argmax())].as_py()!r} in row {rows[differ.argmax()]}"
        self.column = replace(column, width=results[0].shape[1])
        return bool(np.isnan(results[0]).any())

    @property
    def notations(self) -> list[str]:
        """The notations that fit all of its cells."""
        return [notation for notation, reading in self._readings.items() if not reading.refusal]

    @property
    def reading(self) -> _Reading:
        assert self.column
        return self._readings[self.column.notation]

    def settle(
        self, proven: Collection[str], delimiter: str, decimals_only: bool, known: Column | None = None
    ) -> Column:
        """Decide how the column is written, or refuse it if that can be read in two ways.

        `proven` are the notations that some column of the file leaves no doubt about. `known` is the column as a
        policy's log had it, whose notation holds for the marks that the log has shown.
        """
        if not self.column and known:
            return replace(known, name=self.name, has_gaps=True)
        if not self.column:
            raise ConfigError(f"column {self.name!r} is empty in every row")
        if self.column.kind == "category":
            return self.column
        fitting, example = self.notations, self._two_ways.partition(" in row")[0]
        if self._two_ways and fitting[1:]:
            if len(shown := [notation for notation in fitting if notation in proven]) == 1 and not decimals_only:
                fitting = shown
            elif known and set(example) & set(known.marks):
                fitting = [known.notation]
            elif self.column.kind == "date" and "." not in example:  # Only the day comes first between points.
                raise ConfigError(
                    f"column {self.name!r} has {self._two_ways}, where day and month cannot be told apart; "
                    f"write dates as 2024-03-09"
                )
            elif self.column.kind == "number" and decimals_only:
                fitting = [mark for mark in MARKS if mark in example]
            elif self.column.kind == "number" and (delimiter == ";" or "," in example):
                raise ConfigError(
                    f"column {self.name!r} has {self._two_ways}, whose mark may be for thousands or for decimals; "
                    f"write numbers with no thousands, or with another count of decimals"
                )
        self.column = replace(self.column, notation=fitting[0], marks="".join(sorted(self._marks)))
        own = self.reading
        offset = float(far_from_zero(np.min(own.low), np.max(own.high))) if self.column.kind == "number" else 0.0
        typical, has_hours = float(own.total / max(own.count, 1)), self.column.kind == "date" and not own.whole
        self.column = replace(self.column, offset=offset, typical=typical, has_hours=has_hours)
        return self.column

    def groups(self) -> list[tuple[int, tuple[str, ...]]]:
        """Return each different label's count and spellings, the most common first."""
        groups: dict[str, Counter[str]] = {}
        for label, count in self.labels.items():
            groups.setdefault(same_label(label), Counter())[label] = count
        found = [
            (group.total(), tuple(sorted(group, key=lambda own: (group[own], own), reverse=True)))
            for group in groups.values()
        ]
        return sorted(found, key=lambda group: (-group[0], same_label(group[1][0])))

    def as_observation(self) -> Column:
        assert self.column
        if self.column.kind != "category":
            return self.column
        groups = self.groups()
        if len(self.labels) > MAX_LABELS or len(groups) > max(_MANY_IDS, self.n_rows // 2):
            count = f"over {MAX_LABELS:,}" if len(self.labels) > MAX_LABELS else f"{len(groups):,}"
            raise ConfigError(
                f"column {self.name!r} has {count} different values, so it holds ids, from which "
                f"nothing can be learned; leave it out"
            )
        least = _RARE_BELOW if self.n_rows > _ROWS_FOR_RARE else 1
        common = [spellings for count, spellings in groups if count >= least or spellings == ("",)]
        return replace(self.column, spellings=tuple(common[:MAX_CATEGORIES]), padded=tuple(sorted(self._padded)))


def proven_notations(surveys: Iterable[Survey]) -> set[str]:
    """Return the notations that some column of a file leaves no doubt about."""
    return {survey.notations[0] for survey in surveys if len(survey.notations) == 1}


def as_in_the_log(table: Table, column: Column, delimiter: str) -> Column:
    """What the log says about another file's column. Other delimiters come with other marks for decimals."""
    same_region = not delimiter or (delimiter == ";") == table.semicolons
    return column if same_region or column.kind == "date" else replace(column, marks="")


def written_as(known: Column, own: Column) -> Column:
    """A policy's column, to be read from a file that writes it as `own`. Another unit would be another quantity."""
    if own.unit not in ("", known.unit) and (known.unit or own.unit == "%"):
        learned = f"in {known.unit}" if known.unit else "as plain numbers"
        raise ConfigError(f"column {own.name!r} is in {own.unit}, but the policy learned it {learned}; write it so")
    return replace(known, name=own.name, notation=own.notation if own.marks else known.notation, unit=own.unit)


def _are_months(cells: Any) -> bool:
    return len(cells) > 2 and bool(parse.matching(cells, parse.MONTH).all())
