"""Checking what a live system sends, before any of it is written."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.core.types import Transition
from border_jax.datasets.live_log import Codec, as_json, ready_for_masks
from border_jax.errors import ConfigError
from border_jax.policies.players import in_space
from border_jax.policies.reading import ObservationReader
from border_jax.spaces import ActionSpec, Spec
from border_jax.training.planning.magnitudes import MAY_OVERFLOW, too_large

LONGEST_NAME, MOST_COSTS = 256, 100
MOST_OPEN_EPISODES, MOST_OPEN_DECISIONS = 1_000_000, 10_000_000


class Request(NamedTuple):
    """The arguments of one decision."""

    observation: Any
    episode: str | int | None = None
    action_mask: Any = None


class Seen(NamedTuple):
    """One observation as the user gave it, and as the log's cells."""

    raw: Any
    observation: bytes
    mask: bytes | None
    row: str | None

    @property
    def legal(self) -> np.ndarray | None:
        """The mask, as a rule gets it."""
        return None if self.mask is None else np.frombuffer(self.mask, bool).copy()


@dataclass(frozen=True, eq=False)
class Observations:
    """Reads observations of these spaces. If those have no mask, a decision may still bring one."""

    spec: Spec

    @cached_property
    def _readers(self) -> list[ObservationReader]:
        return [ObservationReader(spec, spec.observation) for spec in (self.spec, ready_for_masks(self.spec))]

    @cached_property
    def codec(self) -> Codec:
        """That of the learner's spaces."""
        return Codec(ready_for_masks(self.spec))

    def read(self, observation: Any, mask: Any) -> Seen:
        """Return one observation, or raise an error that names the field which is wrong."""
        reader = self._readers[mask is not None]
        obs = read_one(reader, observation, mask)
        if max(np.abs(part).max() for part in jax.tree.leaves(obs)) >= np.float32(MAY_OVERFLOW):
            rows = Transition(obs, None, np.zeros(1), None, None, None)  # type: ignore[arg-type]
            raise ConfigError(too_large(reader.spec, rows, abs, MAY_OVERFLOW) or "the observation is too large")
        obs, legal = reader.spec.observation.without_mask(obs)
        cell = self.codec.as_bytes(jax.tree.map(lambda part: part[0], obs))
        return Seen(observation, cell, None if legal is None else legal[0].tobytes(), self._row(observation))

    def _row(self, observation: Any) -> str | None:
        if not self.spec.table:
            return None
        if hasattr(observation, "keys"):
            return as_json({str(name): cell for name, cell in dict(observation).items()})
        return as_json(dict(zip((column.name for column in self.spec.table.columns), observation, strict=False)))


def read_one(reader: ObservationReader, observation: Any, mask: Any) -> Any:
    """Return one observation as a batch of one, and refuse several."""
    obs, pick = reader(observation, mask)
    if isinstance(pick, slice):
        raise ConfigError(
            f"should be one observation, not a batch or an empty list; it has {reader.spec}", "observation"
        )
    return obs


def episode_name(episode: Any) -> str:
    """Return the name under which the log has an episode."""
    is_name = isinstance(episode, str | Integral) and not isinstance(episode, bool)
    if not (is_name and 0 < len(name := str(episode)) <= LONGEST_NAME and name.isprintable()):
        raise ConfigError(f"should be a whole number, or text of 1 to {LONGEST_NAME} printable characters", "episode")
    return name


def number(value: Any, key: str) -> float:
    """Return a reward or a cost. One that would overflow in learning is refused, since the log would keep it."""
    value = np.asarray(value).item() if getattr(value, "size", 0) == 1 else value
    if not (isinstance(value, Real) and abs(value) < MAY_OVERFLOW and math.isfinite(value)):  # type: ignore[operator]
        raise ConfigError(f"should be a finite number below {MAY_OVERFLOW:.0e} in size", key)
    return float(value)


def named_costs(costs: Any, needed: Mapping[str, float]) -> dict[str, float]:
    """Return the costs of one decision, which have to include those that have a limit."""
    costs = {} if costs is None else costs
    if not (isinstance(costs, Mapping) and len(costs) <= MOST_COSTS and all(isinstance(key, str) for key in costs)):
        raise ConfigError(f"should be up to {MOST_COSTS} numbers by name, such as {{'wear': 0.5}}", "costs")
    for name in needed.keys() - costs.keys():
        raise ConfigError(f"lacks {name!r}, which has a limit in constraints", "costs")
    return {name: number(cost, f"costs.{name}") for name, cost in sorted(costs.items())}


def done_action(action: Any, space: ActionSpec) -> Any:
    """Return an action that someone else chose, in the space's own types."""
    try:
        return in_space(action, space)
    except (TypeError, ValueError, LookupError, OverflowError):
        raise ConfigError(f"is not in the action space {space}", "action") from None
