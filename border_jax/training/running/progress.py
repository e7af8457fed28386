"""Telling the user how far a run is: a bar on a terminal, and plain lines elsewhere."""

import logging
import sys
import time
from collections import deque
from datetime import timedelta
from typing import Any, Self

from border_jax.distributed import is_main_process
from border_jax.utils.terminal import format_score, terminal_console

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_DRAWS = 0.25
_WINDOW_SECONDS, _LEAST_SECONDS, _STALLED_SECONDS = 60.0, 2.0, 10.0


class Progress:
    def __init__(self, done: int, total: int, unit: str, shown: bool | None = None) -> None:
        """The lines go to the log, or to stderr if `shown` is true, however logging is set up."""
        self._total, self._unit, self._shown = total, unit, shown if is_main_process() else False
        self._bar: Any = None
        self._shown_at, self._first = time.monotonic(), done
        self._recent: deque[tuple[float, int]] = deque()  # Each entry has a time, and how far the run was.
        self._moved_at = self._shown_at

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and self._shown is not False:
            from rich import progress

            columns = (progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False))
            # No refreshing thread: it would take the interpreter from the loop.
            self._bar = progress.Progress(*columns, console=terminal_console(), auto_refresh=False, transient=True)
            self._task = self._bar.add_task("starting", total=self._total, completed=self._first)
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, done: int, score: float | None) -> None:
        now, recent = time.monotonic(), self._recent
        # From the first step on: what comes before it, such as compiling or warm-up, says nothing of the pace.
        if done != (recent[-1][1] if recent else self._first):
            self._moved_at = now
            recent.append((now, done))
        while len(recent) > 2 and now - recent[1][0] > _WINDOW_SECONDS:
            recent.popleft()
        last = self._shown and done >= self._total
        if not last and now - self._shown_at < (_SECONDS_BETWEEN_DRAWS if self._bar else _SECONDS_BETWEEN_LINES):
            return
        self._shown_at = now
        text = f"{done:,}/{self._total:,} {self._unit}, {self._pace(now, done)}"
        text += "" if score is None else f", score {format_score(score)}"
        if self._bar:
            self._bar.update(self._task, completed=done, description=text, refresh=True)
        elif self._shown:
            print(text, file=sys.stderr)
        elif self._shown is None:
            logger.info("%s", text)

    def _pace(self, now: float, done: int) -> str:
        if not self._recent:
            return "collecting"
        if now - self._moved_at > _STALLED_SECONDS:
            return f"no step for {now - self._moved_at:.0f} s"
        then, before = self._recent[0]
        if now - then < _LEAST_SECONDS or done == before:
            return "starting"
        rate = (done - before) / (now - then)
        return f"{rate:,.0f}/s, {timedelta(seconds=round((self._total - done) / rate))} left"
