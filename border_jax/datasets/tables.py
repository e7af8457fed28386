"""A table of logged decisions as a dataset's columns: in order of episode and time, and with actions as numbers."""

import logging
import unicodedata
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from border_jax.config.data import ActionSpaceConfig, ColumnsConfig
from border_jax.datasets.columns import Columns
from border_jax.datasets.table_files import TableFile
from border_jax.errors import ConfigError, import_extra, suggest
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)

MAX_NAMED_ACTIONS = 65_536


def read_table(path: Path, config: ColumnsConfig, space: ActionSpaceConfig | None, spec: Spec | None) -> Columns:
    """`spec` is that of an env or a policy, if the table has to fit one."""
    roles = {role: [names] if isinstance(names, str) else names for role, names in config.to_dict().items() if names}
    given: Any = space.discrete if space and isinstance(space.discrete, tuple) else ()
    names = given if given and isinstance(given[0], str) else getattr(spec and spec.action, "names", ())
    readers, rows = _read_cells(TableFile(path, [name for own in roles.values() for name in own]), roles, bool(names))

    keys = [readers.pop(role)[0].result() for role in ("time", "episode") if role in readers]
    episode = keys[-1][1] if config.episode else np.zeros(len(rows), np.int8)
    order = np.lexsort([*keys[: bool(config.time)], episode])
    episode, rows, arrays = episode[order], rows[order], {}
    del keys
    for role, own in readers.items():
        parts = [reader.result() for reader in own]
        if isinstance(parts[0], tuple):
            if (spec or config.action_masks) and not names:
                order_of = "the env's order" if spec else "the order of the masks"
                raise ConfigError(f"has named actions, so list them in {order_of}", "action_space.discrete")
            labels, places = parts[0]
            names, codes = _number_actions(labels, places[order], names, rows, own[0])
            arrays[role] = codes + (getattr(spec.action, "start", 0) if spec else 0)
        else:
            arrays[role] = (np.concatenate(parts, axis=1) if parts[1:] else parts[0])[order]

    def place(role: str, row: int, entry: int) -> str:
        return f"in column {roles[role][min(entry, len(roles[role]) - 1)]!r}, row {rows[row]}"

    columns = Columns(list(arrays), arrays.__getitem__, names, place)
    last = np.append(episode[1:] != episode[:-1], True)
    cut_off = columns.flags("timeouts", len(rows)) if config.timeouts else np.zeros(len(rows), bool)
    if not config.terminals:
        logger.info(
            "The table has no terminals, so each episode's last row is terminal%s",
            ", unless it times out" * bool(config.timeouts),
        )
        arrays["terminals"] = last & ~cut_off
    arrays["timeouts"] = last | cut_off
    logger.info(
        "Read %s rows of %s episodes",
        f"{len(rows):,}",
        f"{(last | cut_off | (arrays['terminals'].ravel() != 0)).sum():,}",
    )
    return Columns(list(arrays), arrays.__getitem__, names, place)


def _read_cells(file: TableFile, roles: dict[str, list[str]], named: bool) -> tuple[dict[str, list[Any]], np.ndarray]:
    """A reader that has been fed each column, and the number in the file of each row that is not empty."""
    compute = import_extra("pyarrow.compute", "offline")
    from border_jax.datasets.cells import Cells, Labels, ListedActions, Times, UnlistedActions, holds_names, tidy

    readers: dict[str, list[Any]] = {}
    numbers, count = [], 0
    for batch in file.batches():
        batch = list(map(tidy, batch))
        filled = reduce(compute.or_, (cells.is_valid() for cells in batch))
        rows = (file.first_row + count + np.flatnonzero(filled.to_numpy(zero_copy_only=False))).astype(np.uint32)
        count += len(filled)
        if not len(rows):
            continue
        if not readers:
            actions = batch[len(roles["observations"])]
            kinds: dict[str, type[Cells]] = {"episode": Labels, "time": Times}
            if len(roles["actions"]) == 1 and (named or holds_names(actions, file.decimal_comma)):
                kinds["actions"] = ListedActions if named else UnlistedActions
            marks: dict[str, str] = {}
            readers = {role: [kinds.get(role, Cells)(name, marks) for name in names] for role, names in roles.items()}
        for reader, cells in zip((reader for own in readers.values() for reader in own), batch, strict=True):
            reader.add(cells.filter(filled), rows, file.decimal_comma)
        numbers.append(rows)
    if not numbers:
        raise ConfigError("has no rows under its header")
    return readers, np.concatenate(numbers)


def _number_actions(
    labels: Any, places: np.ndarray, names: tuple[str, ...], rows: np.ndarray, column: Any
) -> tuple[tuple[str, ...], np.ndarray]:
    """With no `names` given, each is spelled as it most often is."""
    if len(labels) > MAX_NAMED_ACTIONS:
        raise ConfigError(f"column {column.name!r} has over {MAX_NAMED_ACTIONS:,} different actions")
    labels = labels.to_pylist()
    if not names:
        by_use = sorted(zip(np.bincount(places).tolist(), labels, strict=True))
        spelling = {_same(label): label for _, label in by_use}
        names = tuple(spelling[key] for key in sorted(spelling))
    index = {_same(name): number for number, name in enumerate(names)}
    if len(index) < len(names):
        raise ConfigError("names an action twice", "action_space.discrete")
    codes = np.array([index.get(_same(label), -1) for label in labels], np.int32)[places]
    if codes.min() < 0:
        label = labels[places[codes.argmin()]]
        raise column.refusal(f"has the unknown action {label!r} ({suggest(label, names)})", rows[codes.argmin()])
    return names, codes


def _same(name: str) -> str:
    """Neither letter case nor the way that an accent is encoded tells two actions apart."""
    return unicodedata.normalize("NFKC", name).casefold()
