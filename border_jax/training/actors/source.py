"""The asynchronous learner's side: blocks from the actors go in, and policies go out."""

import math
import time
from typing import Any

import jax.numpy as jnp
import numpy as np

from border_jax.config import AsyncTrainerConfig
from border_jax.config.base import within
from border_jax.core.packing import Packed
from border_jax.core.types import Array, Position, PyTree
from border_jax.errors import ConfigError
from border_jax.record import Record
from border_jax.training.actors.manager import ActorManager, Delivery
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.base import Source
from border_jax.training.sources.collector import step_packer
from border_jax.training.sources.compiled import learning_chunks
from border_jax.training.sources.host import store_rows
from border_jax.training.stepping.state import Carry
from border_jax.utils.ray_cluster import check_address

_PATIENCE_SECONDS = 0.3  # Then the loop gets to look for a stop request.


class ActorSource(Source):
    """Takes a block only when no optimization step is owed, so the ratio of updates to data is the synchronous one."""

    exact = False

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        assert plan.env and plan.config.actors and isinstance(plan.config.trainer, AsyncTrainerConfig)
        self._config, self._sync_interval = plan.config.actors, plan.config.trainer.sync_interval
        if self._config.ray:
            with within("actors.ray"):
                check_address(self._config.ray)
        self._packer = step_packer(plan.spec, plan.env, plan.learner.actor)
        self._rows = -(-self._config.n_buffer // plan.env.num_envs)
        # An actor fills one block while others wait, and the learner stores one.
        blocks = self._config.queue_size + 2
        self.most_steps_ahead = self._config.count * blocks * self._rows * plan.env.num_envs
        if 2 * self.most_steps_ahead > (plan.config.trainer.max_total_env_steps or math.inf):
            problem = (
                f"is too small for these actors, which may be {self.most_steps_ahead:,} steps ahead of the learner"
            )
            raise ConfigError(f"{problem}; raise it, or lower actors.n_buffer", "trainer.max_total_env_steps")
        self._store_program, self._learning = self.compile(self._store, None, None), learning_chunks(self)
        self._manager: ActorManager | None = None
        self._actor, self._row = 0, self._rows  # They say whose block is being stored, and how far.
        self._block = self._to_devices(self._packer.zeros(self._rows + 1, plan.env.num_envs, allocate=np.zeros))
        self._received, self._lags = [0] * self._config.count, [0, 0]

    def _store(self, carry: Carry, block: Packed, counts: Array) -> Carry:
        start, stop, first_env = counts
        return store_rows(self.steps, self._packer, carry, block, start, stop, first_env.astype(jnp.int32))

    def start(self, carry: Carry, snapshot: Any = None, replays: bool = True) -> None:
        self.adopt(carry)
        self._manager = ActorManager(self.plan, self._policy(), self._rows, self.position)
        self._manager.start()
        self._store_rows(0)
        self.carry = self._learning.compile(self.carry, self.data)

    def advance(self, target: Position) -> None:
        if self._config.free_running and self.position.opt_steps < target.opt_steps:
            self._advance_freely(target)
            return
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while self.position != target:
            vector_steps, opt_steps = self.position
            limit = min(target.opt_steps, self._next_sync())
            n_rows = 0
            if min(self.schedule.opts_due(vector_steps), limit) == opt_steps:
                if not self._has_rows(max(0, give_up - time.monotonic())):
                    return
                wanted = target.vector_steps if limit == target.opt_steps else self.schedule.vector_steps_for(limit)
                n_rows = min(self._rows - self._row, wanted - vector_steps)
            self._run(n_rows, min(self.schedule.opts_due(vector_steps + n_rows), limit) - opt_steps)

    def _advance_freely(self, target: Position) -> None:
        while self.position.opt_steps < target.opt_steps and self.position.vector_steps < target.vector_steps:
            for _ in range(self._config.count * self._config.queue_size):
                if not self._has_rows(0):
                    break
                self._run(min(self._rows - self._row, target.vector_steps - self.position.vector_steps), 0)
            self._run(0, min(target.opt_steps, self._next_sync()) - self.position.opt_steps)

    def steps_ahead(self) -> int:
        taken = self._manager.vector_steps() if self._manager else 0
        return max(0, taken - self.position.vector_steps) * self.schedule.num_envs

    def _next_sync(self) -> int:
        return (self.position.opt_steps // self._sync_interval + 1) * self._sync_interval

    def _has_rows(self, timeout: float) -> bool:
        assert self._manager
        if self._row == self._rows and (delivery := self._manager.receive(timeout)):
            self._accept(delivery)
        return self._row < self._rows

    def _accept(self, delivery: Delivery) -> None:
        self._actor, self._row, self._block = delivery.actor, 0, self._to_devices(delivery.block)
        self._received[delivery.actor] += self._rows * self.schedule.num_envs
        self._lags = [self._lags[0] + 1, self._lags[1] + self.position.opt_steps - delivery.policy_step]

    def _to_devices(self, block: Packed) -> Packed:
        """Each device gets a share of every actor's envs."""
        if self.layout.device_axis:
            block = tuple(np.stack(np.split(array, len(self.layout.devices), axis=1)) for array in block)
        return self.layout.put(block)

    def _store_rows(self, n_rows: int) -> None:
        counts = np.array([self._row, self._row + n_rows, self._actor * self.plan.envs_per_device], np.uint32)
        self.carry = self._store_program(self.carry, self._block, self.layout.replicate(counts))
        self._row += n_rows

    def _run(self, n_rows: int, n_opts: int) -> None:
        vector_steps, opt_steps = self.position
        if n_rows:
            self._store_rows(n_rows)
        if n_opts:
            self.carry = self._learning.run(
                self.carry, self.data, Position(0, opt_steps), Position(0, opt_steps + n_opts)
            )
        self.position = Position(vector_steps + n_rows, opt_steps + n_opts)
        if self._manager and n_opts and self.position.opt_steps % self._sync_interval == 0:
            self._manager.publish(self._policy(), self.position.opt_steps)

    def _policy(self) -> PyTree:
        return self.layout.first_replica(self.plan.learner.collecting_state(self.carry.state.agent))

    def record(self, seconds: float) -> Record:
        record: Record = {
            f"actor_{index}/samples_per_sec": count / seconds for index, count in enumerate(self._received)
        }
        record["samples_per_sec"] = sum(self._received) / seconds
        if self._manager and self._config.eps_final:
            env_steps = self.schedule.env_steps(self.position)
            for index, agent in enumerate(self._manager.agents):
                record[f"actor_{index}/epsilon"] = agent.schedules(env_steps)["epsilon"]
        if self._lags[0]:
            record["policy_lag"] = self._lags[1] / self._lags[0]
        self._received, self._lags = [0] * self._config.count, [0, 0]
        return record

    def close(self) -> None:
        if self._manager:
            self._manager.close()
