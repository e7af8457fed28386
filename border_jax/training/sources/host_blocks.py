"""Environments on the host that act for a block of steps with the same weights, so that dear calls are rare."""

from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp

from border_jax import backend
from border_jax.core.conditional import Enabled, select
from border_jax.core.packing import Bundle, Bundler, Packed
from border_jax.core.types import Array, Position, PyTree
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.host import Choice, HostSource, row_storer
from border_jax.training.stepping.state import SEED_AXES, Carry, TrainState


class BlockSource(HostSource):
    """One call stores a block's steps and takes their optimization steps, in the order of the usual schedule.

    Only the weights that act are older. The state keeps them as its `episodes`, so a stop inside a block changes no
    bit.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._acting: Bundle  # It holds what `_needed_to_act` names.

    def start(self, carry: Carry, snapshot: Any = None, replays: bool = True) -> None:
        self._acting_bundler = Bundler(_needed_to_act(carry.state), len(self.layout.device_axis))
        super().start(carry, snapshot, replays)

    @property
    def _steps_between_cycles(self) -> int:
        return self.plan.config.trainer.steps_per_block

    def init_episodes(self, keys: Array) -> PyTree:
        shape = jax.eval_shape(self.plan.learner.collecting_state, self.steps.agent_shape())
        return jax.tree.map(jnp.zeros_like, shape)  # The first cycle fills it.

    def _only_act(self, bundle: Any, row: Any, n_waiting: Array) -> Choice:
        policy, keys, vector_steps = self._acting_bundler.unbundle(bundle)
        act = self.layout.over_seeds(self._act_with, (0, 0, 0, None), 0)
        return act(policy, keys, self._row.open(row), vector_steps + n_waiting)

    def _cycle(self, bundle: Bundle, data: PyTree, block: Any, n_rows: Array, n_opts: Array) -> tuple[Bundle, Any]:
        catch_up = self.layout.over_seeds(self._catch_up, (SEED_AXES, None, 0, None, None), SEED_AXES)
        carry = catch_up(self._bundler.unbundle(bundle), data, self._block.open(block), n_rows, n_opts)
        return self._bundler.bundle(carry), self._acting_bundler.bundle(_needed_to_act(carry.state))

    def _catch_up(self, carry: Carry, data: PyTree, block: Packed, n_rows: Array, n_opts: Array) -> Carry:
        """Store the rows, and take the steps that fall due before the last one, or `n_opts` if those are more."""
        loop, owes, start = backend.current().loop, self.schedule.owes, carry.state.clock
        store = row_storer(self.steps, self._packer, block, start.vector_steps)

        def has_rows(carry: Carry) -> Array:
            return carry.state.clock.vector_steps - start.vector_steps < n_rows

        def goes_on(carry: Carry) -> Array:
            return has_rows(carry) | (carry.state.clock.opt_steps - start.opt_steps < n_opts)

        def learn(carry: Carry, enabled: Enabled) -> Carry:
            return self.steps.learn(carry, data, enabled)

        def one_round(carry: Carry, _: Enabled) -> Carry:
            carry = loop(lambda c: has_rows(c) & ~owes(c.state.clock), store, carry, 1)
            return loop(lambda c: goes_on(c) & owes(c.state.clock), learn, carry, self.schedule.round.opt_steps)

        state, sums = loop(goes_on, one_round, carry, len(block[0]) - 1)
        is_over = (state.clock.vector_steps % self._steps_between_cycles == 0) & ~owes(state.clock)
        policy = select(is_over, self.plan.learner.collecting_state(state.agent), state.episodes)
        return Carry(state._replace(episodes=policy), sums)

    def _step_until(self, target: Position) -> None:
        collector, opts_due = self._collector, self.schedule.opts_due
        assert collector
        vector_steps, opt_steps = self.position
        if n_opts := min(opts_due(vector_steps), target.opt_steps) - opt_steps:
            self._run_cycle(n_opts)
            opt_steps += n_opts
        while vector_steps < target.vector_steps:
            choice, began = self._act_alone(), perf_counter()
            collector.step(*choice)
            self.seconds_sampling += perf_counter() - began
            vector_steps += 1
            ends_block = vector_steps % self._steps_between_cycles == 0
            if ends_block or vector_steps == target.vector_steps or collector.filled == collector.rows:
                self._run_cycle(n_opts := min(opts_due(vector_steps), target.opt_steps) - opt_steps)
                opt_steps += n_opts

    def _receive(self, result: Any) -> None:
        self._acting = jax.block_until_ready(result)

    def _for_acting(self) -> Any:
        return self._acting


def _needed_to_act(state: TrainState) -> tuple[PyTree, Array, Array]:
    return state.episodes, state.key, state.clock.vector_steps
