"""The trainer's side of recording: several recorders and seeds, with their failures and delays kept from training."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from border_jax.errors import ConfigError
from border_jax.record.base import MemoryRecorder, NullRecorder, Record, Recorder, RunInfo
from border_jax.record.call_queue import MAX_WAITING, CallQueue
from border_jax.record.tensorboard import TensorboardRecorder
from border_jax.utils.secrets import scrubbed

logger = logging.getLogger(__name__)

# How long the trainer waits: for a call, for a new run's start, and at the end for each call that is left.
CALL_SECONDS, START_SECONDS, CLOSE_SECONDS, HURRIED_SECONDS = 0.5, 10.0, 30.0, 1.5
# These wait on no server, and a checkpoint must not get ahead of the run's own curves.
_LOCAL = (TensorboardRecorder, MemoryRecorder, NullRecorder)


class _Guard:
    """Calls one recorder. A failure is reported once, and the next call tries again."""

    def __init__(self, recorder: Recorder, queue: CallQueue, warned: set[CallQueue]) -> None:
        self.recorder, self.queue = recorder, queue
        self._warned = warned  # The per-seed copies of a recorder share one queue, and so one warning.
        self.refusal: str | None = None
        self.quiet = False  # It is true while a failed start would be an error instead.
        self._unstarted: RunInfo | None = None
        self._waiting: deque[tuple[int, Record]] = deque(maxlen=MAX_WAITING)

    def start(self, run: RunInfo) -> None:
        self._unstarted = run
        self._catch_up()

    def store(self, step: int, record: Record) -> None:
        self._waiting.append((step, record))
        self._catch_up()

    def call(self, method: str, *args: object) -> None:
        if self._catch_up():
            self._attempt(method, *args)

    def close(self, status: str) -> None:
        self.call("flush")
        self.call("store_status", status)
        self._attempt("close")

    def _catch_up(self) -> bool:
        """Deliver the start, then the records that waited for it. Returns whether the recorder started."""
        if self._unstarted and not self._attempt("start", self._unstarted):
            return False
        self._unstarted = None
        while self._waiting:
            self._attempt("store", *self._waiting.popleft())
        return True

    def _attempt(self, method: str, *args: object) -> bool:
        try:
            if hook := getattr(self.recorder, method, None):
                hook(*args)
        except Exception as error:
            cause = scrubbed(f"{type(error).__name__}: {error}")
            self.refusal = f"{type(self.recorder).__name__}.{method} failed ({cause})"
            if not self.quiet and self.queue not in self._warned:
                self._warned.add(self.queue)
                logger.warning("%s. Training goes on, and the recorder will be tried again.", self.refusal)
            return False
        return True


class RecorderGroup:
    """Hands one record per seed to every recorder. `hurry` says whether the process has been asked to end."""

    def __init__(self, recorders: Sequence[Recorder], seeds: Sequence[int], hurry: Callable[[], object] = bool) -> None:
        self.status, self._hurry = "failed", hurry
        warned: set[CallQueue] = set()
        # Each recorder, with the prefix that it sees on the names of each seed (by index) that it gets.
        self._members: list[tuple[_Guard, dict[int, str]]] = []
        for recorder in recorders:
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
            queue = CallQueue(type(recorder).__name__, threaded=type(recorder) not in _LOCAL)
            self._members += [(_Guard(part, queue, warned), prefixes) for part, prefixes in parts]

    def start(self, run: RunInfo) -> None:
        """A failure is bad input on a new run. On a resume it must not cost the user their allocation."""
        if run.first_step > 0:
            self._send(lambda guard, _: guard.start(run))
            return
        for position, (guard, _) in enumerate(self._members):
            guard.quiet, deadline = True, time.monotonic() + START_SECONDS
            behind = guard.queue.busy
            guard.queue.send(partial(guard.start, run))
            while guard.queue.busy and not (behind or self._hurry()) and time.monotonic() < deadline:
                guard.queue.wait(0.1)
            guard.quiet = False
            if guard.refusal:
                del self._members[position:]
                self.close()
                raise ConfigError(guard.refusal, "recorders")

    def store(self, step: int, records: Sequence[Record]) -> None:
        def store(guard: _Guard, prefixes: dict[int, str]) -> None:
            if record := {prefix + name: x for index, prefix in prefixes.items() for name, x in records[index].items()}:
                guard.store(step, record)

        self._send(store)

    def flush(self) -> None:
        self._send(lambda guard, _: guard.call("flush"), kind="flush")

    def store_best(self, path: Path) -> None:
        self._send(lambda guard, _: guard.call("store_best", path))

    def close(self) -> None:
        queues, began = self._queues(), time.monotonic()
        self._send(lambda guard, _: guard.close(self.status))
        self._members = []
        for queue in queues:
            while not queue.wait(0.05):
                waited = time.monotonic() - (began if self._hurry() else max(began, queue.moved_at))
                if waited > (HURRIED_SECONDS if self._hurry() else CLOSE_SECONDS):
                    logger.warning("%s does not answer, so it lacks the last records", queue.name)
                    break
            queue.close()

    def _queues(self) -> list[CallQueue]:
        return list(dict.fromkeys(guard.queue for guard, _ in self._members))

    def _send(self, action: Callable[[_Guard, dict[int, str]], None], kind: str | None = None) -> None:
        """A recorder that keeps up is waited for, so that it has a step's records before the step is saved."""
        prompt = [queue for queue in self._queues() if queue.keeps_up]
        for guard, prefixes in self._members:
            guard.queue.send(partial(action, guard, prefixes), kind and (kind, guard))
        deadline = time.monotonic() + CALL_SECONDS
        for queue in prompt:
            queue.wait(deadline - time.monotonic())
