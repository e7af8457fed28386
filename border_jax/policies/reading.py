"""From observations as users have them to a batch of stored ones, or to an error that names what is wrong."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from border_jax.errors import ConfigError, import_extra
from border_jax.spaces import MASK, Field, Masked, ObservationSpec, Spec
from border_jax.spaces.observation import changes_in_cast
from border_jax.spaces.team import AGENT

_UNREADABLE = (ValueError, TypeError, LookupError, OverflowError)


@dataclass(frozen=True, eq=False)
class ObservationReader:
    """Reads one observation or a batch. Only the part that is `seen` has to be there."""

    spec: Spec
    seen: ObservationSpec

    def __call__(self, observation: Any, mask: Any, agent: Any = None) -> tuple[Any, int | slice]:
        """Do as `encoded` does, also for a table's rows by column name, and for one of several agents."""
        spec = self.spec
        if team := spec.several:
            seen = team.seen_by(team.seats(agent), observation)
            own = next(field for field in self.seen.fields if field.name != AGENT)
            with suppress(*_UNREADABLE):  # One name may stand for a whole batch.
                seen[AGENT] = np.broadcast_to(seen[AGENT], np.shape(own.pick(seen))[: -len(own.shape) or None])
            observation = seen
        if spec.table and _has_names(observation):
            rows = import_extra("border_jax.datasets.tables.rows", "offline")
            observation, in_the_rows = rows.observations_of(spec.table, observation)
            mask = in_the_rows if mask is None else mask
        elif spec.table and not spec.table.is_plain and np.size(observation):
            names = ", ".join(column.name for column in spec.table.columns)
            raise ConfigError(f"this policy takes a mapping, a DataFrame or an Arrow table with the columns {names}")
        return self.encoded(observation, mask)

    def encoded(self, observation: Any, mask: Any) -> tuple[Any, int | slice]:
        """Stored observations, and the index that gives the results the leading axes that these came with."""
        spec, seen = self.spec, self.seen
        if (mask is not None) != bool(seen.mask and not seen.mask.path):
            raise ConfigError(f"this policy {'needs' if mask is None else 'takes no'} action_mask=; it has {spec}")
        first, stack = seen.fields[0], seen.stack_shape
        if isinstance(observation, list) and not observation:
            return self._nothing
        try:
            if stack and not first.path and np.shape(observation)[-1:] == (stack[0] * first.size,) and not first.image:
                observation = np.reshape(observation, (*np.shape(observation)[:-1], *stack, *first.shape))
            if seen.lost_in_encoding(observation):
                raise ValueError("it has a value that the integers of its space cannot hold")
            with np.errstate(over="ignore"):
                obs = seen.encode(observation if mask is None else Masked(observation, mask))
            if not all(np.isfinite(part).all() for part in jax.tree.leaves(obs)):
                raise ValueError("it has a value that is NaN, or infinite in float32")
        except _UNREADABLE as error:
            fault = next(filter(None, (_fault_in(field, observation) for field in seen.fields)), error)
            raise ConfigError(f"the policy cannot read this observation ({fault}); it has {spec}") from error
        given, zeros = seen.named(obs), self._zeros
        shape, one = given[first.name].shape, zeros[first.name].shape
        if one not in (shape, shape[1:]):
            raise ConfigError(f"the policy takes shape {one} or a batch of it, not {shape}")
        if not (size := 1 if shape == one else shape[0]):
            return self._nothing
        if mask is not None and stack:
            given[MASK] = given[MASK][..., None, :]
        if seen.mask or seen != spec.observation:
            try:  # What the actor does not see may be left out.
                named = {
                    name: np.broadcast_to(given.get(name, zero), (size, *zero.shape)) for name, zero in zeros.items()
                }
            except ValueError as error:
                raise ConfigError(f"the parts of this observation, or its masks, differ in number ({error})") from error
            obs = spec.observation.from_named(named)
        elif shape == one:
            obs = jax.tree.map(lambda part: part[None], obs)
        if seen.mask and not spec.discrete.has_legal(spec.observation.without_mask(obs)[1]).all():
            raise ConfigError("the action mask allows no action")
        return obs, 0 if shape == one else slice(None)

    @cached_property
    def _zeros(self) -> dict[str, Any]:
        return self.spec.observation.named(self.spec.observation.zeros())

    @cached_property
    def _nothing(self) -> tuple[Any, slice]:
        """An empty batch is one observation, of whose results none is kept."""
        return jax.tree.map(lambda zero: np.ones_like(zero)[None], self.spec.observation.zeros()), slice(0)


def _fault_in(field: Field, observation: Any) -> str | None:
    """Say what is wrong with that part of an observation, if anything is."""
    name = f"observation {field.name!r}" if field.path else "observation"
    try:
        value = field.pick(observation)
        if changes_in_cast(value, field.cast):
            return f"{name} has a value that the integers of its space cannot hold"
        with np.errstate(over="ignore"):
            encoded = field.encode(value)
    except _UNREADABLE as error:
        return str(error) if "observation" in str(error) else f"{name} should hold numbers: {error}"
    wrong = np.flatnonzero(~np.isfinite(encoded))
    return f"{name} is NaN, or infinite in float32, at index {wrong[0] % field.size}" if len(wrong) else None


def _has_names(rows: Any) -> bool:
    """A row of a DataFrame counts only if its index is text."""
    if isinstance(rows, list):
        return bool(rows) and isinstance(rows[0], Mapping)
    return hasattr(rows, "columns") or (hasattr(rows, "keys") and any(isinstance(key, str) for key in rows.keys()))  # noqa: SIM118
