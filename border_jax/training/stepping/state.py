"""The train state, and the sums of metrics that travel beside it."""

from typing import Any, NamedTuple

import numpy as np

from border_jax.core.types import Array, Position, PyTree
from border_jax.learner.state import AgentState
from border_jax.replay.buffer import ReplayState


class Clock(NamedTuple):
    vector_steps: Array  # These are the env steps divided by `num_envs`.
    opt_steps: Array

    def position(self) -> Position:
        return Position(*(int(np.ravel(counter)[0]) for counter in self))


class TrainState(NamedTuple):
    """Holds all that training changes, as one pytree.

    With several devices each array has a leading axis for them. With several seeds all but the clock have one more.

    Attributes:
        clock: The counts of vector steps and of optimization steps.
        key: A key for each stream of random numbers, which never changes.
        agent: The agent's state, and those of its transforms.
        replay: The replay buffer.
        episodes: A JAX env's episodes, or the weights with which a host env acts during a block.
    """

    clock: Clock
    key: Array
    agent: AgentState
    replay: ReplayState
    episodes: PyTree

    @property
    def opt_steps(self) -> int:
        """The optimization steps so far."""
        return self.clock.position().opt_steps


class MetricSums(NamedTuple):
    updates: Array  # It holds their number, and then the sum of each of the agent's metrics.
    # It holds the sum of `Step.episode`, and then the number of ends whose last observation was not finite.
    episodes: Array
    fault: Array  # It holds the first non-finite quantity, counted from 1, and the clock at that moment.


class Carry(NamedTuple):
    state: TrainState
    sums: MetricSums


def _seed_axes() -> Carry:
    own: Any = 0
    shared: Any = None
    return Carry(TrainState(shared, own, own, own, own), own)


SEED_AXES = _seed_axes()
