"""Training on several hosts, on JAX's distributed runtime. Asking about it starts no backend."""

import sys
from typing import Any

from border_jax.errors import ConfigError

__all__ = ["get_rank", "get_world_size", "initialize", "is_distributed", "is_main_process"]

# JAX's defaults leave the others waiting for minutes on a process that has died or failed.
_TIMEOUTS: dict[str, Any] = {"heartbeat_timeout_seconds": 20, "shutdown_timeout_seconds": 45}


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    **options: Any,
) -> None:
    """Join the other processes, before any JAX operation.

    Under SLURM or on a TPU pod, JAX finds the arguments itself.

    Args:
        coordinator_address: The `HOST:PORT` of process 0.
        num_processes: How many processes take part.
        process_id: This one's number, from 0.
        **options: Further arguments of `jax.distributed.initialize`.

    Raises:
        ConfigError: If the arguments are missing or malformed.
    """
    import jax

    if coordinator_address and coordinator_address.startswith(("127.", "localhost:", "[::1]:")):
        # JAX would otherwise listen on every interface, and look for a cluster.
        options.setdefault("coordinator_bind_address", coordinator_address)
        options.setdefault("cluster_detection_method", "deactivate")
    # JAX's own SIGTERM handler would keep the signal from the trainer.
    jax.config.update("jax_enable_preemption_service", False)
    # Only process 0 writes to the cache, and on JAX 0.12.1 a cached program hangs beside a freshly compiled one.
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        jax.distributed.initialize(coordinator_address, num_processes, process_id, **(_TIMEOUTS | options))
    except (ValueError, IndexError) as error:  # An address without a port gives the second.
        raise ConfigError(
            f"cannot join the other processes ({error}); outside SLURM and TPU pods, give the coordinator's "
            "HOST:PORT, the number of processes and this one's id, from 0"
        ) from error


def _runtime() -> Any:
    """JAX, if this process has joined others. The import may be under way, hence the `getattr`."""
    jax = sys.modules.get("jax")
    runtime = getattr(jax, "distributed", None)
    return jax if runtime and runtime.is_initialized() else None


def get_world_size() -> int:
    """Return the number of processes, which is 1 unless `initialize` was called."""
    jax = _runtime()
    return jax.process_count() if jax else 1


def get_rank() -> int:
    """Return this process's number, from 0."""
    jax = _runtime()
    return jax.process_index() if jax else 0


def is_distributed() -> bool:
    """Return whether several processes take part."""
    return get_world_size() > 1


def is_main_process() -> bool:
    """Return whether this is process 0, which alone writes logs and records."""
    return get_rank() == 0
