"""Transitions that the caller pushes in, for a run that was planned from spaces alone."""

from typing import Any

import jax
import numpy as np

from border_jax.core.packing import Packed, Packer
from border_jax.core.types import INFO, Array, Position, Step
from border_jax.replay.storage import example_transition
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.compiled import CompiledSource
from border_jax.training.stepping.state import Carry


class PushedSource(CompiledSource):
    """Stores each finished transition as it is pushed, and learns when it is told to advance.

    One push counts as one env step, so the usual schedule says how many optimization steps are due.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        extras = {name: extra.zeros() for name, extra in plan.spec.extras.items() if not extra.running}
        self._packer = Packer(Step._make((*example_transition(plan.spec)[:-1], np.zeros(INFO, np.float32), extras)))
        self._store_program = self.compile(self._store, None, None)

    def _store(self, carry: Carry, row: Packed, stream: Array) -> Carry:
        return self.steps.store(carry, self._packer.unpack(row), stream.astype(np.int32))

    def push(self, step: Step, stream: int = 0) -> None:
        """Store one step, whose arrays have no leading axis. The steps of one stream have to come in their order."""
        if not 0 <= stream < self.steps.replay.n_envs:
            raise ValueError(f"the stream is {stream}, but this run was planned for {self.steps.replay.n_envs}")
        row: Any = self._packer.zeros(1, allocate=np.zeros)
        for target, value in zip(jax.tree.leaves(self._packer.views(row)), jax.tree.leaves(step), strict=True):
            target[0] = value
        self.carry = self._store_program(self.carry, self.layout.replicate(row), self.layout.constant(stream))
        self.position = self.position._replace(vector_steps=self.position.vector_steps + 1)

    def catch_up(self) -> None:
        """Take the optimization steps that the transitions so far have made due."""
        self.advance(Position(self.position.vector_steps, self.schedule.opts_due(self.position.vector_steps)))
