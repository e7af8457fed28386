"""JAX envs behind the interface of host envs, for players and users that are not compiled."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.generator import root_key, standard_key
from border_jax.core.types import Array, Key, Observation
from border_jax.envs.protocol import HostEnvs, JaxEnvs


def episode_keys(seeds: Array, lengths: Array) -> Key:
    """Return the keys for the call that brings each episode to that length. Compiled evaluation draws the same."""
    return jax.vmap(lambda seed, length: jax.random.fold_in(root_key(seed), length))(seeds, lengths)


class HostedEnvs(HostEnvs):
    def __init__(self, config: EnvConfig, size: int) -> None:
        self._envs: JaxEnvs = config.kind(config.replace(obs_keys=None))
        self.observation_space, self.action_space = self._envs.observation_space, self._envs.action_space
        self.max_episode_steps = config.max_episode_steps or self._envs.max_episode_steps
        self._seeds, self._lengths, self._state = np.zeros(size, np.uint32), np.zeros(size, np.int32), None
        self._compiled = jax.jit(self._advance)

    def _advance(self, seeds: Array, lengths: Array, chosen: Array, state: Any, actions: Any) -> tuple[Any, ...]:
        self._envs.info_keys, keys = self.info_keys, standard_key(episode_keys(seeds, lengths))
        after, *results = self._envs.reset(keys) if actions is None else self._envs.step(keys, state, actions)
        return after if state is None else self._envs.select(chosen, after, state), results

    def _call(self, env_indices: Sequence[int], actions: Any) -> list[Any]:
        chosen = np.isin(np.arange(len(self._seeds)), env_indices)
        self._state, results = jax.block_until_ready(
            self._compiled(self._seeds, self._lengths, chosen, self._state, actions)
        )
        results = jax.device_get(results)
        return [jax.tree.map(lambda leaf, index=index: leaf[index], results) for index in env_indices]

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        self._seeds[list(env_indices)], self._lengths[list(env_indices)] = seeds, 0
        return [obs for (obs,) in self._call(env_indices, None)]

    def step(self, env_indices: Sequence[int], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        self._lengths[list(env_indices)] += 1
        given = dict(zip(env_indices, actions, strict=True))
        each = [given.get(index, actions[0]) for index in range(len(self._seeds))]
        results = self._call(env_indices, jax.tree.map(lambda *parts: np.array(parts), *each))
        return [
            (obs, reward.item(), bool(ends), bool(cut or self._lengths[index] == self.max_episode_steps), info)
            for index, (obs, reward, ends, cut, info) in zip(env_indices, results, strict=True)
        ]
