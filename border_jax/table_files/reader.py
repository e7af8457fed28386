"""The cells of a CSV or Parquet file, a batch of rows at a time."""

import csv
import io
from array import array
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from border_jax.errors import ConfigError, import_extra, suggest

_DELIMITERS = ",;\t|"
MAX_LINES_ABOVE_HEADER, MAX_HEAD_BYTES = 100, 2**22
MAX_ROW_BYTES = _BLOCK_BYTES = 2**22
_BATCH_ROWS = 2**17


@contextmanager
def _long_cells_allowed() -> Iterator[None]:
    """Python's reader has a limit of its own, for the whole process, which is far below ours."""
    before = csv.field_size_limit(MAX_ROW_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def plain_name(name: str) -> str:
    """A column's name in the form in which it is looked for."""
    return " ".join(name.split()).casefold()


def places(header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """An exact spelling wins over another letter case."""
    places = []
    for name in wanted:
        found = [i for i, own in enumerate(header) if own.strip() == name]
        found = found or [i for i, own in enumerate(header) if plain_name(own) == plain_name(name)]
        if not found:
            raise ConfigError(f"has no column {name!r}; {suggest(name, [own.strip() for own in header[:200]])}")
        if len(found) > 1:
            raise ConfigError(f"has {len(found)} columns named {name!r}; rename all but one")
        places.append(found[0])
    return places


@dataclass
class TableFile:
    path: Path
    wanted: Sequence[str]
    checks_quotes: bool = True
    header: Sequence[str] = ()  # These two are known from the first batch on.
    delimiter: str = ""  # Only a CSV file has one.

    def batches(self, everything: bool = False) -> Generator[tuple[list[Any], np.ndarray], None, None]:
        """Arrow arrays in the order of `wanted`, or of the header, and the rows' numbers as a spreadsheet has them."""
        arrow = import_extra("pyarrow", "offline")
        try:
            with self.path.open("rb") as file:
                head = file.read(MAX_HEAD_BYTES)
            yield from self._parquet(everything) if head.startswith(b"PAR1") else self._csv(arrow, head, everything)
        except OSError as error:
            raise ConfigError(f"cannot be read: {error.strerror or error}") from error
        except (arrow.ArrowException, csv.Error) as error:
            raise ConfigError(f"is cut off, damaged or not in UTF-8 ({str(error)[:200]})") from error

    def with_header(self) -> Self:
        """Read as far as is needed to know the `header` and the `delimiter`."""
        with closing(self.batches()) as batches:
            next(batches, None)
        return self

    def has(self, *names: str) -> bool:
        """Whether its header has all of those columns."""
        return set(map(plain_name, names)) <= set(map(plain_name, self.header))

    def _chosen(self, everything: bool) -> Sequence[int]:
        found = places(self.header, self.wanted)
        return range(len(self.header)) if everything else found

    def _parquet(self, everything: bool) -> Iterator[tuple[list[Any], np.ndarray]]:
        with import_extra("pyarrow.parquet", "offline").ParquetFile(self.path) as file:
            self.header, count = file.schema_arrow.names, 0
            names = [self.header[place] for place in self._chosen(everything)]
            for batch in file.iter_batches(_BATCH_ROWS, columns=None if everything else list(dict.fromkeys(names))):
                arrays = batch.columns if everything else [batch[name] for name in names]
                yield arrays, np.arange(count + 1, (count := count + len(batch)) + 1)

    def _csv(self, arrow: Any, head: bytes, everything: bool) -> Iterator[tuple[list[Any], np.ndarray]]:
        reader = import_extra("pyarrow.csv", "offline")
        line, self.delimiter, self.header = self._header(head)
        names, numbered = list(map(str, self._chosen(everything))), list(map(str, range(len(self.header))))
        # Each row of spaces is noted by the number of full ones before it.
        blank_before, odd, count = array("q"), [], 0

        def on_odd_row(row: Any) -> str:
            if row.text.strip(f"{self.delimiter} \t\x1a"):
                odd.append(row)
                return "error"
            blank_before.append(row.number - line - 2 - len(blank_before))
            return "skip"

        try:
            with reader.open_csv(
                self.path,
                reader.ReadOptions(
                    use_threads=False, block_size=_BLOCK_BYTES, skip_rows=line + 1, column_names=numbered
                ),
                reader.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                reader.ConvertOptions(
                    include_columns=list(dict.fromkeys(names)), column_types=dict.fromkeys(names, arrow.string())
                ),
            ) as batches:
                for batch in batches:
                    index = np.arange(count, count := count + len(batch))
                    yield (
                        [batch[name] for name in names],
                        line + 2 + index + np.searchsorted(np.array(blank_before), index, "right"),
                    )
        except arrow.ArrowInvalid as error:
            self._refuse_long_lines()
            self._refuse_open_quotes(line)
            if not odd:
                raise
            raise ConfigError(
                f"row {odd[-1].number} has {odd[-1].actual_columns} cells, but the header {len(self.header)}"
            ) from error
        if self.checks_quotes and self._count_lines() > line + 1 + count + len(blank_before):
            self._refuse_open_quotes(line)

    def _count_lines(self) -> int:
        with self.path.open("rb") as file:
            counts = [(block.count(b"\n"), block.count(b"\r")) for block in iter(lambda: file.read(_BLOCK_BYTES), b"")]
            file.seek(-1, io.SEEK_END)
            return int(np.sum(counts, 0).max()) + (file.read() not in b"\r\n")

    def _refuse_long_lines(self) -> None:
        with self.path.open(encoding="latin-1") as file:  # Each byte is one character.
            for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES + 1), ""), 1):
                if len(line) > MAX_ROW_BYTES:
                    raise ConfigError(f"line {number} is longer than {MAX_ROW_BYTES >> 20} MiB, the limit for a row")

    def _refuse_open_quotes(self, header_line: int) -> None:
        """PyArrow lets one run on through the rows below, and says nothing."""
        number = header_line + 1
        with (
            self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file,
            suppress(csv.Error),
            _long_cells_allowed(),
        ):
            for row in csv.reader(islice(file, number, None), delimiter=self.delimiter, strict=True):
                inner = [part for cell in row if "\n" in cell for part in cell.split("\n")[1:-1]]
                if inner and all(part.count(self.delimiter) >= len(self.header) - 1 for part in inner):
                    break
                number += 1
            else:
                return
        problem = f"has a quote that is not closed in its cell, or within {MAX_ROW_BYTES >> 20} MiB"
        raise ConfigError(f"row {number + 1} {problem}; close it, or remove it")

    def _header(self, head: bytes) -> tuple[int, str, list[str]]:
        """The line, and the delimiter, that give the most of the wanted names. A title may stand above it."""
        if b"\0" in head[:1000]:
            raise ConfigError("is neither Parquet nor CSV in UTF-8; save it as one of them")
        lines = islice(io.StringIO(head.decode("utf-8-sig", "replace"), newline=None), MAX_LINES_ABOVE_HEADER + 1)
        wanted = set(map(plain_name, self.wanted))
        with _long_cells_allowed():
            candidates = [
                (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
                for number, line in enumerate(lines)
                for delimiter in _DELIMITERS
            ]
        if not any(header for *_, header in candidates):
            raise ConfigError("is empty")
        best = max(candidates, key=lambda found: (len(wanted & set(map(plain_name, found[2]))), len(found[2])))
        if any("\ufffd" in name for name in best[2]) and not wanted <= set(map(plain_name, best[2])):
            raise ConfigError("is not in UTF-8; save it so")
        return best
