"""When to collect and when to learn. All of it follows from two counters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from border_jax.config import TrainerConfig
from border_jax.core.types import Array, Position
from border_jax.errors import ConfigError
from border_jax.training.stepping.state import Clock

COUNTER_LIMIT = 2**32 - 1  # The device counts in uint32.


@dataclass(frozen=True)
class Schedule:
    config: TrainerConfig
    num_envs: int
    most_env_steps: int | None = None  # What `max_total_env_steps` leaves for the training of each seed.

    @cached_property
    def first_due(self) -> int:
        """The env step on which the first optimization step falls."""
        interval = self.config.opt_interval
        return -(-max(self.config.warmup_period, 1) // interval) * interval

    def env_steps(self, position: Position) -> int:
        return position.vector_steps * self.num_envs

    def opts_due(self, vector_steps: int) -> int:
        """How many optimization steps have fallen due in all."""
        return max(0, (vector_steps * self.num_envs - self.first_due) // self.config.opt_interval + 1)

    def owes(self, clock: Clock) -> Array:
        """Whether `opts_due` is ahead of a clock on the device. The products wrap, but their difference is small."""
        ahead = clock.vector_steps * np.uint32(self.num_envs) - clock.opt_steps * np.uint32(self.config.opt_interval)
        return (ahead - np.uint32(self.first_due)).astype(np.int32) >= 0

    def vector_steps_for(self, opt_steps: int) -> int:
        env_steps = self.first_due + (opt_steps - 1) * self.config.opt_interval
        return -(-env_steps // self.num_envs) if opt_steps else 0

    @cached_property
    def end(self) -> Position:
        """Where the first budget runs out."""
        ends = []
        if self.config.max_opts is not None:
            ends.append(Position(self.vector_steps_for(self.config.max_opts), self.config.max_opts))
        if (vector_steps := self._last_vector_step) is not None:
            ends.append(Position(vector_steps, self.opts_due(vector_steps)))
        return min(ends)

    @property
    def _last_vector_step(self) -> int | None:
        """Where the budgets in env steps end. `max_env_steps` is rounded up, but the total may never be passed."""
        ends = [] if self.most_env_steps is None else [self.most_env_steps // self.num_envs]
        if self.config.max_env_steps is not None:
            ends.append(-(-self.config.max_env_steps // self.num_envs))
        return min(ends, default=None)

    def check_budget(self, updates_per_opt: int) -> None:
        if max(self.end.vector_steps, self.end.opt_steps * updates_per_opt) > COUNTER_LIMIT:
            raise ConfigError(
                f"needs more than {COUNTER_LIMIT:,} gradient updates or steps of each env; lower it",
                "trainer.max_opts" if self.config.max_opts == self.end.opt_steps else "trainer.max_env_steps",
            )

    def finished(self, position: Position) -> bool:
        return position >= self.end

    def progress(self, position: Position) -> tuple[int, int, str]:
        """How much is done, of how much, and in what unit."""
        if self.end.opt_steps == COUNTER_LIMIT:
            return self.env_steps(position), self.env_steps(self.end), "env steps"
        return position.opt_steps, self.end.opt_steps, "steps"

    def toward(self, position: Position, event: int, size: int) -> Position:
        """The end of a chunk: at most `size` steps of each kind ahead, and not past optimization step `event`."""
        event = min(event, self.end.opt_steps)
        goal = self.end.vector_steps if event == self.end.opt_steps else self.vector_steps_for(event)
        vector_steps = min(goal, position.vector_steps + size)
        opt_steps = min(event, self.opts_due(vector_steps), position.opt_steps + size)
        # What is owed comes before the next action.
        return Position(min(vector_steps, self.vector_steps_for(opt_steps + 1)), opt_steps)

    @property
    def round(self) -> Position:
        """The most steps of each kind between two changes from learning to collecting."""
        interval = self.config.opt_interval
        return Position(-(-interval // self.num_envs), -(-self.num_envs // interval))

    def after_one_step(self, position: Position) -> Position:
        return Position(position.vector_steps + 1, self.opts_due(position.vector_steps + 1))


@dataclass(frozen=True)
class OfflineSchedule(Schedule):
    def opts_due(self, vector_steps: int) -> int:
        return COUNTER_LIMIT

    def vector_steps_for(self, opt_steps: int) -> int:
        return 0

    @property
    def round(self) -> Position:
        return Position(0, 1)

    def after_one_step(self, position: Position) -> Position:
        return Position(0, position.opt_steps + 1)


@dataclass(frozen=True)
class FreeSchedule(Schedule):
    """After warm-up, actors and learner each go as fast as they can."""

    @cached_property
    def end(self) -> Position:
        ends = self._last_vector_step, self.config.max_opts
        return Position(*(COUNTER_LIMIT if end is None else end for end in ends))

    def check_budget(self, updates_per_opt: int) -> None:
        Schedule(self.config, self.num_envs, self.most_env_steps).check_budget(updates_per_opt)

    def finished(self, position: Position) -> bool:
        return position.vector_steps >= self.end.vector_steps or position.opt_steps >= self.end.opt_steps

    def toward(self, position: Position, event: int, size: int) -> Position:
        if not self.opts_due(position.vector_steps):
            return Position(min(self.vector_steps_for(1), self.end.vector_steps), 0)
        return Position(self.end.vector_steps, min(event, self.end.opt_steps, position.opt_steps + size))
