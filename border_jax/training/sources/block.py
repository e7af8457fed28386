"""Steps of host environments, gathered in arrays that reach the device in one transfer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.packing import Packer, aligned_zeros
from border_jax.core.types import INFO, Observation, Step
from border_jax.envs.host_lane import HostLane
from border_jax.envs.pool import make_pool
from border_jax.replay.storage import example_transition
from border_jax.spaces import Spec


def step_packer(spec: Spec, config: EnvConfig) -> Packer:
    summary: Any = np.zeros(INFO + len(config.info_keys), np.float32)
    return Packer(Step(**example_transition(spec)._asdict(), episode=summary))


class BlockCollector:
    """Fills a block of `[*axes, row, lane]` steps. The row after the last step holds what the policy sees next."""

    def __init__(
        self,
        config: EnvConfig,
        spec: Spec,
        identities: Sequence[tuple[int, ...]],
        axes: tuple[int, ...],
        rows: int,
    ) -> None:
        """`identities` name the lanes, in the order of `[*axes, lane]`."""
        self.rows, self.filled = rows, 0
        self._identities, self._all = identities, range(len(identities))
        self._action_shape = (len(identities), *spec.action.zeros().shape)
        groups = int(np.prod(axes))
        lanes = len(identities) // groups
        packer = step_packer(spec, config)
        arrays = packer.zeros(groups, rows + 1, lanes, allocate=aligned_zeros)
        self.block = tuple(array.reshape(*axes, *array.shape[1:]) for array in arrays)
        # Views of each lane's rows, made once: indexing is most of the cost of a step here.
        self._columns = [
            packer.views(tuple(array[group, :, lane] for array in arrays))
            for group in range(groups)
            for lane in range(lanes)
        ]
        self._arrays = [array.swapaxes(0, 1) for array in arrays]
        self.row = packer.zeros(*axes, lanes, allocate=aligned_zeros)
        self._rows = [array.reshape(groups, *array.shape[len(axes) :]) for array in self.row]
        self._pool = make_pool(config, spec, len(identities))

    def begin(self) -> None:
        self.filled = 0
        first = self._pool.call(HostLane.begin, self._all, self._identities, [0] * len(self._all))
        for column, obs in zip(self._columns, first, strict=True):
            _put(column.obs, 0, obs)
            column.first[0] = True

    def resume(self, snapshots: Sequence[dict[str, Any]]) -> bool:
        """Returns whether every env came back to where it was."""
        resumed = self._pool.call(HostLane.resume, self._all, self._identities, snapshots)
        for column, (obs, first, _) in zip(self._columns, resumed, strict=True):
            _put(column.obs, 0, obs)
            column.first[0] = first
        return all(exact for _, _, exact in resumed)

    def snapshot(self) -> list[dict[str, Any]]:
        return self._pool.call(HostLane.snapshot, self._all)

    def step(self, actions: np.ndarray) -> None:
        actions, row = actions.reshape(self._action_shape), self.filled
        results = self._pool.call(HostLane.step_or_restart, self._all, actions)
        for column, action, (outcome, obs) in zip(self._columns, actions, results, strict=True):
            _put(column.next_obs, row, outcome.next_obs)
            column.action[row] = action
            column.reward[row] = outcome.reward
            column.terminated[row] = outcome.terminated
            column.episode[row] = outcome.summary or 0
            _put(column.obs, row + 1, obs)
            column.first[row + 1] = outcome.summary is not None
        self.filled += 1

    def clear(self) -> None:
        """Start over. The device must be done with the block, since a CPU reads it in place."""
        for array in self._arrays:
            array[0] = array[self.filled]
        self.filled = 0

    def update_row(self) -> None:
        """Copy what the policy sees next into `row`, which is `[*axes, lane]`."""
        for row, array in zip(self._rows, self._arrays, strict=True):
            row[...] = array[self.filled]

    def close(self) -> None:
        self._pool.close()


def _put(column: Observation, row: int, obs: Observation) -> None:
    if isinstance(obs, dict):
        for name, part in obs.items():
            column[name][row] = part
    else:
        column[row] = obs
