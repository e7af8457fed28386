"""Agreeing between the processes of a run. All of them must make each call together."""

import json
from typing import Any

import numpy as np
from jax.experimental import multihost_utils

from border_jax.distributed import is_distributed


def exchange(value: Any) -> list[Any]:
    """The JSON value that each process gave, by rank."""
    if not is_distributed():
        return [value]
    data = np.frombuffer(json.dumps(value).encode(), np.uint8)
    sizes = multihost_utils.process_allgather(np.array([data.size], np.int32), tiled=True)
    # Each new length compiles a program, so lengths are rounded up.
    length = max(1024, 1 << int(sizes.max()).bit_length())
    rows = multihost_utils.process_allgather(np.pad(data, (0, length - data.size)))
    return [json.loads(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]


def first_problem(problem: str | None) -> str | None:
    """What went wrong on any process, so that all can fail or fall back together."""
    return next(filter(None, exchange(problem)), None)


def barrier() -> None:
    exchange(None)
