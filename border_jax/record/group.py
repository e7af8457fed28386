"""The trainer's side of recording: several recorders and seeds, with failures kept away from training."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from border_jax.errors import ConfigError
from border_jax.record.base import Record, Recorder, RunInfo

logger = logging.getLogger(__name__)

# A call that takes seconds to fail is waiting on a dead server. Leaving it alone for a multiple of that
# time bounds the share of the run that it can waste.
_SLOW_FAILURE_SECONDS = 1.0
_PAUSE_PER_SECOND_LOST = 20
_MAX_WAITING_RECORDS = 100_000


class _Guard:
    """Calls one recorder. A failure is reported once, and the next call tries again."""

    def __init__(self, recorder: Recorder, owner: int, warned: set[int]) -> None:
        self.recorder = recorder
        self._owner, self._warned = owner, warned  # The per-seed copies of a recorder share one warning.
        self._unstarted: RunInfo | None = None
        self._waiting: deque[tuple[int, Record]] = deque(maxlen=_MAX_WAITING_RECORDS)
        self._paused_until: dict[str, float] = {}

    def start(self, run: RunInfo) -> None:
        self._unstarted = run
        self._catch_up()

    def store(self, step: int, record: Record) -> None:
        self._waiting.append((step, record))
        self._catch_up()

    def call(self, method: str, *args: object) -> None:
        if self._catch_up():
            self._attempt(method, *args)

    def close(self) -> None:
        self._paused_until.clear()
        self.call("flush")
        self._attempt("close")

    def _catch_up(self) -> bool:
        """Deliver the start, then the records that waited for it. Returns whether the recorder started."""
        if self._unstarted and not self._attempt("start", self._unstarted):
            return False
        self._unstarted = None
        while self._waiting and not self._is_paused("store"):
            self._attempt("store", *self._waiting.popleft())
        return True

    def _is_paused(self, method: str) -> bool:
        return time.monotonic() < self._paused_until.get(method, 0.0)

    def _attempt(self, method: str, *args: object) -> bool:
        if self._is_paused(method):
            return False
        began = time.monotonic()
        try:
            if hook := getattr(self.recorder, method, None):
                hook(*args)
        except Exception as error:
            now = time.monotonic()
            if now - began > _SLOW_FAILURE_SECONDS:
                self._paused_until[method] = now + _PAUSE_PER_SECOND_LOST * (now - began)
            if self._owner not in self._warned:
                self._warned.add(self._owner)
                failure = _describe(self.recorder, method, error)
                logger.warning("%s. Training goes on, and the recorder will be tried again.", failure)
            return False
        return True


def _describe(recorder: Recorder, method: str, error: Exception) -> str:
    return f"{type(recorder).__name__}.{method} failed ({type(error).__name__}: {error})"


class RecorderGroup:
    """Hands one record per seed to every recorder."""

    def __init__(self, recorders: Sequence[Recorder], seeds: Sequence[int]) -> None:
        warned: set[int] = set()
        # Each recorder, with the prefix that it sees on the names of each seed (by index) that it gets.
        self._members: list[tuple[_Guard, dict[int, str]]] = []
        for owner, recorder in enumerate(recorders):
            if isinstance(recorder, type) or not isinstance(recorder, Recorder):
                raise ConfigError(
                    f"{recorder!r} is not an object with store(step, record), flush() and close()",
                    "recorders",
                )
            if len(seeds) == 1:
                parts = [(recorder, {0: ""})]
            elif for_seed := getattr(recorder, "for_seed", None):
                parts = [(for_seed(seed), {index: ""}) for index, seed in enumerate(seeds)]
            else:
                parts = [(recorder, {index: f"seed_{seed}/" for index, seed in enumerate(seeds)})]
            self._members += [(_Guard(part, owner, warned), prefixes) for part, prefixes in parts]

    def start(self, run: RunInfo) -> None:
        """A failure is bad input on a new run. On a resume it must not cost the user their allocation."""
        for position, (guard, _) in enumerate(self._members):
            if run.first_step > 0:
                guard.start(run)
            elif start := getattr(guard.recorder, "start", None):
                try:
                    start(run)
                except Exception as error:
                    del self._members[position:]
                    self.close()
                    self._members.clear()
                    raise ConfigError(_describe(guard.recorder, "start", error), "recorders") from error

    def store(self, step: int, records: Sequence[Record]) -> None:
        for guard, prefixes in self._members:
            record = {
                prefix + name: value for index, prefix in prefixes.items() for name, value in records[index].items()
            }
            if record:
                guard.store(step, record)

    def flush(self) -> None:
        for guard, _ in self._members:
            guard.call("flush")

    def store_best(self, path: Path) -> None:
        for guard, _ in self._members:
            guard.call("store_best", path)

    def close(self) -> None:
        for guard, _ in self._members:
            guard.close()
