"""The cells of some columns of a CSV or Parquet file, a batch of rows at a time."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from border_jax.errors import ConfigError, import_extra, suggest

_DELIMITERS = ",;\t|"
MAX_LINES_ABOVE_HEADER, MAX_HEAD_BYTES = 100, 2**22
_BLOCK_BYTES, _BATCH_ROWS = 2**22, 2**17


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def _places(header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """An exact spelling wins over another letter case."""
    places = []
    for name in wanted:
        found = [i for i, own in enumerate(header) if own.strip() == name]
        found = found or [i for i, own in enumerate(header) if _plain(own) == _plain(name)]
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
    first_row: int = 1  # as a spreadsheet would number it
    decimal_comma: bool = False  # whether that may be in use

    def batches(self) -> Iterator[list[Any]]:
        """Arrow arrays in the order of `wanted`. Empty rows stay, so that the others keep their numbers."""
        arrow = import_extra("pyarrow", "offline")
        try:
            with self.path.open("rb") as file:
                head = file.read(MAX_HEAD_BYTES)
            yield from self._parquet() if head.startswith(b"PAR1") else self._csv(arrow, head)
        except OSError as error:
            raise ConfigError(f"cannot be read: {error.strerror or error}") from error
        except (arrow.ArrowException, csv.Error) as error:
            raise ConfigError(f"is cut off, damaged or not in UTF-8 ({str(error)[:200]})") from error

    def _parquet(self) -> Iterator[list[Any]]:
        with import_extra("pyarrow.parquet", "offline").ParquetFile(self.path) as file:
            header = file.schema_arrow.names
            names = [header[place] for place in _places(header, self.wanted)]
            for batch in file.iter_batches(_BATCH_ROWS, columns=list(dict.fromkeys(names))):
                yield [batch[name] for name in names]

    def _csv(self, arrow: Any, head: bytes) -> Iterator[list[Any]]:
        reader, (line, delimiter, header) = import_extra("pyarrow.csv", "offline"), self._header(head)
        self.first_row, self.decimal_comma = line + 2, delimiter == ";"
        names, odd = [str(place) for place in _places(header, self.wanted)], []

        numbered = list(map(str, range(len(header))))

        def on_odd_row(row: Any) -> str:
            odd.append(row)
            return "error" if row.text.strip(f"{delimiter} \t\x1a") else "skip"

        try:
            with reader.open_csv(
                self.path,
                reader.ReadOptions(
                    use_threads=False, block_size=_BLOCK_BYTES, skip_rows=line + 1, column_names=numbered
                ),
                reader.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                reader.ConvertOptions(
                    include_columns=list(dict.fromkeys(names)), column_types=dict.fromkeys(names, arrow.string())
                ),
            ) as batches:
                number = self.first_row
                for batch in batches:
                    while odd and (place := odd[0].number - number) <= len(batch):
                        blank = arrow.record_batch([[""]] * batch.num_columns, schema=batch.schema)
                        yield from ([part[name] for name in names] for part in (batch[:place], blank))
                        batch, number = batch[place:], odd.pop(0).number + 1
                    yield [batch[name] for name in names]
                    number += len(batch)
        except arrow.ArrowInvalid as error:
            if not (odd and "Expected" in str(error)):
                raise
            raise ConfigError(
                f"row {odd[-1].number} has {odd[-1].actual_columns} cells, but the header {len(header)}"
            ) from error

    def _header(self, head: bytes) -> tuple[int, str, list[str]]:
        """The line, and the delimiter, that give the most of the wanted names. A title may stand above it."""
        if b"\0" in head[:1000]:
            raise ConfigError("is neither Parquet nor CSV in UTF-8; save it as one of them")
        lines = islice(io.StringIO(head.decode("utf-8-sig", "replace"), newline=None), MAX_LINES_ABOVE_HEADER + 1)
        wanted = set(map(_plain, self.wanted))
        candidates = [
            (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            for number, line in enumerate(lines)
            for delimiter in _DELIMITERS
        ]
        if not any(header for *_, header in candidates):
            raise ConfigError("is empty")
        best = max(candidates, key=lambda found: (len(wanted & set(map(_plain, found[2]))), len(found[2])))
        if any("\ufffd" in name for name in best[2]) and not wanted <= set(map(_plain, best[2])):
            raise ConfigError("is not in UTF-8; save it so")
        return best
