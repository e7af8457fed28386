"""Refusing networks or a replay buffer that cannot fit, before they are allocated."""

import resource
from pathlib import Path

import jax
import psutil

from border_jax.core.types import PyTree
from border_jax.errors import ConfigError
from border_jax.parallel.layout import Layout
from border_jax.replay.buffer import ReplayBuffer

MAX_TRANSITIONS_PER_DEVICE = 2**30  # Slots are counted in int32.
_HEADROOM = 2**30  # So much address space is left for the threads and programs that are still to come.


def format_bytes(size: int) -> str:
    power = min(max((len(str(size)) - 1) // 3, 1), 4)
    return f"{size / 1000**power:,.1f} {'kMGT'[power - 1]}B"


def replay_bytes(buffer: ReplayBuffer, layout: Layout) -> int:
    """Return the size of replay on each device."""
    return _bytes(jax.eval_shape(buffer.init), layout)


def _bytes(shapes: PyTree, layout: Layout) -> int:
    return len(layout.seeds) * sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(shapes))


def _host_memory() -> int:
    """The machine's memory, or less in a container, a SLURM job or under `ulimit`."""
    limits, used = [psutil.virtual_memory().total, *_cgroup_limits()], psutil.Process().memory_info()
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, getattr(used, "data", 0))):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(max(0, limit - taken - _HEADROOM))
    return min(limits)


def _cgroup_limits(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        levels = (group := Path(path.lstrip("/")), *group.parents)
        if not controllers:
            files += [root / level / name for level in levels for name in ("memory.max", "memory.high")]
        elif "memory" in controllers.split(","):
            files += [root / "memory" / level / "memory.limit_in_bytes" for level in levels]
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]


def _needed_and_there(size: int, layout: Layout) -> tuple[int, int, str]:
    device = layout.devices[layout.device_indices[0]]
    if device.platform == "cpu":
        needed, limit = size * len(layout.device_indices), _host_memory()
    else:
        needed, limit = size, (device.memory_stats() or {}).get("bytes_limit", size)
    return needed, limit, f"needs {format_bytes(needed)} of memory, and the {device.platform} has {format_bytes(limit)}"


def check_agent_fits(state: PyTree, layout: Layout) -> None:
    needed, limit, sizes = _needed_and_there(_bytes(state, layout), layout)
    if needed > limit:
        raise ConfigError(f"with its targets and optimizers, it {sizes}; check the widths in agent.hidden")


def check_replay_fits(buffer: ReplayBuffer, layout: Layout) -> None:
    needed, limit, sizes = _needed_and_there(replay_bytes(buffer, layout), layout)
    if needed > limit:
        raise ConfigError(
            f"{sizes}; lower it to less than {buffer.config.capacity * limit // needed:,}", "replay.capacity"
        )
    if buffer.n_envs * buffer.length > MAX_TRANSITIONS_PER_DEVICE:
        raise ConfigError(f"is limited to {MAX_TRANSITIONS_PER_DEVICE:,} on each device", "replay.capacity")
