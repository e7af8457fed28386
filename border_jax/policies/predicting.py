"""A table's rows again, each with a policy's action. It streams, so memory does not grow with the file."""

import codecs
import csv
import io
from collections.abc import Iterator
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
from border_jax.datasets import cells as parse
from border_jax.datasets.rows import observations_of
from border_jax.datasets.survey import Survey
from border_jax.datasets.table_files import TableFile, places
from border_jax.errors import ConfigError
from border_jax.policies.policy import Policy
from border_jax.spaces.table import Column, same_label
from border_jax.utils.files import replacing

_ROWS_AT_A_TIME = 4_096  # one size, so one compilation


def predict(policy: Policy, source: Path, out: Path) -> int:
    """Returns the number of rows."""
    if not (table := policy.spec.table):
        raise ConfigError("this run did not learn from a table, so it has no columns to read")
    history = _History(policy) if policy.spec.memory_size else None
    wanted = [*(column.name for column in table.columns), *table.masks, *(history.columns.values() if history else ())]
    file, count = TableFile(source.expanduser(), wanted), 0
    with replacing(out) as target, ExitStack() as stack, reading(source):
        write = None
        for cells, rows in file.batches(everything=True):
            if parse.tidy(cells[0]).null_count:  # else no row is empty
                filled = reduce(pc.or_, (parse.tidy(own).is_valid() for own in cells))
                cells, rows = [own.filter(filled) for own in cells], rows[filled.to_numpy(zero_copy_only=False)]
            if not len(rows):
                continue
            named = {name: cells[place] for name, place in zip(wanted, places(file.header, wanted), strict=True)}
            batch, _ = policy.encoded(*observations_of(table, named, rows))
            actions = history.act(batch, named, rows) if history else _step(policy, batch, None)[0]
            new = _action_columns(policy, actions)
            taken = {name.casefold() for name in new}
            header = [f"logged_{name.strip()}" if name.strip().casefold() in taken else name for name in file.header]
            write = write or _writer(out, file, target, stack, "," in {own.notation for own in table.columns})
            write(pa.record_batch([*cells, *new.values()], names=[*header, *new]), len(cells))
            count += len(rows)
        if not count:
            raise ConfigError("has no rows under its header")
    return count


def _rows_of(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda x: x[rows], tree)


def _step(policy: Policy, obs: Any, memory: Any) -> tuple[np.ndarray, Any]:
    count = len(jax.tree.leaves(obs)[0])
    size = _ROWS_AT_A_TIME if memory is None else min(_ROWS_AT_A_TIME, 16 ** -(-count.bit_length() // 4))
    chunks = np.resize(np.arange(count), (-(-count // size), size))
    results = [policy.learner.compiled_step(policy.state, *_rows_of((memory, obs), rows)) for rows in chunks]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


class _History:
    """A memory for each episode, whose rows have to come in their order."""

    def __init__(self, policy: Policy) -> None:
        roles, stored = ("episode", "time", *["rewards"] * policy.spec.remembers_reward), policy.dataset_info["columns"]
        self._policy, self.columns = policy, {role: stored[role] for role in roles if stored.get(role)}
        self._latest: dict[str, tuple[Any, float]] = {}  # each episode's memory and time

    def act(self, obs: Any, named: dict[str, Any], rows: np.ndarray) -> np.ndarray:
        spec, given = self._policy.spec, {role: parse.tidy(named[name]) for role, name in self.columns.items()}
        ids = list(map(same_label, given["episode"].to_pylist())) if "episode" in given else [""] * len(rows)
        times = self._times(given["time"], rows) if "time" in given else rows
        rewards = np.zeros(len(rows))
        if "rewards" in given:
            rewards = parse.read(Column(self.columns["rewards"], has_gaps=True), given["rewards"], rows)[:, 0]
        actions = np.zeros((len(rows), *spec.action.zeros().shape), spec.action.zeros().dtype)
        for wave in _waves(ids):
            before = [self._latest.get(ids[row], (spec.no_memory(), -np.inf)) for row in wave]
            for row, (_, time) in zip(wave, before, strict=True):
                if times[row] <= time:
                    problem = f"row {rows[row]} is not later than its episode's row above"
                    raise ConfigError(f"{problem}; a policy with memory needs them sorted by time")
            actions[wave], after = _step(self._policy, _rows_of(obs, wave), np.stack([own for own, _ in before]))
            after = spec.rewarded(after, np.nan_to_num(rewards[wave]))
            self._latest |= {ids[row]: (memory, times[row]) for row, memory in zip(wave, after, strict=True)}
        return actions

    def _times(self, cells: Any, rows: np.ndarray) -> np.ndarray:
        survey = Survey(self.columns["time"], ("number", "date"))
        survey.add(cells, rows)
        return parse.read(replace(survey.settle((), ",", False), has_gaps=False), cells, rows)[:, 0]


def _waves(ids: list[str]) -> Iterator[list[int]]:
    """Each episode's first row, then each one's second, and so on."""
    waves: dict[int, list[int]] = {}
    seen: dict[str, int] = {}
    for row, name in enumerate(ids):
        seen[name] = seen.get(name, 0) + 1
        waves.setdefault(seen[name], []).append(row)
    return iter(waves.values())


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
        delimiter, as_it_was = source.delimiter or ",", n_kept if source.delimiter else 0
        if not opened:
            names = batch.schema.names
            csv.writer(header := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerow(
                [*names[:as_it_was], *_no_formulas(pa.array(names[as_it_was:])).to_pylist()]
            )
            with source.path.open("rb") as file:
                mark = codecs.BOM_UTF8 * (file.read(3) == codecs.BOM_UTF8)  # or a spreadsheet would misread it
            opened.append(target.write(mark + header.getvalue().encode()))
        columns = [own if at < as_it_was else _as_text(own, decimal_comma) for at, own in enumerate(batch.columns)]
        for quoting in ("none", "needed"):  # the second quotes all text, and the first refuses what needs quotes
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
