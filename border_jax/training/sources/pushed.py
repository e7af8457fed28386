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

_MOST_ROWS, _MOST_BYTES = 64, 2**20  # These are of one call.


class PushedSource(CompiledSource):
    """Stores finished transitions as they are pushed, and learns when it is told to advance.

    A transition counts as one env step, so the usual schedule says how many optimization steps are due.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        extras = {name: extra.zeros() for name, extra in plan.spec.extras.items() if not extra.running}
        self._packer = Packer(Step._make((*example_transition(plan.spec)[:-1], np.zeros(INFO, np.float32), extras)))
        row_bytes = sum(array.nbytes for array in self._packer.zeros(1, allocate=np.zeros))
        self._rows = int(np.clip(_MOST_BYTES // row_bytes, 1, _MOST_ROWS))
        self._store_program = self.compile(self._store, None, None)

    def _store(self, carry: Carry, rows: Packed, streams: Array) -> Carry:
        """A stream of -1 marks a row that is not used."""

        def store_one(carry: Carry, given: tuple[Packed, Array]) -> tuple[Carry, None]:
            row, stream = given
            step = self._packer.unpack(tuple(array[None] for array in row))
            return self.steps.store(carry, step, stream.clip(0), stream >= 0), None

        return jax.lax.scan(store_one, carry, (rows, streams))[0]

    def push(self, steps: Step, streams: np.ndarray) -> None:
        """Store a batch of steps, each in its stream. The steps of one stream have to come in their order."""
        if not all(0 <= stream < self.steps.replay.n_envs for stream in streams):
            raise ValueError(f"the streams are {streams}, but this run was planned for {self.steps.replay.n_envs}")
        for start in range(0, len(streams), self._rows):
            own = streams[start : start + self._rows]
            rows: Any = self._packer.zeros(self._rows, allocate=np.zeros)
            for target, value in zip(jax.tree.leaves(self._packer.views(rows)), jax.tree.leaves(steps), strict=True):
                target[: len(own)] = value[start : start + len(own)]
            padded = np.pad(np.asarray(own, np.int32), (0, self._rows - len(own)), constant_values=-1)
            self.carry = self._store_program(self.carry, *self.layout.replicate((rows, padded)))
        self.position = self.position._replace(vector_steps=self.position.vector_steps + len(streams))

    @property
    def opts_owed(self) -> int:
        """The optimization steps that the transitions so far have made due, and that have not been taken."""
        return self.schedule.opts_due(self.position.vector_steps) - self.position.opt_steps

    def learn(self, n_opts: int) -> None:
        """Take so many optimization steps."""
        super().advance(Position(self.position.vector_steps, self.position.opt_steps + n_opts))
