"""Refusing a replay buffer that cannot fit, before it is allocated."""

from pathlib import Path

import jax
import psutil

from border_jax.errors import ConfigError
from border_jax.parallel.layout import Layout
from border_jax.replay.buffer import ReplayBuffer

MAX_TRANSITIONS_PER_DEVICE = 2**30  # slots are counted in int32


def format_bytes(size: int) -> str:
    power = min(max((len(str(size)) - 1) // 3, 1), 4)
    return f"{size / 1000**power:,.1f} {'kMGT'[power - 1]}B"


def replay_bytes(buffer: ReplayBuffer, layout: Layout) -> int:
    """On each device."""
    arrays = jax.tree.leaves(jax.eval_shape(buffer.init))
    return len(layout.seeds) * sum(array.size * array.dtype.itemsize for array in arrays)


def _host_memory() -> int:
    """The machine's memory, or less in a container or a SLURM job (cgroup v2)."""
    limits = [psutil.virtual_memory().total]
    membership, root = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
    if membership.exists():
        group = Path(membership.read_text().rpartition("::/")[2].strip())
        files = [root / level / "memory.max" for level in (group, *group.parents)]
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return min(limits)


def check_replay_fits(buffer: ReplayBuffer, layout: Layout) -> None:
    device = layout.devices[layout.device_indices[0]]
    needed = replay_bytes(buffer, layout)
    if device.platform == "cpu":
        needed, limit = needed * len(layout.device_indices), _host_memory()
    else:
        limit = (device.memory_stats() or {}).get("bytes_limit", needed)
    sizes = f"needs {format_bytes(needed)} of memory, and the {device.platform} has {format_bytes(limit)}"
    if needed > limit:
        raise ConfigError(
            f"{sizes}; lower it to less than {buffer.config.capacity * limit // needed:,}", "replay.capacity"
        )
    if buffer.lanes * buffer.length > MAX_TRANSITIONS_PER_DEVICE:
        raise ConfigError(f"is limited to {MAX_TRANSITIONS_PER_DEVICE:,} on each device", "replay.capacity")
