"""`init_from.replay`: another run's transitions, pushed again into a buffer that may have other settings."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.pieces import PIECES, Pieces
from border_jax.core.packing import aligned_zeros
from border_jax.errors import ConfigError
from border_jax.replay.buffer import ReplayBuffer, ReplayState
from border_jax.replay.fields import counters, row_groups
from border_jax.replay.storage import Ring
from border_jax.spaces import Spec
from border_jax.training.planning.plan import Plan

_RUNNING = ("extras/discounted_return", "extras/@episode_step")  # They follow from the rest, and from gamma.


def read_replay(plan: Plan, checkpoint: Checkpoint) -> tuple[ReplayBuffer, Ring]:
    """Return that run's buffer, and its ring on the host, with this run's axes of devices and seeds."""
    buffer, layout, info = plan.steps.replay, plan.layout, checkpoint.info
    pieces = Pieces(checkpoint.path.parent.parent / PIECES)
    states = [next(checkpoint.read_table(pieces, device, "state"))[1] for device in range(info["n_devices"])]
    if "replay.size" not in states[0]:
        raise ConfigError("that run learned offline, and has no replay", "replay")
    for what, theirs, ours in (
        ("spaces", Spec.from_dict(info["spec"]), plan.learner.spec),
        ("devices", info["n_devices"], len(layout.devices)),
        ("number of seeds", len(info["seeds"]), len(layout.seeds)),
        ("envs on each device (env.num_envs, actors.count)", states[0]["replay.size"].shape[-1], buffer.n_envs),
    ):
        if theirs != ours:
            raise ConfigError(f"needs that run's {what}: {theirs}, not {ours}", "replay")
    given = {name: extra for name, extra in buffer.spec.extras.items() if not extra.running}
    length = -(-info["config"]["replay"]["capacity"] // (buffer.n_envs * len(layout.devices)))
    config, spec = buffer.config.replace(per_config=None), replace(buffer.spec, extras=given)
    old = replace(buffer, config=config, spec=spec, length=length, hindsight=None)
    state = jax.tree.map(lambda x: aligned_zeros(layout.axes + x.shape, x.dtype), jax.eval_shape(old.init))
    for index, device in enumerate(layout.device_indices):
        own = jax.tree.map(lambda x, index=index: x[index] if layout.device_axis else x, state)
        for name, array in counters(own).items():
            array[...] = states[device][f"replay.{name}"]
        for name, table in row_groups(old, own).items():
            _fill(
                table.fields(table.arrays), checkpoint.read_table(pieces, device, name), len(layout.seed_axis), buffer
            )
    return old, state.ring


def _fill(views: dict[str, Any], pieces: Any, axis: int, buffer: ReplayBuffer) -> None:
    recomputed = {*_RUNNING, *(f"extras/{name}" for name in buffer.spec.running_extras)}
    for start, fields in pieces:
        if differing := sorted((views.keys() ^ fields.keys()) - recomputed):
            raise ConfigError(
                f"needs the same stored fields, but only one of the runs has {', '.join(differing)}", "replay"
            )
        for name, view in views.items():
            view[(*[slice(None)] * axis, slice(start, start + fields[name].shape[axis]))] = fields[name]


def pushed_again(plan: Plan, old: ReplayBuffer, ring: Ring, replay: ReplayState) -> ReplayState:
    """The newest that fit. New priorities are all equal."""
    buffer, together = plan.steps.replay, plan.envs_per_device

    def refill(replay: ReplayState, ring: Ring) -> ReplayState:
        for first_env in range(0, buffer.n_envs, together):  # An actor's envs have gone in step.
            env_index = first_env + np.arange(together)
            count = jnp.minimum(ring.size[env_index].min(), buffer.length)

            def push(step: Any, replay: ReplayState, env_index: Any = env_index, count: Any = count) -> ReplayState:
                transition = old.storage.read(ring, env_index, (ring.cursor[env_index] - count + step) % old.length)
                transition = transition._replace(first=transition.first | (step == 0))
                return buffer.push(replay, transition, int(env_index[0]), jnp.full(together, step < count))

            replay = jax.lax.fori_loop(0, min(buffer.length, old.length), push, replay)
        return replay

    return plan.layout.compile(plan.layout.over_seeds(refill, (0, 0), 0), donate=True)(replay, plan.layout.put(ring))
