"""CPU devices of our own with one thread each, so that a small run is fast whatever the user's JAX is set to."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax

_THREADS = "PJRT_NPROC"


class OwnClient(NamedTuple):
    """Its devices, and the thread ids of its workers."""

    devices: list[Any]
    workers: list[int]


def xla_workers() -> list[int]:
    """Return the thread ids of XLA's workers. Outside Linux there are none."""
    workers = []
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has ended.
            if name.read_bytes().startswith(b"tf_XLAEigen"):
                workers.append(int(name.parent.name))
    return workers


@cache
def own_client(asynchronous: bool, n_devices: int = 1) -> OwnClient:
    """Return a client for small networks, where handing work between threads costs more than the work."""
    usual = jax.devices()[0]  # The user's client has to start first, or it would get one thread too.
    before, threads = xla_workers(), os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=asynchronous, num_devices=n_devices)
    except (ImportError, TypeError):  # It is no public interface, and a later JAX must cost only speed.
        return OwnClient([usual], [])
    finally:
        del os.environ[_THREADS]
        os.environ.update({} if threads is None else {_THREADS: threads})
    return OwnClient(client.local_devices(), [worker for worker in xla_workers() if worker not in before])
