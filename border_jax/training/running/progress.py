"""Telling the user how far a run is: a bar on a terminal, and plain lines elsewhere."""

import logging
import sys
import time
from datetime import timedelta
from typing import Any, Self

from border_jax.distributed import is_main_process
from border_jax.utils.terminal import format_score, terminal_console

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_DRAWS = 0.25


class Progress:
    def __init__(self, done: int, total: int, unit: str) -> None:
        self._total, self._unit = total, unit
        self._bar: Any = None
        self._shown_at, self._shown = time.monotonic(), done
        self._rate = 0.0

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and is_main_process():
            from rich import progress

            columns = (progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False))
            # No refreshing thread: it would take the interpreter from the loop.
            self._bar = progress.Progress(*columns, console=terminal_console(), auto_refresh=False, transient=True)
            self._task = self._bar.add_task("starting", total=self._total, completed=self._shown)
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, done: int, score: float | None) -> None:
        now = time.monotonic()
        if now - self._shown_at < (_SECONDS_BETWEEN_DRAWS if self._bar else _SECONDS_BETWEEN_LINES):
            return
        rate = (done - self._shown) / (now - self._shown_at)
        self._rate = 0.8 * self._rate + 0.2 * rate if self._rate else rate
        self._shown_at, self._shown = now, done
        text = f"{done:,}/{self._total:,} {self._unit}, " + (
            f"{self._rate:,.0f}/s, {timedelta(seconds=round((self._total - done) / self._rate))} left"
            if self._rate > 1e-3
            else "collecting"
        )
        text += "" if score is None else f", score {format_score(score)}"
        if self._bar:
            self._bar.update(self._task, completed=done, description=text, refresh=True)
        else:
            logger.info("%s", text)
