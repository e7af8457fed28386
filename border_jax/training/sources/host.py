"""Environments on the host: a Python loop with one compiled call for each step."""

import logging
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from border_jax import backend
from border_jax.backend.one_core import OneCore
from border_jax.core.conditional import Enabled
from border_jax.core.keys import Stream
from border_jax.core.packing import Bundle, Bundler, Packed, Packer
from border_jax.core.types import Array, Position, PyTree
from border_jax.envs import global_generators
from border_jax.envs.host_episodes import HOW_TO_REPEAT, logged_actions
from border_jax.envs.watch import Abandoned
from border_jax.errors import EnvError
from border_jax.learner.actor import Memory
from border_jax.learner.state import PolicyState
from border_jax.spaces.extra import MEMORY
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.base import Source
from border_jax.training.sources.collector import Collector, shapes_of, step_packer
from border_jax.training.sources.team_collector import collector_for
from border_jax.training.stepping.state import SEED_AXES, Carry, TrainState
from border_jax.training.stepping.steps import Steps

logger = logging.getLogger(__name__)
_MAX_BLOCK_ROWS = 256
_MAX_BLOCK_BYTES = 4 * 2**20
Choice = tuple[Any, Memory]  # It has the actions, and the memory that follows if they are taken.
_STEPS_TO_TIME = 256  # As a rule, that is enough to have seen an episode end.


def row_storer(
    steps: Steps, packer: Packer, block: Packed, offset: Array, first_env: Any = 0
) -> Callable[[Carry, Enabled], Carry]:
    """Return the function that stores a block's next row. `offset` is the vector step at which its first is due."""

    def store(carry: Carry, enabled: Enabled) -> Carry:
        row = carry.state.clock.vector_steps - offset
        return steps.store(carry, packer.unpack(tuple(array[row] for array in block)), first_env, enabled)

    return store


def store_rows(
    steps: Steps, packer: Packer, carry: Carry, block: Packed, start: Any, stop: Array, first_env: Any = 0
) -> Carry:
    """Store those rows of a block. Its last row is never stored."""
    offset = carry.state.clock.vector_steps - start
    store = row_storer(steps, packer, block, offset, first_env)
    return backend.current().loop(lambda c: c.state.clock.vector_steps - offset < stop, store, carry, len(block[0]) - 1)


