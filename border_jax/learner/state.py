"""The arrays of an agent and of its transforms, by name."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax

from border_jax.core.types import PyTree


@jax.tree_util.register_pytree_with_keys_class
class NamedStates(Mapping[str, PyTree]):
    """A pytree with one entry for each part that has a state. An entry is also an attribute.

    The agent's own entry is `models` while it learns, and `params` in a policy. Checkpoints hold these names.
    """

    def __init__(self, states: Mapping[str, PyTree]) -> None:
        self._states = dict(states)

    def __getitem__(self, name: str) -> PyTree:
        return self._states[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._states)

    def __len__(self) -> int:
        return len(self._states)

    def __getattr__(self, name: str) -> PyTree:
        if name not in vars(self).get("_states", ()):
            raise AttributeError(f"no part of this agent has a state called {name!r}")
        return self._states[name]

    def __repr__(self) -> str:
        return f"NamedStates({self._states})"

    def _replace(self, **changes: PyTree) -> "NamedStates":
        """Return a copy with other values, as a named tuple does."""
        return NamedStates(self._states | changes)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, PyTree]], tuple[str, ...]]:
        return [(jax.tree_util.GetAttrKey(name), state) for name, state in self._states.items()], tuple(self._states)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], states: Any) -> "NamedStates":
        return cls(dict(zip(names, states, strict=True)))


AgentState = NamedStates  # All that learning changes.
PolicyState = NamedStates  # The part of it that acting needs.
