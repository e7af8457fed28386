"""Open episodes that release 0.3 or an earlier one saved, which list their actions but not what those answered."""

import base64
from typing import Any

import jax
import numpy as np

from border_jax.envs.host_episodes import checksum, logged_actions
from border_jax.training.planning.plan import Plan
from border_jax.training.stepping.state import TrainState

_ROWS_AT_A_TIME = 256


def with_checksums(plan: Plan, state: TrainState, snapshots: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Take the observations from replay, for a run with one env, since only that can be a real device."""
    buffer, ring, (snapshot, *others) = plan.steps.replay, state.replay.ring, snapshots
    if others or plan.layout.axes or "answered" in snapshot or not (length := len(logged_actions(plan.spec, snapshot))):
        return snapshots
    if length > ring.size[0]:  # The episode's start has left replay, so nothing can vouch for its actions.
        return [snapshot | {"actions": None}] if plan.env and plan.env.single_instance else snapshots
    times, checksums = (int(ring.cursor[0]) - length + np.arange(length)) % buffer.length, []
    for start in range(0, length, _ROWS_AT_A_TIME):
        own: Any = times[start : start + _ROWS_AT_A_TIME]
        seen = jax.device_get(buffer.storage.read(ring, 0 * own, own).obs)
        checksums += [checksum(jax.tree.map(lambda part, row=row: part[row], seen)) for row in range(len(own))]
    return [snapshot | {"answered": base64.b64encode(b"".join(checksums)).decode()}]
