"""A policy as a few rules: a small decision tree that is fitted to its actions (Breiman et al., 1984)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from border_jax.judging.names import Names, plain
from border_jax.judging.report.features import Feature
from border_jax.judging.simple_rules import SimpleRule, usual_action

_MOST_LEAVES, _FEWEST_STATES, _THRESHOLDS = 6, 10, 40
_MOST, _WORTH_A_LEAF = 0.85, 0.02  # These are shares of the decisions.
_CLOSE = 0.1  # Two continuous actions agree if they are within this share of the range that the policy uses.


class Condition(NamedTuple):
    """That a feature is at most a number, or is one category. With `holds` false, it is the opposite."""

    feature: Feature
    value: float
    holds: bool = True

    def is_met(self, values: np.ndarray) -> np.ndarray:
        return ((values <= self.value) if self.feature.labels is None else (values == self.value)) == self.holds


class Leaf(NamedTuple):
    conditions: tuple[Condition, ...]
    action: np.ndarray


@dataclass(frozen=True, eq=False)
class Rules(SimpleRule):
    """The leaves of a tree, of which each state is in exactly one."""

    leaves: Sequence[Leaf]

    def wanted(self, obs: Any) -> np.ndarray:
        inside = np.stack([self._inside(leaf, obs) for leaf in self.leaves])
        return np.stack([leaf.action for leaf in self.leaves])[inside.argmax(0)]

    def _inside(self, leaf: Leaf, obs: Any) -> np.ndarray:
        met = [own.is_met(own.feature.values(self.spec.observation, obs)) for own in leaf.conditions]
        return np.all(met, axis=0)

    def in_words(self, names: Names) -> list[tuple[str, str]]:
        """Return each leaf's conditions, and its action."""
        return [(_in_words(leaf.conditions), names.describe(leaf.action)) for leaf in self.leaves]


def _in_words(conditions: Sequence[Condition]) -> str:
    by_feature: dict[str, list[Condition]] = {}
    for condition in conditions:
        by_feature.setdefault(condition.feature.name, []).append(condition)
    return ", and ".join(f"{name} is {_values_in_words(own)}" for name, own in by_feature.items())


def _values_in_words(conditions: list[Condition]) -> str:
    """Return which values of one feature meet all those conditions."""
    feature = conditions[0].feature
    held, denied = ([own.value for own in conditions if own.holds == holds] for holds in (True, False))
    if feature.labels is not None:
        return feature.label(held[0]) if held else f"not {' or '.join(map(feature.label, denied))}"
    if held and denied:
        return f"above {plain(max(denied))} and at most {plain(min(held))}"
    has_gaps = len(feature.places) > 1
    return f"at most {plain(min(held))}" if held else f"above {plain(max(denied))}{' or missing' * has_gaps}"


def as_rules(names: Names, features: Sequence[Feature], obs: Any, actions: np.ndarray) -> tuple[Rules, float] | None:
    """Return the smallest tree that does about as well as any, and how often it agrees, or None if too seldom.

    It is fitted to every second state, and its agreement is counted on the others.
    """
    columns = [(feature, feature.values(names.spec.observation, obs)) for feature in features]
    found = [Rules(names.spec, leaves) for leaves in _growing(names, columns, actions)]
    agreements = [float(_agree(names, rules.actions(obs), actions)[1::2].mean()) for rules in found]
    if max(agreements, default=0) < _MOST:
        return None
    least = max(max(agreements) - _WORTH_A_LEAF, _MOST)
    return next(pair for pair in zip(found, agreements, strict=True) if pair[1] >= least)


def _agree(names: Names, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    pairs = zip(names.outputs(ours), names.outputs(theirs), strict=True)
    each = [
        a.values == b.values if a.discrete else np.abs(a.values - b.values) <= _CLOSE * np.ptp(b.values)
        for a, b in pairs
    ]
    return np.all(each, axis=0)


def _growing(names: Names, columns: list[tuple[Feature, np.ndarray]], actions: np.ndarray) -> Iterator[list[Leaf]]:
    """Yield ever larger trees. Each splits the leaf where that lowers the squared error most, as Gini's index does."""
    space = names.spec.action
    targets = np.asarray(space.as_input(actions), np.float64)
    leaves: list[tuple[tuple[Condition, ...], np.ndarray]] = [((), np.arange(0, len(actions), 2))]

    def error(rows: np.ndarray) -> float:
        return float(targets[rows].var(0).sum() * len(rows))

    while len(leaves) < _MOST_LEAVES:
        splits = [
            (error(rows) - error(rows[met]) - error(rows[~met]), index, condition, met)
            for index, (_, rows) in enumerate(leaves)
            for feature, values in columns
            for condition in _conditions(feature, values[rows])
            if _FEWEST_STATES <= (met := condition.is_met(values[rows])).sum() <= len(rows) - _FEWEST_STATES
        ]
        if not splits or (best := max(splits, key=lambda split: split[0]))[0] <= 1e-9:
            return
        _, index, condition, met = best
        before, rows = leaves[index]
        leaves[index : index + 1] = [
            ((*before, condition), rows[met]),
            ((*before, condition._replace(holds=False)), rows[~met]),
        ]
        yield [Leaf(conditions, usual_action(space, actions[rows])) for conditions, rows in leaves]


def _conditions(feature: Feature, values: np.ndarray) -> list[Condition]:
    """Thresholds are rounded as they are shown, so that the rules which are scored are those that are read."""
    values = values[~np.isnan(values)]
    if feature.labels is None and len(values):
        quantiles = np.quantile(values, np.linspace(0, 1, _THRESHOLDS), method="nearest")
        values = np.array([float(plain(value).replace(",", "")) for value in quantiles])
    return [Condition(feature, float(value)) for value in np.unique(values)]
