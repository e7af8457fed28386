"""The one loop: fire the events that are due, then advance towards the next."""

import time
from dataclasses import dataclass

from border_jax.envs.watch import Abandoned
from border_jax.errors import EnvError
from border_jax.parallel.hosts import exchange
from border_jax.training.running.events import Events
from border_jax.training.running.inherited_scale import InheritedScale
from border_jax.training.running.progress import Progress
from border_jax.training.running.stopping import StopRequests
from border_jax.training.sources.base import Source

# Short enough for Ctrl-C and the progress bar to answer, long enough for the loop to cost nothing.
_CHUNK_SECONDS = 0.3
_CHUNK_GROWTH = 4


@dataclass
class Loop:
    source: Source
    events: Events
    stop: StopRequests
    shows_progress: bool | None = None

    def __post_init__(self) -> None:
        self._chunk_size, self._save_overdue, self.advanced = 1, False, False
        self._status: str | None = None
        self._steady_since: float | None = None
        self._inherited_scale = InheritedScale(self.source)

    def run(self) -> str:
        """Train until the budget is spent or something asks to stop, save, and return the status."""
        self.stop.start_work()
        schedule = self.source.schedule
        try:
            with Progress(*schedule.progress(self.source.position), self.shows_progress) as progress:
                self._fire_events()
                while self._status is None:
                    self._advance()
                    self._fire_events()
                    scores = self.events.history.scores
                    progress.update(
                        schedule.progress(self.source.position)[0], sum(scores) / len(scores) if scores else None
                    )
        except Abandoned:
            self._stop_early(max(exchange(self.stop.signal or 0)))
        self.events.save(wait=True)
        assert self._status
        return self._status

    def _fire_events(self) -> None:
        status = self.events.fire(self._save_overdue)
        self._status = status if status == "finished" else self._status or status

    def _advance(self) -> None:
        source, events = self.source, self.events
        before, began = source.position, time.monotonic()
        self._inherited_scale.look()
        size = 1 if events.evaluation_waits() else min(self._chunk_size, self._inherited_scale.steps_until_due())
        target = source.toward(events.next_step(), int(size))
        if before.opt_steps == 0 < target.opt_steps and self._chunk_size > 1:
            # The pace of warm-up says nothing about that of learning.
            target, self._chunk_size = source.toward(1, self._chunk_size), 1
        events.budget.before_training(target)
        with events.saving_on(EnvError):
            source.advance(target)
        events.raise_if_faulty()  # This also waits for the device.
        self.advanced = True

        now, position = time.monotonic(), source.position
        steady = self._steady_since and (position.opt_steps - before.opt_steps, now - self._steady_since)
        events.note_chunk(now - began, *steady or (0, 0.0))
        self._steady_since = now if position.opt_steps else None

        own = (now - began, self.stop.signal or 0, self.stop.out_of_time, events.save_is_overdue())
        seconds, signal, out_of_time, self._save_overdue = map(max, zip(*exchange(own), strict=True))
        done = max(position.vector_steps - before.vector_steps, position.opt_steps - before.opt_steps)
        self._chunk_size = max(
            1, min(_CHUNK_GROWTH * self._chunk_size, int(done * _CHUNK_SECONDS / max(seconds, 1e-6)))
        )
        if signal or out_of_time:
            self._stop_early(signal)

    def _stop_early(self, signal: int) -> None:
        self.stop.signal = signal or self.stop.signal
        self._status = "interrupted" if signal else "time_limit"
