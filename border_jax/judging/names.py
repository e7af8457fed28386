"""Features, actions and rewards in the user's own words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from border_jax.config.env import Labels, NamesConfig
from border_jax.errors import ConfigError
from border_jax.spaces import Field, Spec
from border_jax.spaces.team import AGENT


class Output(NamedTuple):
    """One dimension of a batch of actions, as the env or the table has it."""

    name: str
    values: np.ndarray
    discrete: bool


@dataclass(frozen=True)
class Names:
    """The labels of `env.names`, or else a table's columns, the keys of a Dict, and indices."""

    spec: Spec
    given: NamesConfig | None = None

    def check(self) -> None:
        """Refuse labels that do not fit the spaces."""
        self.features(), self.actions()

    @property
    def reward(self) -> str:
        """What an episode's total is called."""
        return (self.given and self.given.reward) or "total reward"

    def features(self) -> dict[str, list[str]]:
        """Return the labels of each field of the observation. An image has one."""
        ours = {AGENT: [AGENT]} if self.spec.several else {}
        sizes = {field.name: _n_features(field) for field in self.spec.observation.fields if field.name not in ours}
        return _labelled(sizes, self.given.observation if self.given else None, "observation") | ours

    def actions(self) -> dict[str, list[str]]:
        """Return the labels of each part of the action."""
        sizes, table = {path: part.zeros().size for path, part in self.spec.action.parts.items()}, self.spec.table
        columns = table.actions if table and list(sizes) == [""] and len(table.actions) == sizes[""] else None
        given = self.given.action if self.given and not self._choices else None
        return _labelled(sizes, given or columns, "action")

    @property
    def _choices(self) -> tuple[str, ...]:
        """The labels of a `Discrete` action's choices, if there is one for each."""
        space, given = self.spec.action, self.given and self.given.action
        is_per_choice = space.kind == "discrete" and isinstance(given, tuple) and len(given) == space.size > 1
        return given if is_per_choice and isinstance(given, tuple) else ()

    def outputs(self, actions: np.ndarray) -> list[Output]:
        """Split a batch of actions, as agents see them, into labelled dimensions."""
        space, labels = self.spec.action, self.actions()
        if self._choices:
            return [Output("action", np.array(self._choices)[actions], True)]
        return [
            Output(label, column, bool(space.parts[path].discrete))
            for path, values in space.named(space.to_env(actions)).items()
            for label, column in zip(labels[path], np.reshape(values, (len(values), -1)).T, strict=True)
        ]

    def describe(self, action: np.ndarray) -> str:
        """Return one action in words, such as `order = 12`."""
        action = np.round(action, 6)  # Within [-1, 1], finer digits are only rounding errors.
        return ", ".join(f"{own.name} = {plain(own.values[0])}" for own in self.outputs(action[None]))


def plain(value: Any) -> str:
    """Return a number with three digits, or with all those before its point, and anything else as it is."""
    if not isinstance(value, float | np.floating):
        return str(value)
    number = float(value)
    return f"{number:,.0f}" if abs(number) >= 999.5 or number.is_integer() else f"{number:.3g}"


def _n_features(field: Field) -> int:
    return 1 if field.image else len(field.categories) or field.size


def _labelled(sizes: Mapping[str, int], given: Labels, what: str) -> dict[str, list[str]]:
    labels = {
        name: [(name or what) + f"[{index}]" * (size > 1) for index in range(size)] for name, size in sizes.items()
    }
    if isinstance(given, Mapping):
        for name, own in given.items():
            if name not in sizes:
                raise ConfigError(f"names {name!r}, but the parts are {', '.join(map(repr, sizes))}", f"names.{what}")
            labels |= _labelled({name: sizes[name]}, own, what)
    elif given:
        given = (given,) if isinstance(given, str) else given
        if len(given) != sum(sizes.values()):
            raise ConfigError(f"has {len(given)} labels, for {sum(sizes.values())} values", f"names.{what}")
        each = iter(given)
        labels = {name: [next(each) for _ in range(size)] for name, size in sizes.items()}
    return labels
