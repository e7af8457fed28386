"""A table's action columns: which are discrete and which continuous, and their cells as the space has them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from border_jax.config.data import ActionSpaceConfig
from border_jax.datasets.inference import FEW_CHOICES, given_space
from border_jax.errors import ConfigError, suggest
from border_jax.spaces import ActionSpec, CompositeActions, ContinuousActions, DiscreteActions
from border_jax.spaces.table import Column, same_label
from border_jax.table_files import cells as parse
from border_jax.table_files.reader import plain_name
from border_jax.table_files.survey import MAX_LABELS, Survey

_FEW_WHOLE, _LEAST_USES = 256, 3  # Up to so many different numbers, each used so often, are discrete actions.


def listed_names(given: ActionSpaceConfig | None, n_columns: int) -> tuple[Any, ...]:
    """A list has the values of one column, or the sizes of several."""
    listed = given.discrete if given and isinstance(given.discrete, tuple) else ()
    return listed if n_columns == 1 or not all(type(count) is int for count in listed) else ()


def action_names(
    space: ActionSpec | None, columns: Sequence[str], given: ActionSpaceConfig | None
) -> list[tuple[Any, ...]]:
    """For each action column, the values that stand for its choices, or none if it holds plain numbers."""
    parts = {plain_name(name): part for name, part in space.parts.items()} if space else {}
    own = [getattr(parts.get(plain_name(name), parts.get("")), "names", ()) for name in columns]
    if any(own) or len(columns) > 1 or (space and space.zeros().size > 1):
        return own
    return [listed_names(given, 1)]


def infer_actions(surveys: Sequence[Survey], given: ActionSpaceConfig | None, n_masks: int) -> ActionSpec:
    width = sum(survey.column.width for survey in surveys if survey.column)
    if names := listed_names(given, width):
        if width > 1 or len(set(map(same_label, names))) < len(names):
            raise ConfigError("should list the values of one column, each once", "action_space.discrete")
        return _named(names)
    if given:
        return ActionSpec.of(given_space(given, width))
    parts = [_part(survey, n_masks if len(surveys) == 1 else 0) for survey in surveys]
    if n_masks and any(isinstance(name, str) for part in parts for name in getattr(part, "names", ())):
        raise ConfigError("has named actions, so list them in the order of the masks", "action_space.discrete")
    if len(parts) == 1:
        return parts[0]
    if any(part.discrete for part in parts):
        scalars = (part if part.discrete or part.size > 1 else replace(part, shape=()) for part in parts)  # type: ignore[call-arg]
        return CompositeActions.of_parts({(survey.name,): part for survey, part in zip(surveys, scalars, strict=True)})
    low, high = (np.hstack([getattr(part, side) for part in parts], dtype=np.float32) for side in ("low", "high"))
    whole = [getattr(part, "dtype", "") == "int64" for part in parts for _ in range(part.size)]
    return ContinuousActions.from_space(spaces.Box(low, high)).rounding(whole)


def _named(names: Sequence[Any]) -> ActionSpec:
    return DiscreteActions(len(names), "int64", names=tuple(names))


def _part(survey: Survey, n_masks: int) -> ActionSpec:
    column, groups = survey.column, [spellings for _, spellings in survey.groups() if spellings != ("",)]
    assert column
    if column.kind == "category" or any(label.lower() in ("yes", "no") for own in groups for label in own):
        if len(survey.labels) > MAX_LABELS:
            raise ConfigError(f"column {column.name!r} has over {MAX_LABELS:,} different actions")
        return _named(sorted((spellings[0] for spellings in groups), key=str.casefold))
    reading = survey.reading
    if 0 < len(survey.labels) <= MAX_LABELS:
        values = np.unique(parse.numbers(pa.array([own[0] for own in groups]), column.notation, column.unit))
        if reading.whole and ((values == np.arange(len(values))).all() or 0 <= values[0] <= values[-1] < n_masks):
            return ActionSpec.of(spaces.Discrete(max(len(values), n_masks)))
        if len(values) <= (_FEW_WHOLE if reading.whole else FEW_CHOICES) and (
            (reading.whole and len(values) <= FEW_CHOICES) or survey.n_rows >= _LEAST_USES * len(values)
        ):
            return _named((values.astype(np.int64) if reading.whole else values).tolist())
    dtype: Any = np.int64 if reading.whole else np.float32
    return ActionSpec.of(spaces.Box(reading.low.astype(dtype), reading.high.astype(dtype), dtype=dtype))


def read_actions(
    space: ActionSpec,
    columns: Sequence[Column],
    names: Sequence[Sequence[Any]],
    cells: Sequence[Any],
    rows: np.ndarray,
    same: Callable[[Any], str] = same_label,
) -> Any:
    """The actions in those cells on the env's scale, with named ones as numbers. Several parts come as a dict."""
    start = getattr(space, "start", 0)
    each = zip(columns, names, cells, strict=True)
    actions = [_read_column(column, own, part, rows, same) + (start if own else 0) for column, own, part in each]
    if "" in space.parts:
        return np.hstack(actions)
    paths = {plain_name(path): path for path in space.parts}
    if sorted(plain_name(column.name) for column in columns) != sorted(paths):
        raise ConfigError(f"should be named as the action's parts are: {', '.join(space.parts)}", "columns.actions")
    return {paths[plain_name(column.name)]: own for column, own in zip(columns, actions, strict=True)}


def _read_column(
    column: Column, names: Sequence[Any], cells: Any, rows: np.ndarray, same: Callable[[Any], str]
) -> np.ndarray:
    """Return `[row, width]` numbers, or each cell's place among `names`."""
    if not names:
        return parse.read(replace(column, has_gaps=False), cells, rows)
    spelled = {str(name).casefold(): code for code, name in enumerate(names)}
    known = {same(name): code for code, name in enumerate(names)}
    text = parse.labels(cells, gaps=())
    if column.kind == "number" and not any(isinstance(name, str) for name in names):
        text = parse.labels(pa.array(parse.read(replace(column, has_gaps=False), cells, rows)[:, 0]))
        known |= {
            label: code for code, label in enumerate(parse.labels(pa.array(np.array(names, np.float64))).to_pylist())
        }
    codes = parse.looked_up(text, lambda label: spelled.get(label.casefold(), known.get(same(label), -1)))
    if codes.min() < 0:
        advice = suggest(text[int(codes.argmin())].as_py(), map(str, names[:50]))
        raise parse.BadCell(cells, codes.argmin(), f"an unknown action ({advice})").refusal(column.name, rows)
    return codes[:, None]
