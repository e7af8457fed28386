"""Where a run's data comes from. Each mode advances the same state along the same schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np

from border_jax.core.types import Array, Position, PyTree
from border_jax.envs.step_count import StepCount
from border_jax.parallel.seed_threads import SeedThreads
from border_jax.record import Record
from border_jax.training.planning.plan import Plan
from border_jax.training.stepping.state import SEED_AXES, Carry, MetricSums, TrainState


class Source(ABC):
    """Owns the state while it trains: each compiled call consumes `carry` and leaves the next."""

    carry: Carry
    position: Position
    exact = True  # It says whether the run equals one that was never stopped.
    repeats = True  # It says whether a resume could be exact.
    shares_env = False  # If it lends its env to evaluation, that has to wait until `between_episodes`.
    seconds_sampling: float | None = None  # It is None where sampling cannot be told from learning.
    wants_a_save = False  # The loop saves before the next chunk, waits for the disk, and sets this back.
    wants_to_stop = False
    most_steps_ahead = 0  # The most that `steps_ahead` can be.

    def __init__(self, plan: Plan) -> None:
        self.plan, self.steps, self.layout, self.schedule = plan, plan.steps, plan.layout, plan.schedule
        self.replayed = StepCount()  # The steps that it took to bring the envs back.
        self._snapshot: Any = None

    @abstractmethod
    def advance(self, target: Position) -> None:
        """Collect and learn up to `target`. A source that waits on others may return short of it.

        If an env fails, the state is that of the last whole step.
        """

    @abstractmethod
    def start(self, carry: Carry, snapshot: Any = None, replays: bool = True) -> None:
        """Take over a state, compile, and bring the environments to where `snapshot` left them.

        Unless it `replays` their old actions, they start new episodes.
        """

    def stay_idle(self, snapshot: Any) -> None:
        """Take the place of `start` where no training is left. No env is touched, and the snapshot stays as it is."""
        self._snapshot = snapshot

    def cost_of_replay(self, snapshot: Any) -> int:
        """The most env steps that `start` would take."""
        return 0

    def steps_ahead(self) -> int:
        """The env steps that have been taken for training, and that the clock does not count yet."""
        return 0

    def toward(self, event: int, size: int) -> Position:
        """The end of the next chunk: about `size` steps ahead, and not past optimization step `event`."""
        return self.schedule.toward(self.position, event, size)

    def settle(self) -> None:  # noqa: B027
        """Make `carry` and `position` those of the last whole step, while `advance` is stuck in an env."""

    def between_episodes(self) -> bool:
        return True

    def take_back_env(self) -> None:  # noqa: B027
        pass

    def restart_sums(self, empty: MetricSums) -> None:
        self.carry = self.carry._replace(sums=empty)

    def adopt(self, carry: Carry) -> None:
        self.carry, self.position = carry, carry.state.clock.position()

    def snapshot(self) -> Any:
        """What the state lacks for resuming, as JSON."""
        return self._snapshot

    def manifest(self) -> dict[str, Any]:
        """What it adds to a checkpoint's manifest for those who read the policy."""
        return {}

    def record(self, seconds: float) -> Record:
        """The mode's own series, over the `seconds` since the last call."""
        return {}

    def close(self) -> None:  # noqa: B027
        pass

    def init_episodes(self, keys: Array) -> PyTree:
        return None

    def init_state(self) -> TrainState:
        return self._initial(self._init)

    def init_keys(self) -> Array:
        return self._initial(lambda *arguments: self._init(*arguments).key)

    def _initial(self, function: Callable[[Array, Array], Any]) -> Any:
        """Run it under one `jit`: eagerly, this would compile dozens of small programs."""
        layout = self.layout
        seeds = layout.replicate(np.array(layout.seeds, np.uint32).reshape(layout.seed_axis))
        devices = layout.put(np.array(layout.device_indices, np.uint32).reshape(layout.device_axis))
        return layout.compile(function)(seeds, devices)

    def state_shape(self) -> TrainState:
        layout = self.layout
        shape = jax.eval_shape(self._init, np.zeros(layout.seed_axis, np.uint32), np.uint32(0))
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(layout.device_axis + x.shape, x.dtype), shape)

    def _init(self, seeds: Array, device: Array) -> TrainState:
        def init(seed: Array, device: Array) -> TrainState:
            state = self.steps.init(seed, device)
            return state._replace(episodes=self.init_episodes(state.key))

        return self.layout.over_seeds(init, (0, None), SEED_AXES.state)(seeds, device)

    @cached_property
    def data(self) -> PyTree:
        """The dataset's ring: once on each device, shared by all seeds."""
        return self.layout.replicate(self.plan.dataset.ring) if self.plan.dataset else None

    def compile(self, function: Callable[..., Carry], *in_axes: int | None) -> Any:
        """A program from a carry and more arguments, with these axes of seeds, to the next carry."""
        if self.layout.seed_devices:
            assert not any(axis == 0 for axis in in_axes)
            return SeedThreads(function, SEED_AXES, self.layout.seed_devices)
        return self.layout.compile(self.layout.over_seeds(function, (SEED_AXES, *in_axes), SEED_AXES), donate=True)
