"""What a record and a recorder are, and the two recorders that write nowhere."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

Record: TypeAlias = dict[str, Any]
"""Names mapped to numbers, arrays (a 2-D one shows as an image), strings and datetimes."""


@dataclass(frozen=True)
class RunInfo:
    """What a recorder's `start` learns about the run."""

    name: str
    run_id: str
    """Random, and the same on every resume."""
    folder: Path | None
    config: dict[str, Any]
    """The resolved config. Its budget and intervals may change between resumes."""
    first_step: int
    """Whatever was stored before, at this step or a later one, is void."""


@runtime_checkable
class Recorder(Protocol):
    """Keeps records. It may also have `start(run)`, `for_seed(seed)`, `store_best(path)` and `store_status(status)`."""

    def store(self, step: int, record: Record) -> None:
        """Take the values of an optimization step. A step may come more than once, with other names.

        Args:
            step: The optimization step.
            record: The values by name: numbers, arrays, strings or datetimes.
        """

    def flush(self) -> None:
        """Put everything stored so far where it outlives this process."""

    def close(self) -> None:
        """Flush, and let go of resources. The recorder may be used again afterwards."""


class NullRecorder:
    """Discards everything."""

    def store(self, step: int, record: Record) -> None:
        """Discard a record."""

    def flush(self) -> None:
        """Do nothing."""

    def close(self) -> None:
        """Do nothing."""


class MemoryRecorder(NullRecorder):
    """Keeps `(step, record)` pairs in the list `records`."""

    def __init__(self) -> None:
        self.records: list[tuple[int, Record]] = []

    def start(self, run: RunInfo) -> None:
        """Forget the records that this start will repeat."""
        self.records[:] = [(step, record) for step, record in self.records if step < run.first_step]

    def store(self, step: int, record: Record) -> None:
        """Keep a copy of a record."""
        self.records.append((step, dict(record)))

    def series(self, name: str) -> list[tuple[int, Any]]:
        """Return the `(step, value)` pairs of one series.

        Args:
            name: Its name, such as `eval_reward`.
        """
        return [(step, record[name]) for step, record in self.records if name in record]


def plain_value(value: Any) -> float | np.ndarray | str:
    """A record's value as a number, a NumPy array with at least one axis, or else text."""
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if not isinstance(value, str):
        array = np.asarray(value)
        if np.can_cast(array.dtype, np.float64):
            return array if array.ndim else float(array)
    return str(value)
