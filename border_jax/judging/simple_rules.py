"""Simple policies that the library makes itself, to set beside a trained one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from border_jax.envs.host_episodes import HostEpisodes
from border_jax.policies.players import Act
from border_jax.spaces import ActionSpec, Spec


@dataclass(frozen=True, eq=False)
class SimpleRule(ABC):
    """A function from a batch of stored observations to actions as agents see them. It keeps to masks."""

    spec: Spec

    @abstractmethod
    def wanted(self, obs: Any) -> np.ndarray:
        """Return the actions that it would take if all were legal."""

    def actions(self, obs: Any) -> np.ndarray:
        """Return its actions. Where one is illegal, its discrete part becomes the first legal one."""
        space, wanted = self.spec.action, self.wanted(obs)
        if (mask := self.spec.observation.without_mask(obs)[1]) is None:
            return wanted
        first_legal = space.split(np.asarray(space.legal_from_uniform(np.zeros(wanted.shape), mask)))[0]
        fallback = space.join(first_legal, space.split(wanted)[1])
        is_legal = np.reshape(space.allows(mask, wanted), (-1, *[1] * (wanted.ndim - 1)))
        return np.where(is_legal, wanted, fallback).astype(wanted.dtype)

    def for_spaces(self, spec: Spec) -> Self:
        """Return the same rule for spaces that differ only in their mask."""
        return replace(self, spec=spec)

    def player(self, envs: HostEpisodes) -> Act:
        """This method is a `Player`."""

        def act(env_indices: list[int]) -> list[Any]:
            obs = jax.tree.map(lambda *rows: np.stack(rows), *(envs.episodes[index].obs for index in env_indices))
            return list(map(self.spec.action.to_env, self.actions(obs)))

        return act


@dataclass(frozen=True, eq=False)
class Constant(SimpleRule):
    """The same action in every state."""

    action: np.ndarray

    def wanted(self, obs: Any) -> np.ndarray:
        return np.repeat(self.action[None], len(jax.tree.leaves(obs)[0]), 0)


@dataclass(frozen=True, eq=False)
class AtRandom(SimpleRule):
    """Any legal action, all with the same probability."""

    rng: np.random.Generator

    def wanted(self, obs: Any) -> np.ndarray:
        space, masks = self.spec.action, self.spec.observation.without_mask(obs)[1]
        return space.legal_from_uniform(self.rng.random((len(jax.tree.leaves(obs)[0]), *space.zeros().shape)), masks)


def usual_action(space: ActionSpec, actions: np.ndarray) -> np.ndarray:
    """Return the most common discrete part of a batch of actions, with the median of their continuous part."""
    discrete, continuous = space.split(actions)
    if space.discrete or not space.n_continuous:
        values, counts = np.unique(discrete, axis=0, return_counts=True)
        discrete = values[counts.argmax()][None]
    return np.asarray(space.join(discrete, np.median(continuous, 0, keepdims=True)), space.zeros().dtype)[0]
