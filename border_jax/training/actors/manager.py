"""Starting, restarting and listening to the actors."""

import logging
import math
import time
from collections import deque
from typing import NamedTuple

import numpy as np

from border_jax.core.packing import Packed
from border_jax.core.types import Position, PyTree
from border_jax.envs import watch
from border_jax.errors import EnvError
from border_jax.training.actors.local_pool import LocalActorPool
from border_jax.training.actors.ray_pool import RayActorPool
from border_jax.training.actors.shared import policy_bytes
from border_jax.training.actors.worker import Assignment
from border_jax.training.planning.plan import Plan
from border_jax.utils.processes import WorkerDied

logger = logging.getLogger(__name__)


class Delivery(NamedTuple):
    actor: int
    policy_step: int  # It is that of the oldest policy that acted in the block.
    block: Packed


class ActorManager:
    def __init__(self, plan: Plan, policy: PyTree, rows: int, position: Position) -> None:
        assert plan.config.actors
        self._plan, self._config, self._rows = plan, plan.config.actors, rows
        pool = self._config.count, policy_bytes(policy), position.opt_steps
        self._pool = RayActorPool(self._config.ray, *pool) if self._config.ray else LocalActorPool(*pool)
        self._restarts = [0] * self._config.count
        self._started_at = self._pool.vector_steps[0] = position.vector_steps
        self.agents = [plan.config.agent.replace() for _ in range(self._config.count)]
        if self._config.eps_final:
            spread = np.linspace(*self._config.eps_final, self._config.count).tolist()
            self.agents = [plan.config.agent.replace(eps_final=epsilon) for epsilon in spread]
        self._last_moves = [(-1, 0.0)] * self._config.count
        self._turns = deque(range(self._config.count))

    def start(self) -> None:
        for index in range(self._config.count):
            self._start(index)

    def publish(self, policy: PyTree, opt_steps: int) -> None:
        self._pool.publish(policy_bytes(policy), opt_steps)

    def vector_steps(self) -> int:
        """The vector steps of all actors together, as far as they have told."""
        return sum(self._pool.vector_steps)

    def _start(self, index: int) -> None:
        plan = self._plan
        assert plan.env
        job = Assignment(
            index=index,
            seed=plan.layout.seeds[0],
            incarnation=self._started_at * 2**32 + self._restarts[index],
            env=plan.env,
            spec=plan.spec,
            agent=self.agents[index],
            sampler=plan.steps.act.sampler,
            random_steps=plan.steps.act.random_steps,
            earlier=plan.steps.act.earlier,
            rows=self._rows,
            queue_size=self._config.queue_size,
        )
        self._pool.start(job)

    def receive(self, timeout: float) -> Delivery | None:
        """The next block, from the actor that has waited longest for its turn."""
        ready = self._pool.ready(timeout)
        self._warn_of_stalls(ready)
        index = next((index for index in self._turns if index in ready), None)
        if index is None:
            return None
        self._turns.remove(index)
        self._turns.append(index)
        try:
            return Delivery(index, *self._pool.take(index))
        except WorkerDied as death:
            if self._plan.config.trainer.max_total_env_steps is not None:
                # The steps that it had not yet delivered are lost, and no share of the total was kept for them.
                raise EnvError(f"{death}; with trainer.max_total_env_steps it is not restarted") from None
            self._restarts[index] += 1
            if self._restarts[index] > self._config.max_restarts:
                raise EnvError(f"{death}, after actors.max_restarts ({self._config.max_restarts}) restarts") from None
            logger.warning("%s; restarting it, with a new episode", death)
            self._start(index)
            return None

    def _warn_of_stalls(self, ready: set[int]) -> None:
        now = time.monotonic()
        for index, current in enumerate(self._pool.vector_steps):
            steps, since = self._last_moves[index]
            if steps != current or index in ready:
                self._last_moves[index] = current, now
            elif now - since > watch.STALL_SECONDS:
                self._last_moves[index] = steps, math.inf
                name = self._plan.env and self._plan.env.name
                logger.warning("%s in actor %d has not returned for %d s", name, index, now - since)

    def close(self) -> None:
        self._pool.close()
