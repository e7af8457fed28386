"""The log of a live run: its schema, its rows as arrays, and the whole as a dataset's columns."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from border_jax.config import DatasetConfig
from border_jax.datasets.columns import ROW, Columns, flatten_columns
from border_jax.datasets.inference import with_masks
from border_jax.errors import ConfigError, LogError
from border_jax.spaces import MASK, Spec

LOG, LOG_VERSION = "log.sqlite", 1
SCHEMA = """
CREATE TABLE spaces (spec TEXT NOT NULL);
CREATE TABLE tally (
    next_id INTEGER NOT NULL DEFAULT 1,
    decisions INTEGER NOT NULL DEFAULT 0,
    rewarded INTEGER NOT NULL DEFAULT 0,
    timed_out INTEGER NOT NULL DEFAULT 0,
    overridden INTEGER NOT NULL DEFAULT 0,
    open_decisions INTEGER NOT NULL DEFAULT 0,
    open_episodes INTEGER NOT NULL DEFAULT 0,
    masked INTEGER NOT NULL DEFAULT 0,
    checked_for_timeouts INTEGER NOT NULL DEFAULT 0,
    in_use INTEGER NOT NULL DEFAULT 0,
    comparison TEXT
);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    episode INTEGER,
    step INTEGER NOT NULL,
    next INTEGER,
    decided_by TEXT NOT NULL,
    share REAL NOT NULL,
    observation BLOB NOT NULL,
    mask BLOB,
    row TEXT,
    action TEXT NOT NULL,
    probability REAL,
    reward REAL,
    costs TEXT,
    override TEXT,
    timed_out INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    ending TEXT,
    last_decision INTEGER NOT NULL,
    unrewarded INTEGER NOT NULL,
    totals TEXT NOT NULL,
    belief REAL NOT NULL,
    memory BLOB,
    observation BLOB,
    mask BLOB,
    row TEXT
);
CREATE INDEX episodes_by_name ON episodes (name);
CREATE TABLE finished (number INTEGER PRIMARY KEY, decision INTEGER NOT NULL);
CREATE VIEW transitions AS SELECT
    f.number, coalesce(d.episode, d.id) AS episode, d.step, d.observation, d.mask,
    coalesce(d.override, d.action) AS action, iif(d.override IS NULL, d.probability, 1) AS probability,
    d.reward, d.costs,
    coalesce(n.observation, e.observation, d.observation) AS next_observation,
    coalesce(n.mask, e.mask) AS next_mask,
    iif(d.episode IS NULL, 'end', e.ending) AS ending, d.row, coalesce(n.row, e.row, d.row) AS next_row
FROM finished f JOIN decisions d ON d.id = f.decision LEFT JOIN decisions n ON n.id = d.next
    LEFT JOIN episodes e ON e.id = d.episode AND d.next IS NULL;
"""
END, CUT = "end", "cut"
_MOST_OVERRIDDEN = 0.01  # Nobody knows the probability of an override, so with more there are no propensities.
_ROWS_AT_A_TIME = 4_096


class Logged(NamedTuple):
    """A row of the view `transitions`: a decision that has both its reward and what followed it."""

    number: int
    episode: int
    step: int
    observation: bytes
    mask: bytes | None
    action: str
    probability: float | None
    reward: float
    costs: str | None
    next_observation: bytes
    next_mask: bytes | None
    ending: str | None


def is_live(path: str | Path) -> bool:
    """Return whether that is the folder of a live run."""
    return Path(path, LOG).expanduser().is_file()


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Name the file in an error of SQLite."""
    try:
        yield
    except sqlite3.Error as error:
        raise LogError(
            f"cannot use {folder / LOG}: {error}. What was acknowledged before is kept; check the free space there"
        ) from error


