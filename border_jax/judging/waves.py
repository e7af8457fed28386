"""Playing as many whole episodes as a number of steps allows, without knowing beforehand how long they are."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from border_jax.core.types import ENDED, LENGTH
from border_jax.envs.step_count import StepCount


class Lockstep(NamedTuple):
    """Envs that all move at each step, however few episodes they play."""

    n_envs: int
    n_episodes: int  # That they can play at a time.


@dataclass(frozen=True)
class Waves:
    """Plays a few episodes at a time: as many as are likely to end within the steps that are left."""

    play: Callable[[range, int], np.ndarray]  # From episode numbers and a cutoff to `[seed, episode]` rows.
    steps: StepCount  # To which `play` adds.
    max_steps: int
    time_limit: int | None
    envs_per_episode: int
    lockstep: Lockstep | None = None

    def play_within(self, n_episodes: int, most_steps: float) -> np.ndarray:
        """The rows of the first episodes that fit. If not even one does, it is given as far as it got."""
        if most_steps == math.inf:
            return self.play(range(n_episodes), self.max_steps)
        last_step, longest_possible = self.steps.taken + most_steps, min(self.max_steps, self.time_limit or math.inf)
        waves: list[np.ndarray] = []
        done, expected, longest_seen = 0, longest_possible, 0.0
        while done < n_episodes:
            left = last_step - self.steps.taken
            width, n_envs = self._size_of_wave(n_episodes - done, left / expected)
            cutoff = int(min(self.max_steps, left // n_envs))
            if cutoff < longest_seen:
                break
            rows = self.play(range(done, done + width), cutoff)
            whole = ((rows[..., ENDED] > 0) | (cutoff == self.max_steps)).all(0)
            if not whole.all():
                # Those after the first long one go too, or short episodes would count for more than their share.
                waves.append(rows[:, : max(whole.argmin(), 0 if done else 1)])
                break
            waves.append(rows)
            done, longest_seen = done + width, max(longest_seen, rows[..., LENGTH].max())
            expected = min(longest_possible, 2 * longest_seen)
        return np.concatenate(waves, axis=1)

    def _size_of_wave(self, wanted: int, affordable_envs: float) -> tuple[int, int]:
        """The number of episodes to play next, and of the envs that then move."""
        if self.lockstep:
            return min(wanted, self.lockstep.n_episodes), self.lockstep.n_envs
        width = max(1, min(wanted, int(affordable_envs // self.envs_per_episode)))
        return width, width * self.envs_per_episode