class HostSource(Source):
    """Steps on which learning falls due run `cycle`: store, learn, act. The others only act, and wait in a block.

    Two programs may round differently, so the clock alone picks the one that computes an action.
    """

    seconds_sampling: float = 0.0

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        assert plan.env
        self._packer = step_packer(plan.spec, plan.env, plan.learner.actor)
        self._always_cycles = self._steps_between_cycles == 1
        self._most_opts = backend.current().steps_per_call(self.schedule.round.opt_steps)
        self._collector: Collector | None = None
        self._actions: Choice | None = None
        self._state: Any = None  # It stands in for `carry` during a chunk.
        self._one_core, self._env_seconds = OneCore(self.layout.workers()), math.inf
        self.program = self.layout.compile(self._cycle, donate=True)
        self.act_program = self.layout.compile(self._only_act)

    @property
    def _steps_between_cycles(self) -> int:
        return self.schedule.round.vector_steps

    def _act(self, state: TrainState, row: Packed, n_waiting: Array | int = 0) -> Choice:
        policy = self.plan.learner.collecting_state(state.agent)
        return self._act_with(policy, state.key, row, state.clock.vector_steps + n_waiting)

    def _act_with(self, policy: PolicyState, keys: Array, row: Packed, vector_steps: Array) -> Choice:
        step = self._packer.unpack(row)
        return self.steps.act(policy, step.extras.get(MEMORY), step.obs, keys, vector_steps)

    def _only_act(self, bundle: Any, row: Any, n_waiting: Array) -> Choice:
        act = self.layout.over_seeds(self._act, (SEED_AXES.state, 0, None), 0)
        return act(self._bundler.unbundle(bundle).state, self._row.open(row), n_waiting)

    def _cycle(self, bundle: Bundle, data: PyTree, block: Any, n_rows: Array, n_opts: Array) -> tuple[Bundle, Any]:
        def cycle(carry: Carry, block: Packed) -> tuple[Carry, Choice]:
            last_opt = carry.state.clock.opt_steps + n_opts
            carry = backend.current().loop(
                lambda c: c.state.clock.opt_steps < last_opt,
                lambda c, enabled: self.steps.learn(c, data, enabled),
                store_rows(self.steps, self._packer, carry, block, 0, n_rows),
                self._most_opts,
            )
            return carry, self._act(carry.state, tuple(array[n_rows] for array in block))

        over_seeds = self.layout.over_seeds(cycle, (SEED_AXES, 0), (SEED_AXES, 0))
        carry, actions = over_seeds(self._bundler.unbundle(bundle), self._block.open(block))
        return self._bundler.bundle(carry), actions

    def start(self, carry: Carry, snapshot: Any = None, replays: bool = True) -> None:
        plan, layout, n_envs = self.plan, self.layout, self.plan.envs_per_device
        assert plan.env
        identities = [
            (seed, int(Stream.ENV), device * n_envs + index)
            for device in layout.device_indices
            for seed in layout.seeds
            for index in range(n_envs)
        ]
        row_bytes = sum(array.size * array.dtype.itemsize for array in shapes_of(self._packer, len(identities)))
        rows = max(1, min(self._steps_between_cycles, _MAX_BLOCK_ROWS, _MAX_BLOCK_BYTES // row_bytes))
        self._block = layout.stage(shapes_of(self._packer, rows + 1, n_envs))
        self._row = layout.stage(shapes_of(self._packer, n_envs))
        own_envs = plan.env.replace(num_envs=n_envs * len(layout.device_indices))  # Other processes have the rest.
        self._collector = collector_for(plan.spec)(
            own_envs, plan.spec, plan.learner.actor, identities, self._block.arrays
        )
        if snapshot is None:
            self._collector.begin()
        else:
            self._resume(self._collector, snapshot, replays)
        self.adopt(carry)
        self._bundler = Bundler(carry, len(layout.device_axis))
        self._join, self._split = layout.compile(self._bundler.join), layout.compile(self._bundler.split)
        self._state = self._bundler.bundle(self.carry, self._join)
        self._run_cycle(0)
        if not self._always_cycles:
            self._act_alone()
        self.settle()

    def _resume(self, collector: Collector, snapshot: Any, replays: bool) -> None:
        assert self.plan.env
        try:
            self.exact = collector.resume(snapshot, replays)
        finally:
            self.replayed.add(collector.envs.count.taken)
        if self.exact or self.plan.spec.autoreset:
            return
        if replays:
            logger.warning(
                "%s did not come back to where it was from its seed and actions, so that episode ends as "
                "truncated. The run goes on, but is not exact. To resume exactly, %s.",
                *(self.plan.env.name, HOW_TO_REPEAT),
            )
        else:
            logger.warning("%s is not sent its old actions, so its open episode ends as truncated.", self.plan.env.name)

    def cost_of_replay(self, snapshot: Any) -> int:
        lengths = [len(logged_actions(self.plan.spec, index)) for index in snapshot or ()]
        return max(lengths, default=0) * len(lengths) if self.plan.env and self.plan.env.lockstep else sum(lengths)

    def adopt(self, carry: Carry) -> None:
        super().adopt(carry)
        self._actions = None

    def advance(self, target: Position) -> None:
        self._state = self._bundler.bundle(self.carry, self._join)
        sampled, n_steps = self.seconds_sampling, target.vector_steps - self.position.vector_steps
        try:
            with self._one_core.for_chunk(self._env_seconds):
                actions = self._step_until(target)
        except (EnvError, Abandoned):
            self.settle()
            raise
        if n_steps >= _STEPS_TO_TIME:
            self._env_seconds = (self.seconds_sampling - sampled) / n_steps
        self._flush()
        self.position, self._actions = target, actions

    def settle(self) -> None:
        if self._state:
            self._flush()
            self.adopt(self.carry)

    def _flush(self) -> None:
        assert self._collector
        if self._collector.filled:
            self._run_cycle(0)
        self.carry, self._state = self._bundler.unbundle(self._state, self._split), None

    def _step_until(self, target: Position) -> Choice | None:
        """Returns the next actions, if they are known."""
        collector, opts_due = self._collector, self.schedule.opts_due
        assert collector
        vector_steps, opt_steps = self.position
        due, actions = opts_due(vector_steps), self._actions
        cycles = self._always_cycles or due > opts_due(vector_steps - 1)
        while vector_steps < target.vector_steps or opt_steps < target.opt_steps:
            if opt_steps == due:
                if actions is None:
                    actions = self._run_cycle(0) if cycles else self._act_alone()
                began = perf_counter()
                collector.step(*actions)
                self.seconds_sampling += perf_counter() - began
                vector_steps += 1
                due, actions = opts_due(vector_steps), None
                cycles = self._always_cycles or due > opt_steps
            n_opts = min(due, target.opt_steps, opt_steps + self._most_opts) - opt_steps
            if n_opts or collector.filled == collector.rows:
                actions = self._run_cycle(n_opts)
                opt_steps += n_opts
                if opt_steps < due or not cycles:
                    actions = None
        return actions

    def _run_cycle(self, n_opts: int) -> Any:
        collector, constant = self._collector, self.layout.constant
        assert collector
        counts = constant(collector.filled), constant(n_opts)
        self._state, result = self.program(self._state, self.data, self._block.argument, *counts)
        choice = self._receive(result)
        collector.clear()
        return choice

    def _receive(self, result: Any) -> Choice | None:
        """Wait for a cycle, since the device may still be reading the block, and return the actions if it chose any."""
        actions, memory = result
        return np.asarray(actions), memory

    def _for_acting(self) -> Any:
        """Return the first argument of `_only_act`."""
        return self._state

    def _act_alone(self) -> Choice:
        collector = self._collector
        assert collector
        collector.copy_next(self._row.arrays)
        n_waiting = self.layout.constant(collector.filled)
        actions, memory = self.act_program(self._for_acting(), self._row.argument, n_waiting)
        return np.asarray(actions), memory

    def snapshot(self) -> Any:
        return self._collector.snapshot() if self._collector else super().snapshot()

    def close(self) -> None:
        if self._collector:
            self._collector.close()


class SharedEnvSource(HostSource):
    """Its one env also serves evaluation, between two episodes."""

    shares_env = True

    def between_episodes(self) -> bool:
        return not (self._collector and self._collector.envs.episodes[0].length)

    def take_back_env(self) -> None:
        if self._collector and self.between_episodes():  # Otherwise the run has ended.
            global_generators.restore(self._collector.envs.generators_before_reset)
            self._collector.begin()
            self._actions = None
