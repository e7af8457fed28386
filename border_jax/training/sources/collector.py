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
from border_jax.replay.storage import example_transition
from border_jax.spaces import Spec
from border_jax.spaces.extra import MEMORY, SKIPPED


def step_packer(spec: Spec, config: EnvConfig) -> Packer:
    extras = {name: extra.zeros() for name, extra in spec.info_extras.items()}
    extras |= {SKIPPED: np.zeros((), bool)} if spec.autoreset == "next step" else {}
    extras |= {MEMORY: spec.no_memory()} if spec.memory_size else {}
    step = Step._make((*example_transition(spec)[:-1], np.zeros(INFO + len(config.info_keys), np.float32), extras))
    return Packer(step, extras)


def shapes_of(packer: Packer, *leading: int) -> Packed:
    return packer.zeros(*leading, allocate=jax.ShapeDtypeStruct)


class Collector:
    """Fills a block of `[*axes, row, lane]` steps. The row after the last step holds what the policy sees next."""

    def __init__(self, config: EnvConfig, spec: Spec, identities: Sequence[Identity], block: Packed) -> None:
        """`identities` name the lanes, in the order of `[*axes, lane]`."""
        *axes, rows, lanes, _ = block[0].shape
        self.rows, self.filled = rows - 1, 0
        self._identities, self._action_shape = identities, (len(identities), *spec.action.zeros().shape)
        packer, self._remembers = step_packer(spec, config), bool(spec.memory_size)
        self._rewarded = spec.rewarded
        # Views of each lane's rows, made once: indexing is most of the cost of a step here.
        self._columns = [
            packer.views(tuple(array[group][:, lane] for array in block))
            for group in np.ndindex(*axes)
            for lane in range(lanes)
        ]
        self._by_row = [np.moveaxis(array, len(axes), 0) for array in block]
        self.envs = collecting_episodes(config, spec, len(identities))

    def begin(self) -> None:
        """Start each lane's episode, or start it again."""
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
            self._put_memory([np.frombuffer(base64.b64decode(lane[MEMORY]), np.float32) for lane in snapshots])
        return exact

    def snapshot(self) -> list[dict[str, Any]]:
        lanes = self.envs.snapshot()
        for lane, column in zip(lanes, self._columns, strict=True) if self._remembers else ():
            lane[MEMORY] = base64.b64encode(column.extras[MEMORY][self.filled].tobytes()).decode()
        return lanes

    def step(self, actions: np.ndarray, memory: Any) -> None:
        flat, row, episodes = actions.reshape(self._action_shape), self.filled, self.envs.episodes
        each = [flat[lane] for lane in range(len(episodes))]  # iterating over an array is several times slower
        for lane, outcome in enumerate(self.envs.step_or_restart(each)):
            column, episode = self._columns[lane], episodes[lane]
            _put(column.next_obs, row, outcome.next_obs)
            column.action[row] = each[lane]
            column.reward[row] = outcome.reward
            column.terminated[row] = outcome.terminated
            column.episode[row] = outcome.summary or 0
            if outcome.extras:
                _put(column.extras, row, outcome.extras)
            _put(column.obs, row + 1, episode.obs)
            column.first[row + 1] = not episode.length
        self.filled += 1
        if self._remembers:
            rewards = [column.reward[row] for column in self._columns]
            self._put_memory(self._rewarded(np.asarray(memory).reshape(len(episodes), -1), rewards))

    def _put_memory(self, memories: Any) -> None:
        for column, episode, memory in zip(self._columns, self.envs.episodes, memories, strict=True):
            column.extras[MEMORY][self.filled] = memory if episode.length > 0 else 0

    def _put_observations(self) -> None:
        for column, episode in zip(self._columns, self.envs.episodes, strict=True):
            _put(column.obs, self.filled, episode.obs)
            column.first[self.filled] = not episode.length

    def clear(self) -> None:
        """Start over. The device must be done with the block, which it may read in place."""
        for array in self._by_row:
            array[0] = array[self.filled]
        self.filled = 0

    def copy_next(self, row: Packed) -> None:
        """Copy what the policy sees next into `row`, which is `[*axes, lane]`."""
        for target, array in zip(row, self._by_row, strict=True):
            target[...] = array[self.filled]

    def close(self) -> None:
        self.envs.close()


def _put(column: Observation, row: int, obs: Observation) -> None:
    if isinstance(obs, dict):
        for name, part in obs.items():
            column[name][row] = part
    else:
        column[row] = obs
