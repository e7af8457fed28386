"""What a policy does: its use of actions, the features that move it, and its action along those."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.judging.names import Names, Output
from border_jax.judging.report.features import Feature, features_of
from border_jax.policies.policy import Policy

MOST_STATES = 256
_MOST_FEATURES, _POINTS, _MOST_LEVELS = 200, 12, 12


class Levels(NamedTuple):
    """Some values of a feature, as they are shown, and for each a state that has it."""

    feature: Feature
    shown: list[Any]
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Behaviour:
    """A policy in states that it has met."""

    policy: Policy
    names: Names
    obs: Any  # These are stored observations.
    memory: Any  # This is what it remembered then.

    def act(self, obs: Any) -> np.ndarray:
        """Return its actions if the states had those observations."""
        return np.asarray(self.policy.actor.compiled_act(self.policy.state, self.memory, obs)[0])

    @cached_property
    def used(self) -> list[Output]:
        """Each dimension of its actions."""
        return self.names.outputs(self.act(self.obs))

    @cached_property
    def varying(self) -> list[int]:
        """The indices of the dimensions that are not constant."""
        return [index for index, own in enumerate(self.used) if len(np.unique(own.values)) > 1]

    @cached_property
    def importance(self) -> list[tuple[Feature, float]]:
        """How far the action moves when a feature alone is taken from another state, as a share of all such moves."""
        space, usual = self.policy.spec.action, self.act(self.obs)
        features = features_of(self.names, self.policy.learner.seen)[:_MOST_FEATURES]
        rows = np.random.default_rng(0).permutation(len(usual))
        inputs = [space.as_input(self.act(self._with([(feature, rows)]))) for feature in features]
        moves = np.array([np.linalg.norm(own - space.as_input(usual), axis=-1).mean() for own in inputs])
        shares = zip(features, moves / (moves.sum() or 1), strict=True)
        return sorted((pair for pair in shares if pair[1] > 0), key=lambda pair: -pair[1])

    def levels(self, feature: Feature) -> Levels:
        """Return its common categories, or values across its usual range. A missing value is none of them."""
        values = feature.values(self.policy.spec.observation, self.obs)
        present = np.flatnonzero(~np.isnan(values))
        levels, rows, counts = np.unique(values[present], return_index=True, return_counts=True)
        if feature.labels is not None:
            chosen = np.sort(np.argsort(-counts, stable=True)[:_MOST_LEVELS])
            return Levels(feature, [feature.label(level) for level in levels[chosen]], present[rows[chosen]])
        quantiles = np.quantile(values[present], np.linspace(0.02, 0.98, _POINTS)) if len(rows) else np.zeros(1)
        # A good controller is nearly always at its set point, so quantiles alone would show little else.
        spread = (quantiles + np.linspace(quantiles[0], quantiles[-1], len(quantiles))) / 2
        chosen = np.unique(np.abs(levels - spread[:, None]).argmin(1)) if len(rows) else rows
        return Levels(feature, levels[chosen].tolist(), present[rows[chosen]])

    def supposing(self, *values: tuple[Feature, int]) -> list[Output]:
        """Return its actions in all states, were each of those features as it is in that row."""
        n_states = len(self.used[0].values)
        return self.names.outputs(self.act(self._with([(own, np.full(n_states, row)) for own, row in values])))

    def _with(self, swaps: Sequence[tuple[Feature, np.ndarray]]) -> Any:
        observation, changed = self.policy.spec.observation, jax.tree.map(np.array, self.obs)
        new, old = observation.named(changed), observation.named(self.obs)
        for feature, rows in swaps:
            for name, place in feature.places.items():
                new[name][..., place] = old[name][rows][..., place]
        return changed
