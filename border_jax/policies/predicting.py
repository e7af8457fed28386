"""A table's rows again, each with a policy's action. It streams, so memory does not grow with the file."""

import codecs
import csv
import io
import logging
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from border_jax.config.base import reading
from border_jax.datasets.tables.rows import as_written_in, observations_of
from border_jax.errors import ConfigError
from border_jax.policies.logged_history import LoggedHistory
from border_jax.policies.policy import Policy
from border_jax.spaces.table import CODES, Table
from border_jax.table_files import cells as parse
from border_jax.table_files.reader import TableFile, places
from border_jax.utils.files import refuse_other_format, replacing

logger = logging.getLogger(__name__)

_ROWS_AT_A_TIME = 4_096  # One size needs only one compilation.
_FORMATS = {".csv": "with the file's own delimiter", ".txt": "the same", ".tsv": "with tabs", ".parquet": "Parquet"}
_ANY_COLUMN = ""


def predict(policy: Policy, source: Path, out: Path) -> int:
    """Returns the number of rows."""
    if not (table := policy.spec.table):
        raise ConfigError("this run did not learn from a table, so it has no columns to read")
    refuse_other_format(out, _FORMATS)
    with reading(source):
        file = TableFile(source.expanduser(), [*(column.name for column in table.columns), *table.masks]).with_header()
        table = replace(table, columns=tuple(as_written_in(file, table, table.columns)))
        history = LoggedHistory(policy, file) if policy.actor.memory_size else None
    wanted, count, unknown = [*file.wanted, *(history.columns if history else ())], 0, Counter[str]()
    with replacing(out) as target, ExitStack() as stack, reading(source):
        write = _writer(out, file, target, stack, "," in {column.notation for column in table.columns})
        for cells, rows in file.batches(everything=True):
            if parse.tidy(cells[0]).null_count:  # Otherwise no row is empty.
                filled = reduce(pc.or_, (parse.tidy(own).is_valid() for own in cells))
                cells, rows = [own.filter(filled) for own in cells], rows[filled.to_numpy(zero_copy_only=False)]
            if not len(rows):
                continue
            named = {name: cells[place] for name, place in zip(wanted, places(file.header, wanted), strict=True)}
            obs, masks = observations_of(table, named, rows)
            unknown += _count_unknown(table, obs)
            batch, _ = policy.read.encoded(obs, masks)
            if history:
                actions = history.act(batch, {name: parse.tidy(named[name]) for name in history.columns}, rows)
            else:
                actions = _act(policy, batch, len(rows))
            new = _action_columns(policy, actions)
            taken = {name.casefold() for name in new}
            header = [f"logged_{name.strip()}" if name.strip().casefold() in taken else name for name in file.header]
            write(pa.record_batch([*cells, *new.values()], names=[*header, *new]), len(cells))
            count += len(rows)
        if not count:
            raise ConfigError("has no rows under its header")
    if n_rows := unknown.pop(_ANY_COLUMN, 0):
        logger.warning(
            "%s of %s rows have a category that the policy never saw, or too rarely to learn it: %s",
            *(f"{n_rows:,}", f"{count:,}", ", ".join(f"{own:,} in {name!r}" for name, own in unknown.items())),
        )
    return count


def _count_unknown(table: Table, obs: Any) -> Counter[str]:
    """The rows whose category has no code of its own, for each column and for any of them."""
    if not (names := [column.name for column in table.columns if column.kind == "category"]):
        return Counter()
    unknown = obs[CODES] < 0
    return Counter({_ANY_COLUMN: int(unknown.any(1).sum()), **dict(zip(names, unknown.sum(0).tolist(), strict=True))})


def _act(policy: Policy, obs: Any, count: int) -> np.ndarray:
    chunks = np.resize(np.arange(count), (-(-count // _ROWS_AT_A_TIME), _ROWS_AT_A_TIME))
    batches = (jax.tree.map(lambda part, rows=rows: part[rows], obs) for rows in chunks)
    return np.concatenate([policy.actor.compiled_act(policy.state, None, own)[0] for own in batches])[:count]


def _action_columns(policy: Policy, actions: np.ndarray) -> dict[str, Any]:
    space, names = policy.spec.action, policy.spec.table.actions if policy.spec.table else ()
    parts = list(space.named(space.to_env(actions)).values())
    if len(parts) < len(names):
        parts = np.split(parts[0].reshape(len(actions), -1), len(names), axis=1)
    flat = (part.reshape(len(part), -1) for part in parts)
    arrays = [pa.array(part[:, 0] if part.shape[1] == 1 else list(part)) for part in flat]
    return dict(zip(["action"] if len(names) == 1 else [f"action_{name}" for name in names], arrays, strict=True))


def _writer(out: Path, source: TableFile, target: BinaryIO, stack: ExitStack, decimal_comma: bool) -> Any:
    """A function of a batch, and of how many of its columns come from the source."""
    opened: list[Any] = []

    def parquet(batch: Any, n_kept: int) -> None:
        opened[:] = opened or [stack.enter_context(pyarrow.parquet.ParquetWriter(target, batch.schema))]
        opened[0].write(batch)

    def text(batch: Any, n_kept: int) -> None:
        delimiter = "\t" if out.suffix.lower() == ".tsv" else source.delimiter or ","
        as_it_was = n_kept if source.delimiter else 0
        if not opened:
            names = batch.schema.names
            csv.writer(header := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerow(
                [*names[:as_it_was], *_no_formulas(pa.array(names[as_it_was:])).to_pylist()]
            )
            with source.path.open("rb") as file:
                mark = codecs.BOM_UTF8 * (file.read(3) == codecs.BOM_UTF8)  # Otherwise a spreadsheet would misread it.
            opened.append(target.write(mark + header.getvalue().encode()))
        columns = [own if at < as_it_was else _as_text(own, decimal_comma) for at, own in enumerate(batch.columns)]
        for quoting in ("none", "needed"):  # The second quotes all text, and the first refuses what needs quotes.
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
            with suppress(pa.ArrowInvalid):
                pyarrow.csv.write_csv(pa.table(columns, batch.schema.names), buffer := pa.BufferOutputStream(), options)
                target.write(buffer.getvalue())
                return
        raise ConfigError("has a column that CSV cannot hold; write a .parquet file")

    return parquet if out.suffix.lower() == ".parquet" else text


def _as_text(cells: Any, decimal_comma: bool) -> Any:
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if pa.types.is_floating(cells.type) and decimal_comma:
        return pc.replace_substring(cells.cast(pa.string()), ".", ",")
    return _no_formulas(cells.cast(pa.string())) if parse.is_text(cells) else cells


def _no_formulas(text: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = parse.matching(text, r"^\s*[=+@-]") & ~parse.matching(text, r"^[-+][\d.,]+$")
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text) if risky.any() else text
