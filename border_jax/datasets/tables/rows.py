"""Rows as users have them, by column name, as a table's observations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from border_jax.errors import ConfigError
from border_jax.spaces.table import Column, Table
from border_jax.table_files import cells as parse
from border_jax.table_files.reader import TableFile, places
from border_jax.table_files.survey import Survey, as_in_the_log, proven_notations, written_as


def as_written(
    table: Table, columns: Sequence[Column], batches: Iterable[tuple[Sequence[Any], np.ndarray]], delimiter: str = ""
) -> list[Column]:
    """Return those columns, each with the notation that it has in other rows than the policy's log.

    A batch has each column's tidy cells, and the rows' numbers. What neither they nor the log settle is refused.
    """
    surveys = [Survey(column.name, (column.kind,)) for column in columns]
    for cells, numbers in batches:
        for column, survey, own in zip(columns, surveys, cells, strict=True):
            if column.kind != "category" and survey.could_learn_from(own):
                survey.add(own, numbers)
    proven = proven_notations(surveys)
    return [
        written_as(column, survey.settle(proven, delimiter, False, as_in_the_log(table, column, delimiter)))
        for column, survey in zip(columns, surveys, strict=True)
    ]


def as_written_in(file: TableFile, table: Table, columns: Sequence[Column]) -> list[Column]:
    """Do as `as_written` does, in a pass over a whole file, so that no part of it is read otherwise than the rest."""
    file = replace(file, wanted=[column.name for column in columns], checks_quotes=False).with_header()
    batches = ((list(map(parse.tidy, cells)), numbers) for cells, numbers in file.batches())
    return as_written(table, columns, batches, file.delimiter)


def observations_of(table: Table, rows: Any, numbers: np.ndarray | None = None) -> tuple[Any, Any]:
    """The observation, or a batch of them, and the masks if the rows have those.

    With `numbers`, the rows are those of a file, and `table` is as that file writes it.
    """
    if isinstance(rows, list):
        rows = {name: [row.get(name) for row in rows] for name in rows[0]}
    elif hasattr(rows, "to_dict") and not hasattr(rows, "columns"):  # It is one row of a DataFrame.
        rows = rows.to_dict()
    header = list(rows if isinstance(rows, Mapping) else getattr(rows, "column_names", None) or rows.columns)
    names = list(map(str, header))
    masks = tuple(map(Column, table.masks)) if set(table.masks) <= set(names) else ()
    wanted = (*table.columns, *masks)
    try:
        given = [rows[header[place]] for place in places(names, [column.name for column in wanted])]
    except ConfigError as error:
        raise ConfigError(f"the input {error}") from None
    of_python = isinstance(rows, Mapping) and not hasattr(given[0], "type")
    single = of_python and np.ndim(given[0]) == (wanted[0].width > 1)
    cells = [parse.tidy(_array([own] if single else own)) for own in given]
    if len(set(map(len, cells))) > 1:
        raise ConfigError("the input's columns differ in length")
    if numbers is None:
        numbers = np.arange(len(cells[0]))
        wanted = tuple(as_written(table, wanted, [(cells, numbers)]))
    values = [
        parse.read(column, own, numbers) if len(own) else np.zeros((0, column.width))
        for column, own in zip(wanted, cells, strict=True)
    ]
    pick = 0 if single else slice(None)
    obs = table.observation({column.name: own for column, own in zip(table.columns, values, strict=False)})
    obs = {name: part[pick] for name, part in obs.items()} if isinstance(obs, dict) else obs[pick]
    return obs, np.hstack(values[len(table.columns) :])[pick] if masks else None


def _array(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(list(values) if getattr(values, "ndim", 1) > 1 else values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # There are numbers among the text.
        return pa.array([None if value is None else str(value) for value in values])
    except TypeError as error:
        raise ConfigError(f"the input should have one value in each column, or a list in each ({error})") from None


def as_dicts(table: Table, batch: Mapping[str, Any], numbers: np.ndarray) -> list[dict[str, Any]]:
    """Return the rows as a rule gets them: numbers as numbers, whatever their notation, and None for a gap."""
    known, columns = {column.name: column for column in table.columns if column.kind == "number"}, {}
    for name, given in batch.items():
        cells = parse.tidy(given)
        columns[name] = cells.to_pylist()
        if parse.is_text(cells):
            try:
                (column,) = [known[name]] if name in known else as_written(table, [Column(name)], [([cells], numbers)])
                values = parse.read(replace(column, has_gaps=True), cells, numbers)[:, 0].tolist()
            except ConfigError:
                continue
            if all(abs(value) < 2**53 for value in values if value == value):
                columns[name] = [None if x != x else int(x) if x.is_integer() else x for x in values]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
