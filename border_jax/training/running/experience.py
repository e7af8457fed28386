"""Looking at a run's transitions from the host, to explain how it went."""

import jax

from border_jax import backend
from border_jax.core.types import Transition
from border_jax.errors import NonFiniteError
from border_jax.training.planning.magnitudes import MAY_OVERFLOW, too_large
from border_jax.training.sources.base import Source

_ROWS, _BYTES = 20_000, 2**26


def some_experience(source: Source) -> Transition | None:
    """Transitions of the first seed and device. With a frame stack they have no observations."""
    buffer, layout, ring = source.steps.buffer, source.layout, source.carry.state.replay.ring
    if not buffer:
        assert source.plan.dataset
        return jax.tree.map(lambda x: x[:: -(-len(x) // _ROWS)], source.plan.dataset.transitions())
    row_bytes = sum(array.nbytes for array in ring.rows) // (buffer.n_envs * buffer.length)
    count = min(int(layout.first_replica(ring.size).min()) * buffer.n_envs, _ROWS, 1 + _BYTES // row_bytes)
    if not count:
        return None
    fetch, axes = backend.current().fetch, len(layout.axes)
    rows = buffer.storage.packer.views(tuple(fetch(layout.share(x, 0), axes, 0, count)[(0,) * axes] for x in ring.rows))
    return rows if isinstance(rows, Transition) else rows[0]


def with_its_cause(error: NonFiniteError, source: Source) -> NonFiniteError:
    """The error, led by the observation or the reward that was too large, if there is one."""
    plan, buffer, ring = source.plan, source.steps.buffer, source.carry.state.replay.ring
    if str(error).startswith(("observation ", "reward ")):
        return error
    parts = [plan.dataset.transitions()] if plan.dataset else []
    if buffer:
        rows = buffer.storage.packer.views(jax.device_get(ring.rows))
        parts.append(rows if isinstance(rows, Transition) else rows[0])
    for rows in parts:
        if cause := too_large(plan.spec, rows, plan.learner.agent.shape_reward, MAY_OVERFLOW):
            return NonFiniteError(f"{cause}. Because of that, {error}")
    return error