@contextmanager
def opened(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open a log for reading, while it may still be written."""
    uri = f"{(folder / LOG).expanduser().resolve().as_uri()}?mode=ro"
    with explained(folder), closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as log:
        if (version := log.execute("PRAGMA user_version").fetchone()[0]) > LOG_VERSION:
            raise ConfigError(f"{folder / LOG} has format version {version}; upgrade border-jax to read it")
        yield log


def tally(log: sqlite3.Connection) -> dict[str, Any]:
    """Return the log's counts, by name."""
    cursor = log.execute("SELECT * FROM tally")
    return {column[0]: value for column, value in zip(cursor.description, cursor.fetchone(), strict=True)}


def spec_of(log: sqlite3.Connection) -> Spec:
    """Return the spaces that the run was made with."""
    return Spec.from_dict(json.loads(log.execute("SELECT spec FROM spaces").fetchone()[0]))


def ready_for_masks(spec: Spec) -> Spec:
    """Return the spaces with a mask if the actions can have one, since any decision may bring one."""
    return with_masks(spec) if spec.action.discrete and not spec.observation.mask else spec


def select(log: sqlite3.Connection, clause: str, *values: Any) -> Iterator[Logged]:
    """Yield the transitions that an SQL clause picks."""
    return map(Logged._make, log.execute(f"SELECT {', '.join(Logged._fields)} FROM transitions {clause}", values))


def as_json(value: Any) -> str:
    """Return an action, costs or a table's row as the log has it. A date becomes text."""
    return json.dumps(value, default=lambda own: own.tolist() if hasattr(own, "tolist") else str(own))


@dataclass(frozen=True)
class Codec:
    """Converts between the log's cells and stored observations and actions. A mask has a cell of its own."""

    spec: Spec

    @cached_property
    def _layout(self) -> np.dtype:
        unmasked = self.spec.observation.unmasked
        parts = sorted(unmasked.split(unmasked.zeros()).items())
        return np.dtype([(name, zero.dtype.newbyteorder("<"), zero.shape) for name, zero in parts])

    def as_bytes(self, obs: Any) -> bytes:
        """Return one observation, without its mask, as its cell."""
        record = np.zeros((), self._layout)
        for name, part in self.spec.observation.unmasked.split(obs).items():
            record[name] = part
        return record.tobytes()

    def observations(self, cells: Sequence[bytes], masks: Sequence[bytes | None]) -> Any:
        """Return a batch of stored observations. Where no mask was given, all actions are legal."""
        observation, records = self.spec.observation, np.frombuffer(b"".join(cells), self._layout)
        parts = {name: records[name] for name in observation.unmasked.parts}
        if observation.mask:
            all_legal = bytes([1]) * observation.mask.size
            flat = np.frombuffer(b"".join(mask or all_legal for mask in masks), np.uint8).reshape(len(masks), -1)
            parts[MASK] = np.stack([flat] * observation.frame_stack, 1) if observation.stack_shape else flat
        return observation.join(parts)

    def actions(self, cells: Sequence[str]) -> np.ndarray:
        """Return a batch of actions as agents see them."""
        space = self.spec.action
        return space.from_env(space.stacked(list(map(json.loads, cells)))).astype(space.zeros().dtype)


def has_propensities(folder: Path) -> bool:
    """Return whether the log knows the probabilities of its actions."""
    with opened(folder) as log:
        first, counts = log.execute("SELECT probability FROM decisions LIMIT 1").fetchone(), tally(log)
    return bool(first and first[0]) and counts["overridden"] <= _MOST_OVERRIDDEN * counts["rewarded"]


def read_columns(folder: Path, config: DatasetConfig, wanted: Spec | None) -> tuple[Columns, Spec]:
    """Return the log's transitions in order of episode and step, and the `wanted` spaces or else its own."""
    if config.columns or config.action_space:
        raise ConfigError("is a live run, which knows its spaces; remove dataset.columns and dataset.action_space")
    with opened(folder) as log:
        log.execute("BEGIN")  # What follows then sees the log as it was at one moment.
        own, is_masked = spec_of(log), tally(log)["masked"]
        spec = wanted or (ready_for_masks(own) if is_masked else own)
        if own.observation.stack_shape:
            raise ConfigError("has stacks of frames, which a dataset cannot hold")
        if own.table and spec.table and own.table.columns != spec.table.columns:
            raise ConfigError("was logged by a policy that reads its table's columns in another way than this one")
        if getattr(spec.action, "names", ()) and not spec.action.fits(own.action):
            raise ConfigError(f"has the actions {own.action}, not {spec.action}")
        codec, rows, parts = Codec(ready_for_masks(own)), select(log, "ORDER BY episode, step"), []
        while batch := list(islice(rows, _ROWS_AT_A_TIME)):
            parts.append(_columns_of(batch, codec))
    if not parts:
        raise ConfigError("has no decision yet whose reward and outcome are known")
    # A cost that some decisions lack is no column.
    arrays = {
        name: np.concatenate([part[name] for part in parts]) for name in parts[0] if all(name in x for x in parts)
    }
    episode, step = arrays.pop("@episode"), arrays.pop("@step")
    goes_on = np.append((np.diff(episode) == 0) & (np.diff(step) == 1), False)
    arrays["timeouts"] = ~goes_on & ~arrays["terminals"]
    return Columns(list(arrays), arrays.__getitem__, used={name.split("/")[0] for name in arrays}), spec


def _columns_of(rows: list[Logged], codec: Codec) -> dict[str, np.ndarray]:
    logged, spec = Logged._make(zip(*rows, strict=True)), codec.spec
    columns: dict[str, Any] = {"@episode": logged.episode, "@step": logged.step, ROW: logged.number}
    columns |= {"rewards": logged.reward, "terminals": [row.ending == END for row in rows]}
    columns["propensity"] = [row.probability or 1.0 for row in rows]
    costs = [json.loads(row.costs or "{}") for row in rows]
    columns = {name: [own[name] for own in costs] for name in set.intersection(*map(set, costs))} | columns
    columns = {name: np.array(values) for name, values in columns.items()}
    for prefix, cells in (
        ("", (logged.observation, logged.mask)),
        ("next_", (logged.next_observation, logged.next_mask)),
    ):
        obs, masks = spec.observation.without_mask(codec.observations(*cells))  # type: ignore[arg-type]
        columns[f"{prefix}observations"] = spec.observation.unmasked.decode(obs)
        columns |= {} if masks is None else {f"{prefix}action_masks": masks}
    given = spec.action.named(spec.action.stacked(list(map(json.loads, logged.action))))
    for path, part in spec.action.parts.items():
        is_named = getattr(part, "names", ())  # A dataset has such actions as their numbers.
        columns[f"actions/{path}".removesuffix("/")] = part.from_env(given[path]) if is_named else given[path]
    return flatten_columns(columns)


def table_rows(folder: Path, numbers: np.ndarray) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield the row of each of those transitions as it was given, with the row that followed it."""
    with opened(folder) as log:
        for number in numbers.tolist():
            now, later = log.execute("SELECT row, next_row FROM transitions WHERE number = ?", [number]).fetchone()
            yield json.loads(now), json.loads(later)
