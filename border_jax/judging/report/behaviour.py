"""What a policy does: its use of actions, the features that move it, and its action along those."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.policies.policy import Policy
from border_jax.spaces import ActionSpec, Field
from border_jax.spaces.table import CODES, FLAGS, NUMBERS

MOST_STATES, _MOST_FEATURES, _POINTS, _MOST_LEVELS = 256, 200, 15, 12


class Feature(NamedTuple):
    name: str
    places: dict[str, Any]  # They are its entries of a stored observation, by field.
    offset: float = 0.0
    labels: dict[int, str] | None = None  # They name a category's codes.
    shown: bool = True  # It says whether the feature is one axis.


class Output(NamedTuple):
    """One dimension of the actions, in the user's own terms."""

    name: str
    values: np.ndarray
    discrete: bool


def outputs(space: ActionSpec, actions: Any, names: tuple[str, ...] = ()) -> list[Output]:
    """Split a batch of the env's actions into named outputs."""
    found = []
    for path, values in space.named(actions).items():
        columns = np.reshape(values, (len(values), -1)).T
        for index, column in enumerate(columns):
            name = (path or "action") + (f"[{index}]" if len(columns) > 1 else "")
            name = names[index] if not path and len(names) == len(columns) else name
            found.append(Output(name, column, bool(space.parts[path].discrete)))
    return found


@dataclass(frozen=True, eq=False)
class Behaviour:
    policy: Policy
    obs: Any  # The policy has met these stored observations.
    memory: Any  # This is what it remembered then.

    def _act(self, obs: Any) -> np.ndarray:
        return np.asarray(self.policy.actor.compiled_act(self.policy.state, self.memory, obs)[0])

    def _in_words(self, actions: np.ndarray) -> list[Output]:
        spec = self.policy.spec
        return outputs(spec.action, spec.action.to_env(actions), spec.table.actions if spec.table else ())

    @cached_property
    def used(self) -> list[Output]:
        return self._in_words(self._act(self.obs))

    def _with(self, feature: Feature, rows: Any) -> Any:
        """The observations, with that feature as it is in those rows."""
        observation = self.policy.spec.observation
        changed = jax.tree.map(np.array, self.obs)
        new, old = observation.named(changed), observation.named(self.obs)
        for name, place in feature.places.items():
            new[name][..., place] = old[name][rows][..., place]
        return changed

    def importance(self) -> list[tuple[Feature, float]]:
        """How far the action moves when a feature alone is taken from another state, as a share of all such moves."""
        space, usual, rng = self.policy.spec.action, self._act(self.obs), np.random.default_rng(0)
        features, rows = _features(self.policy)[:_MOST_FEATURES], rng.permutation(len(usual))
        inputs = [space.as_input(self._act(self._with(feature, rows))) for feature in features]
        moves = np.array([np.linalg.norm(own - space.as_input(usual), axis=-1).mean() for own in inputs])
        return sorted(zip(features, moves / (moves.sum() or 1), strict=True), key=lambda pair: -pair[1])

    def along(self, feature: Feature) -> tuple[list[Any], list[list[Output]]]:
        """Some of its values, and for each the actions in all states, were it that."""
        observation, (name, place) = self.policy.spec.observation, next(iter(feature.places.items()))
        own = observation.named(self.obs)[name][..., place]
        own = own[:, -1] if observation.stack_shape else own
        values = own.argmax(-1) if own.shape[-1] > 1 else own[:, 0]
        levels, rows, counts = np.unique(values, return_index=True, return_counts=True)
        if feature.labels is not None:
            chosen = np.sort(np.argsort(-counts, stable=True)[:_MOST_LEVELS])
            shown: list[Any] = [feature.labels.get(int(level), "(other)") for level in levels[chosen]]
        else:
            quantiles = np.quantile(values, np.linspace(0.02, 0.98, _POINTS), method="nearest")
            chosen = np.unique(np.searchsorted(levels, quantiles))
            shown = (levels[chosen].astype(np.float64) + feature.offset).tolist()
        changed = (self._with(feature, np.full(len(values), row)) for row in rows[chosen])
        return shown, [self._in_words(self._act(obs)) for obs in changed]


def _features(policy: Policy) -> list[Feature]:
    table = policy.spec.table
    if not table:
        return [feature for field in policy.learner.seen.fields for feature in _of_field(field)]
    features, used = [], dict.fromkeys((NUMBERS, FLAGS, CODES), 0)
    for column in table.columns:
        flags = sum(flag.size for flag in column.flags(np.zeros((1, column.width)), np))
        sizes = {NUMBERS: column.width * (column.kind == "number"), CODES: column.kind == "category", FLAGS: flags}
        places = {name: slice(used[name], used[name] + size) for name, size in sizes.items() if size}
        used = {name: used[name] + size for name, size in sizes.items()}
        labels = {code: own[0] or "(empty)" for code, own in enumerate(column.spellings)}
        places, shown = {"": places[NUMBERS]} if table.is_plain else places, column.kind != "date" and column.width == 1
        features.append(Feature(column.name, places, column.offset, labels if sizes[CODES] else None, shown))
    return features


def _of_field(field: Field) -> list[Feature]:
    name = field.name or ("image" if field.image else "observation")
    if field.image:
        return [Feature(name, {field.name: slice(None)}, shown=False)]
    sizes = field.categories or (1,) * field.size
    return [
        Feature(
            name + (f"[{index}]" if len(sizes) > 1 else ""),
            {field.name: slice(end - size, end)},
            field.offset[index] if field.offset else 0.0,
            {code: str(code + field.starts[index]) for code in range(size)} if field.categories else None,
        )
        for index, (size, end) in enumerate(zip(sizes, np.cumsum(sizes), strict=True))
    ]
