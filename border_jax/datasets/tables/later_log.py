"""A later log, read for a run that starts from one that learned from an earlier log. Columns go by their names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from border_jax.config.data import ColumnsConfig
from border_jax.errors import ConfigError
from border_jax.spaces.observation import far_from_zero
from border_jax.spaces.table import Column, Table, same_label
from border_jax.table_files.reader import plain_name
from border_jax.table_files.survey import Survey, written_as


def in_order_of(table: Table, config: ColumnsConfig) -> ColumnsConfig:
    """The config with its columns in the order that the weights have them. Other columns are refused."""
    changes: dict[str, Any] = {}
    for role, theirs in (
        ("observations", [column.name for column in table.columns]),
        ("actions", table.actions),
        ("action_masks", table.masks),
    ):
        ours = getattr(config, role) or ()
        if (order := _order(ours, theirs)) is not None:
            for key in (role, f"next_{role}"):
                changes |= {key: [names[at] for at in order]} if (names := getattr(config, key, None)) else {}
        elif role == "observations" or (len(ours) > 1 and theirs):
            raise ConfigError(
                f"are {', '.join(ours)}, but the run that this one starts from has {', '.join(theirs)}; "
                "give the same columns, under the same names",
                f"columns.{role}",
            )
    return config.replace(**changes)


def _order(ours: Sequence[str], theirs: Sequence[str]) -> list[int] | None:
    """The place of each of their names among ours, if those are the same."""
    for spell in (str, plain_name):
        own, wanted = list(map(spell, ours)), list(map(spell, theirs))
        if sorted(own) == sorted(wanted):
            return list(range(len(own))) if own == wanted else list(map(own.index, wanted))
    return None


def widened(known: Column, survey: Survey) -> Column:
    """The earlier log's column, with whatever is new in the later one: categories, gaps or times of day."""
    if not survey.column:
        return replace(known, has_gaps=True)
    own = survey.as_observation()
    column = replace(
        written_as(known, own),
        name=known.name,
        unit=own.unit or known.unit,
        marks=own.marks or known.marks,
        has_gaps=known.has_gaps or own.has_gaps,
        has_hours=known.has_hours or own.has_hours,
    )
    if known.kind == "category":
        labels = {same_label(label) for spellings in known.spellings for label in spellings}
        new = tuple(spellings for spellings in own.spellings if same_label(spellings[0]) not in labels)
        return replace(column, spellings=known.spellings + new, padded=tuple(sorted({*known.padded, *own.padded})))
    if known.kind == "number":
        low, high = np.min(survey.reading.low), np.max(survey.reading.high)
        offset = own.offset if far_from_zero(low - known.offset, high - known.offset) else known.offset
        return replace(column, offset=offset, typical=known.typical if low <= known.typical <= high else own.typical)
    return column
