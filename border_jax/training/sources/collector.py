"""Steps of host environments, gathered in arrays that reach the device together."""

import base64
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.packing import Packed, Packer
from border_jax.core.types import INFO, Observation, Step
from border_jax.envs.autoreset_episodes import collecting_episodes
from border_jax.envs.host_episodes import Identity
from border_jax.learner.actor import Actor
from border_jax.replay.storage import example_transition
from border_jax.spaces import Spec
from border_jax.spaces.extra import ACTIVE, MEMORY


def step_packer(spec: Spec, config: EnvConfig, actor: Actor) -> Packer:
    """Return the layout of one step of one env in a block."""
    extras = {name: extra.zeros() for name, extra in spec.info_extras.items()}
    extras |= {ACTIVE: np.zeros((), bool)} if spec.may_idle else {}
    extras |= {MEMORY: actor.reset()} if actor.memory_size else {}
    step = Step._make(
        (*example_transition(spec)[:-1], np.zeros(INFO + len(config.episode_figures), np.float32), extras)
    )
    return Packer(step, extras)


def shapes_of(packer: Packer, *leading: int) -> Packed:
    return packer.zeros(*leading, allocate=jax.ShapeDtypeStruct)


class Collector:
    """Fills a block of `[*axes, row, env]` steps. The row after the last step holds what the policy sees next."""

    def __init__(
        self, config: EnvConfig, spec: Spec, actor: Actor, identities: Sequence[Identity], block: Packed
    ) -> None:
        """`identities` name the envs, in the order of `[*axes, env]`."""
        *axes, rows, n_envs, _ = block[0].shape
        self.rows, self.filled = rows - 1, 0
        self._identities, self._action_shape = identities, (len(identities), *spec.action.zeros().shape)
        packer, self._remembers = step_packer(spec, config, actor), bool(actor.memory_size)
        self._actor = actor
        # Views of each env's rows, made once: indexing is most of the cost of a step here.
        self._columns = [
            packer.views(tuple(array[group][:, index] for array in block))
            for group in np.ndindex(*axes)
            for index in range(n_envs)
        ]
        self._by_row = [np.moveaxis(array, len(axes), 0) for array in block]
        self.envs = collecting_episodes(config, spec, len(identities))

    def begin(self) -> None:
        """Start each env's episode, or start it again."""
        numbers = [episode.number for episode in self.envs.episodes]
        self.envs.begin(range(len(numbers)), self._identities, numbers)
        self._put_observations()
        if self._remembers:
            self._put_memory([0] * len(numbers))

    def resume(self, snapshots: Sequence[dict[str, Any]], replays: bool) -> bool:
        """Returns whether every env came back to where it was."""
        exact = self.envs.resume(self._identities, snapshots, replays)
        self._put_observations()
        if self._remembers:
            self._put_memory([np.frombuffer(base64.b64decode(index[MEMORY]), np.float32) for index in snapshots])
        return exact

    def snapshot(self) -> list[dict[str, Any]]:
        n_envs = self.envs.snapshot()
        for index, column in zip(n_envs, self._columns, strict=True) if self._remembers else ():
            index[MEMORY] = base64.b64encode(column.extras[MEMORY][self.filled].tobytes()).decode()
        return n_envs

    def step(self, actions: np.ndarray, memory: Any) -> None:
        flat, row, episodes = actions.reshape(self._action_shape), self.filled, self.envs.episodes
        each = [flat[index] for index in range(len(episodes))]  # Iterating over an array is several times slower.
        for index, outcome in enumerate(self.envs.step_or_restart(each)):
            column, episode = self._columns[index], episodes[index]
            put(column.next_obs, row, outcome.next_obs)
            column.action[row] = each[index]
            column.reward[row] = outcome.reward
            column.terminated[row] = outcome.terminated
            column.episode[row] = outcome.summary or 0
            if outcome.extras:
                put(column.extras, row, outcome.extras)
            put(column.obs, row + 1, episode.obs)
            column.first[row + 1] = not episode.length
        self.filled += 1
        if self._remembers:
            rewards = [column.reward[row] for column in self._columns]
            after = self._actor.observe(np.asarray(memory).reshape(len(episodes), -1), np.array(rewards))
            each_env = zip(episodes, after, self._columns, strict=True)
            self._put_memory([new if own.was_active else old.extras[MEMORY][row] for own, new, old in each_env])

    def _put_memory(self, memories: Any) -> None:
        for column, episode, memory in zip(self._columns, self.envs.episodes, memories, strict=True):
            column.extras[MEMORY][self.filled] = memory if episode.length > 0 else 0

    def _put_observations(self) -> None:
        for column, episode in zip(self._columns, self.envs.episodes, strict=True):
            put(column.obs, self.filled, episode.obs)
            column.first[self.filled] = not episode.length

    def clear(self) -> None:
        """Start over. The device must be done with the block, which it may read in place."""
        for array in self._by_row:
            array[0] = array[self.filled]
        self.filled = 0

    def copy_next(self, row: Packed) -> None:
        """Copy what the policy sees next into `row`, which is `[*axes, env]`."""
        for target, array in zip(row, self._by_row, strict=True):
            target[...] = array[self.filled]

    def close(self) -> None:
        self.envs.close()


def put(column: Observation, row: int, obs: Observation) -> None:
    if isinstance(obs, dict):
        for name, part in obs.items():
            column[name][row] = part
    else:
        column[row] = obs
