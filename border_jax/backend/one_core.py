"""Keeps Python and XLA's only worker thread on one core while they take turns.

XLA hands part of every call to its worker, and no option stops that. Linux wakes the worker on an idle core, and waking
a core twice takes longer than a small step does.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

# A slower env gains little, and may have threads or processes of its own, which would inherit the one core.
_MAX_ENV_SECONDS = 200e-6
_MIN_SHARE_OF_CORE = 0.8


class OneCore:
    def __init__(self, workers: list[int]) -> None:
        self._workers, self._crowded = workers, False

    @contextmanager
    def for_chunk(self, env_seconds: float) -> Iterator[None]:
        """`env_seconds` is the time of one step. After a chunk on a crowded core, the system may find a better one."""
        crowded, self._crowded = self._crowded, False
        if crowded or len(self._workers) != 1 or env_seconds > _MAX_ENV_SECONDS:
            yield
            return
        caller = threading.get_native_id()
        allowed, core = os.sched_getaffinity(caller), psutil.Process(caller).cpu_num()
        began, worked = time.perf_counter(), time.process_time()
        self._move({core})
        try:
            yield
        finally:
            self._move(allowed)
        self._crowded = time.process_time() - worked < _MIN_SHARE_OF_CORE * (time.perf_counter() - began)

    def _move(self, cores: set[int]) -> None:
        with suppress(OSError):  # A sandbox may forbid it.
            for thread in (0, *self._workers):
                os.sched_setaffinity(thread, cores)
