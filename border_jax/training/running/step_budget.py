"""Counting every env step of a run, and keeping their total within `trainer.max_total_env_steps`."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from border_jax.core.types import Position
from border_jax.distributed import get_world_size, is_main_process
from border_jax.envs.step_count import StepCount
from border_jax.training.run_folder.checkpoints import RunHistory
from border_jax.training.run_folder.folder import RunFolder
from border_jax.training.sources.base import Source

logger = logging.getLogger(__name__)


class StepBudget:
    """The clock counts the steps that training learns from, and the run's history all others.

    With a total to keep to, steps are noted in the folder before they are taken, so that a kill loses count of none.
    """

    def __init__(self, source: Source, history: RunHistory, folder: RunFolder | None, checked: int) -> None:
        """`checked` are the steps that this start has taken to check the env."""
        self._source, self._history, self._folder = source, history, folder
        self._limit = source.plan.config.trainer.max_total_env_steps
        self._n_seeds = len(source.layout.seeds)
        history.other_steps, history.steps_ahead = history.other_steps + history.steps_ahead, 0
        lost_to_a_kill = max(0, folder.steps_noted() - self.total) if folder else 0
        history.other_steps += lost_to_a_kill + checked
        if self._limit is not None and not source.plan.config.offline:
            self._shorten_training(self._limit)
        self.note()

    def _shorten_training(self, limit: int) -> None:
        """Earlier starts may have spent more than was kept for everything but training."""
        schedule, position = self._source.schedule, self._source.position
        left = (limit - self._history.other_steps - self._source.most_steps_ahead) // self._n_seeds
        if left < schedule.env_steps(schedule.end):
            self._source.schedule = replace(schedule, most_env_steps=max(left, schedule.env_steps(position)))
            logger.info("trainer.max_total_env_steps leaves %s env steps for training", f"{max(left, 0):,}")

    def _total_at(self, position: Position) -> int:
        return self._n_seeds * self._source.schedule.env_steps(position) + self._history.other_steps

    @property
    def total(self) -> int:
        """Every step of any env so far."""
        return self._total_at(self._source.position) + self._source.steps_ahead()

    @property
    def spare(self) -> float:
        """What each process may still spend on anything but training, without shortening that."""
        if self._limit is None:
            return math.inf
        source = self._source
        promised = self._total_at(max(source.position, source.schedule.end)) + source.most_steps_ahead
        return max(0, self._limit - promised) // get_world_size()

    def before_training(self, target: Position) -> None:
        """Note the steps that it takes to get there."""
        self._write(self._total_at(target) + self._source.most_steps_ahead)

    @contextmanager
    def spending(self, steps: StepCount, most_steps: float, n_processes: int | None = None) -> Iterator[None]:
        """Count what `steps` gains inside, which is at most `most_steps`. By default every process spends as much."""
        before, n_processes = steps.taken, n_processes or get_world_size()
        self._write(self.total + most_steps * n_processes)
        try:
            yield
        finally:
            self._history.other_steps += (steps.taken - before) * n_processes
        self.note()

    def note(self) -> None:
        """Bring the history and the folder's note up to date."""
        self._history.steps_ahead = self._source.steps_ahead()
        self._write(self.total)

    def _write(self, total: float) -> None:
        if self._limit is not None and self._folder and is_main_process():
            self._folder.note_steps(int(total))
