"""Counting the steps that envs take, since each may be a command to a device or a minute of a simulator."""

import math
from dataclasses import dataclass


class OutOfSteps(Exception):
    """The next step would pass the limit, so it was not taken."""


@dataclass(slots=True)
class StepCount:
    """The steps of all envs that share this count."""

    taken: int = 0
    limit: float = math.inf

    def add(self, n_steps: int) -> None:
        """Count steps that are about to be taken, or raise OutOfSteps."""
        if self.taken + n_steps > self.limit:
            raise OutOfSteps
        self.taken += n_steps
