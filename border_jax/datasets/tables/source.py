"""A table of logged decisions as a dataset's columns, in order of episode and time."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from border_jax.config.data import ActionSpaceConfig, ColumnsConfig
from border_jax.datasets.columns import NEXT_ROW, ROW, Columns, flatten_columns
from border_jax.datasets.inference import with_masks
from border_jax.datasets.parser_versions import label_of_parser_3
from border_jax.datasets.tables.actions import action_names, infer_actions, listed_names, read_actions
from border_jax.datasets.tables.later_log import in_order_of, widened
from border_jax.errors import ConfigError
from border_jax.spaces import Spec
from border_jax.spaces.table import Column, Table, same_label
from border_jax.table_files import cells as parse
from border_jax.table_files.reader import TableFile
from border_jax.table_files.survey import Survey, as_in_the_log, proven_notations, written_as

logger = logging.getLogger(__name__)

_ANY_KIND = ("number", "category", "date")
Cells = dict[str, list[Any]]  # A batch has the columns of each role.


def read_table(
    path: Path,
    config: ColumnsConfig,
    space: ActionSpaceConfig | None,
    spec: Spec | None,
    parser_version: int,
    widens: bool,
    costs: Iterable[str] = (),
) -> tuple[Columns, Spec]:
    """`spec` is that of an env, a policy or a stored run, if the table has to fit one.

    If it `widens`, that is the spec of an earlier log, and gains what is new in this one.
    """
    config = in_order_of(spec.table, config) if spec and spec.table else config
    reader = _Reader(path, config, space, spec, parser_version, costs)
    logger.info("Reading %s", path)
    spec = reader.survey(widens)
    arrays, keys = reader.read(spec)
    order, last = _in_order(keys, config, reader.literal)
    rows = keys.pop(ROW)[order]
    for name in list(arrays):
        arrays[name] = np.concatenate(arrays.pop(name))[order]
    del order, keys

    def place(role: str, row: int, entry: int) -> str:
        names = reader.roles[role.partition("/")[0]]
        name = role.partition("/")[2] if role.startswith("actions/") else names[min(entry, len(names) - 1)]
        return f"in column {name!r}, row {rows[row]}"

    columns = Columns(list(arrays), arrays.__getitem__, place)
    cut_off = columns.flags("timeouts", len(rows)) if config.timeouts else np.zeros(len(rows), bool)
    if config.propensity:
        columns.refuse_rows(
            "propensity", columns["propensity"], lambda x: (x <= 0) | (x > 1), "is not above 0 and up to 1"
        )
    if not config.terminals:
        logger.info(
            "The table has no terminals, so each episode's last row is terminal%s",
            ", unless it times out" * bool(config.timeouts),
        )
        arrays["terminals"] = last & ~cut_off
    arrays |= {"timeouts": last | cut_off, ROW: rows, NEXT_ROW: np.where(last, rows, np.roll(rows, -1))}
    n_episodes = (last | cut_off | (arrays["terminals"].ravel() != 0)).sum()
    logger.info("Read %s rows of %s episodes", f"{len(rows):,}", f"{n_episodes:,}")
    return Columns(list(arrays), arrays.__getitem__, place, {ROW, NEXT_ROW, "propensity"}), spec


class _Reader:
    """With `literal`, a mark is always for decimals, and labels are taken as they are spelled."""

    def __init__(
        self,
        path: Path,
        config: ColumnsConfig,
        space: ActionSpaceConfig | None,
        spec: Spec | None,
        parser_version: int,
        costs: Iterable[str],
    ) -> None:
        self._parser_version, literal = parser_version, parser_version < 3
        given = {role: names for role, names in config.to_dict().items() if names and role != "categories"}
        self.roles = {role: [names] if isinstance(names, str) else names for role, names in given.items()}
        self.roles |= {name: [name] for name in costs}
        self._file = TableFile(path, [name for names in self.roles.values() for name in names], not literal)
        self._config, self._space, self._spec, self.literal = config, space, spec, literal
        self._columns: dict[str, list[Column]] = {}

    def _batches(self) -> Iterator[tuple[Cells, np.ndarray, list[Any]]]:
        """Tidy cells without the empty rows, the rows' numbers, and the cells as they were, observations first."""
        for untidy, rows in self._file.batches():
            batch = list(map(parse.tidy, untidy))
            filled = reduce(pc.or_, (cells.is_valid() for cells in batch))
            if len(rows := rows[filled.to_numpy(zero_copy_only=False)].astype(np.int32)):
                each = (cells.filter(filled) for cells in batch)
                yield {role: [next(each) for _ in names] for role, names in self.roles.items()}, rows, untidy

    def _action_names(self, spec: Spec | None) -> list[tuple[Any, ...]]:
        return action_names(spec.action if spec else None, self.roles["actions"], self._space)

    def _kinds(self, role: str, index: int) -> tuple[str, ...]:
        table, named = self._spec and self._spec.table, self.roles[role][index] in (self._config.categories or ())
        if role in ("observations", "next_observations"):
            if self._spec:
                return (table.columns[index].kind if table else "number",)
            return ("category",) if self.roles["observations"][index] in (self._config.categories or ()) else _ANY_KIND
        if role == "actions":
            names = self._action_names(self._spec)[index]
            if any(isinstance(name, str) for name in names) or (named and not names):
                return ("category",)
            return ("number",) if self._space or (self._spec and self._spec.table) else ("number", "category")
        return ("number", "date") if role == "time" else ("number",)

    def survey(self, widens: bool) -> Spec:
        surveys = {
            role: [Survey(name, self._kinds(role, i), role == "actions") for i, name in enumerate(names)]
            for role, names in self.roles.items()
            if role != "episode"
        }
        stored = self._spec and self._spec.table
        for cells, rows, untidy in self._batches():
            for role, own in surveys.items():
                for survey, part in zip(own, cells[role], strict=True):
                    survey.add(part, rows)
            for survey, part in zip(surveys["observations"], untidy, strict=False):
                survey.add_spellings(part)
        everyone = [survey for own in surveys.values() for survey in own]
        if not everyone[0].n_rows:
            raise ConfigError("has no rows under its header")
        proven, delimiter = proven_notations(everyone), self._file.delimiter
        known = [as_in_the_log(stored, column, delimiter) for column in stored.columns] if stored else []
        if self._parser_version < 4:
            proven |= {column.notation for column in known if column.kind == "date"}
        self._columns = {
            role: [
                survey.settle(proven, delimiter, self.literal, known[at] if known and "observations" in role else None)
                for at, survey in enumerate(own)
            ]
            for role, own in surveys.items()
        }
        spec = self._widen(surveys) if widens else self._spec or self._infer(surveys)
        if any(
            column.kind == "category" and not names
            for column, names in zip(self._columns["actions"], self._action_names(spec), strict=True)
        ):
            raise ConfigError("has named actions, so list them in the env's order", "action_space.discrete")
        plain = tuple(replace(column, has_gaps=False) for column in self._columns["observations"])
        return replace(spec, table=spec.table or self._table(plain))

    def _table(self, columns: tuple[Column, ...]) -> Table:
        actions, masks = (tuple(self.roles.get(role, ())) for role in ("actions", "action_masks"))
        return Table(columns, actions, masks, self._file.delimiter == ";")

    def _with_later_gaps(self, columns: list[Column]) -> tuple[Column, ...]:
        """A column has gaps also if only its successors do."""
        for index, later in enumerate(self._columns.get("next_observations", ())):
            columns[index] = replace(columns[index], has_gaps=columns[index].has_gaps or later.has_gaps)
        return tuple(columns)

    def _widen(self, surveys: dict[str, list[Survey]]) -> Spec:
        assert self._spec and self._spec.table
        earlier, action, has_masks = self._spec.table, self._spec.action, "action_masks" in self.roles
        pairs = list(zip(earlier.columns, surveys["observations"], strict=True))
        for known, survey in pairs:
            if survey.name in (self._config.categories or ()) and known.kind != "category":
                problem = f"lists {survey.name!r}, which the run that this one starts from took as a {known.kind}"
                raise ConfigError(problem, "columns.categories")
        names, listed = getattr(action, "names", ()), listed_names(self._space, 1)
        if has_masks and not earlier.masks and names and list(map(same_label, listed)) != list(map(same_label, names)):
            order = ", ".join(map(str, names))
            raise ConfigError(f"should list the actions and their masks in the order {order}", "action_space.discrete")
        table = self._table(self._with_later_gaps([widened(*pair) for pair in pairs]))
        spec = Spec(table.observation_spec, action, table=table)
        return with_masks(spec) if has_masks else spec

    def _infer(self, surveys: dict[str, list[Survey]]) -> Spec:
        columns = self._with_later_gaps([survey.as_observation() for survey in surveys["observations"]])
        table, n_masks = self._table(columns), sum(own.width for own in self._columns.get("action_masks", ()))
        spec = Spec(table.observation_spec, infer_actions(surveys["actions"], self._space, n_masks), table=table)
        kinds = ", ".join(f"{own.name} ({own.kind}{' with gaps' * own.has_gaps})" for own in columns)
        logger.info("The table has the observations %s, and the actions %s", kinds, spec.action)
        return with_masks(spec) if n_masks else spec

    def read(self, spec: Spec) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return each array in parts, and the keys by which to order the rows."""
        arrays, keys = defaultdict(list), defaultdict(list)
        exact = any(field.offset for field in spec.observation.fields)
        for cells, rows, _ in self._batches():
            keys[ROW].append(rows)
            for role, own in cells.items():
                if role in ("episode", "time"):
                    keys[role].append(self._key(role, own[0], rows))
                    continue
                for name, values in flatten_columns({role: self._values(role, own, rows, spec)}).items():
                    arrays[name].append(values if exact and "observations" in role else values.astype(np.float32))
        episodes = keys.pop("episode", None)
        numbers = {"episode": _episode_numbers(episodes, self._config, self._parser_version)} if episodes else {}
        return arrays, {role: np.concatenate(parts) for role, parts in keys.items()} | numbers

    def _values(self, role: str, cells: list[Any], rows: np.ndarray, spec: Spec) -> Any:
        assert spec.table
        if role in ("observations", "next_observations"):
            values = {}
            for known, own, part in zip(spec.table.columns, self._columns[role], cells, strict=True):
                in_any_unit = replace(known, unit=own.unit)
                column = written_as(known if self._parser_version > 3 else in_any_unit, own)
                values[known.name] = parse.read(column, part, rows)
            return spec.table.observation(values)
        if role != "actions":
            pairs = zip(self._columns[role], cells, strict=True)
            return np.hstack([parse.read(replace(column, has_gaps=False), part, rows) for column, part in pairs])
        same = same_label if self._parser_version > 3 else label_of_parser_3
        return read_actions(spec.action, self._columns[role], self._action_names(spec), cells, rows, same)

    def _key(self, role: str, cells: Any, rows: np.ndarray) -> Any:
        if role == "time":
            (column,) = self._columns[role]
            values = parse.read(replace(column, has_gaps=False), cells, rows)[:, 0]
            if column.kind == "number" and np.abs(values).max() > 2**53:  # float64 loses nanoseconds.
                return cells.cast(pa.int64()).to_numpy()
            return values
        try:
            if (text := parse.labels(cells)).null_count:
                raise parse.BadCell(cells, pc.index(text.is_null(), True).as_py(), "a missing value")
        except parse.BadCell as bad:
            raise bad.refusal(self.roles[role][0], rows) from None
        return text.dictionary_encode()


def _episode_numbers(parts: list[Any], config: ColumnsConfig, parser_version: int) -> np.ndarray:
    """Number the episodes in the order of their ids.

    Ids that differ in letter case alone may be one, or be two random ones.
    """
    cells = pa.chunked_array(parts).unify_dictionaries()
    ids = cells.chunk(0).dictionary
    if parser_version > 2:
        ids = parse.episode_ids(ids) if parser_version > 3 else parse.without_zero_decimals(ids)
        spellings = pc.unique(ids)
        folded = pc.utf8_lower(pc.utf8_normalize(spellings, "NFKC"))
        if (twice := pc.mode(folded.dictionary_encode().indices)[0])["count"].as_py() > 1:
            one, other, *_ = spellings.filter(pc.equal(folded.dictionary_encode().indices, twice["mode"])).to_pylist()
            raise ConfigError(f"column {config.episode!r} has both {one!r} and {other!r}; spell an episode one way")
    place = pc.rank(ids, tiebreaker="dense").to_numpy().astype(np.int32)
    return np.concatenate([place[part.indices.to_numpy()] for part in cells.chunks])


def _in_order(keys: dict[str, Any], config: ColumnsConfig, literal: bool) -> tuple[np.ndarray, np.ndarray]:
    """The order of the rows, and in that order, which are their episode's last."""
    rows, times = keys[ROW], keys.pop("time", None)
    separate = not (
        literal or config.episode or config.time or config.terminals or config.timeouts or config.next_observations
    )
    if separate:
        logger.info("The table has no episode and no time, so each row is a decision of its own")
    episode = keys.pop("episode") if config.episode else rows if separate else np.zeros(len(rows), np.int8)
    order = np.lexsort([episode] if times is None else [times, episode]).astype(np.int32)
    last = np.append(np.diff(episode[order]) != 0, True)
    if times is not None and not literal and (repeats := (np.diff(times[order]) == 0) & ~last[:-1]).any():
        one, other = rows[order[repeats.argmax() :][:2]]
        advice = "remove the repeats"
        advice += "" if config.episode else ", or leave time out if each row is a decision of its own"
        raise ConfigError(f"rows {one} and {other} have the same episode and the same {config.time!r}; {advice}")
    return order, last
