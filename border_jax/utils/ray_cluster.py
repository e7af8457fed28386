"""Joining a Ray cluster, or starting one."""

import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from border_jax.errors import ConfigError, import_extra
from border_jax.utils.processes import stop_signals_blocked

_SECONDS_TO_ANSWER = 10


def check_address(address: str) -> None:
    """Ray itself would try a dead address for minutes."""
    if import_extra("ray", "ray").is_initialized() or address in ("local", "auto"):
        return
    if not (found := re.fullmatch(r"(?:ray://)?\[?(.+?)]?:(\d{1,5})", address)):
        raise ConfigError(f"a Ray address is HOST:PORT, auto or local, got {address!r}")
    try:
        socket.create_connection((found[1], int(found[2])), _SECONDS_TO_ANSWER).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise ConfigError(f"no Ray cluster answers at {address} ({error})") from None


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module `ray`. A connection that the program has already is used, and left open."""
    check_address(address)
    ray = import_extra("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")  # A cluster that starts here would report its usage.
    ours = signal.getsignal(signal.SIGTERM)
    options = {"include_dashboard": False} if address == "local" else {}
    try:
        # A signal to the whole process group or job must leave a cluster of our own alive until its runs have saved.
        with stop_signals_blocked():
            ray.init(address, logging_level=logging.WARNING, **options)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, ours or signal.SIG_DFL)  # Ray's would exit without a save
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise ConfigError(f"cannot join the Ray cluster {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()
