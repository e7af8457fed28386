"""Starting, restarting and listening to the actors."""

import logging
import math
import time
from collections import deque
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import numpy as np

from border_jax.core.packing import Packed
from border_jax.envs import watch
from border_jax.errors import EnvError
from border_jax.training.actors.shared import SharedMemory
from border_jax.training.actors.worker import Assignment, run_actor
from border_jax.training.planning.plan import Plan
from border_jax.utils.processes import Worker, WorkerDied, close_all

logger = logging.getLogger(__name__)


class Delivery(NamedTuple):
    actor: int
    policy_step: int  # of the oldest policy that acted in it
    block: Packed


class ActorManager:
    """Each actor has a pipe of its own, so that one that is killed in mid-message cannot block the others."""

    def __init__(self, plan: Plan, shared: SharedMemory, rows: int, vector_steps: int) -> None:
        assert plan.config.actors
        self._plan, self._config, self._shared, self._rows = plan, plan.config.actors, shared, rows
        self._restarts = [0] * self._config.count
        self._started_at = shared.vector_steps[0] = vector_steps
        self.agents = [plan.config.agent.replace() for _ in range(self._config.count)]
        if self._config.eps_final:
            spread = np.linspace(*self._config.eps_final, self._config.count).tolist()
            self.agents = [plan.config.agent.replace(eps_final=epsilon) for epsilon in spread]
        self._workers = [self._start(index) for index in range(self._config.count)]
        self._last_moves = [(-1, 0.0)] * self._config.count
        self._turns = deque(range(self._config.count))

    def _start(self, index: int) -> Worker:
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
            rows=self._rows,
            queue_size=self._config.queue_size,
        )
        return Worker(f"actor {index}", run_actor, job, shared=(self._shared,))

    def receive(self, timeout: float) -> Delivery | None:
        """The next block, from the actor that has waited longest for its turn."""
        ready = wait([worker.connection for worker in self._workers], timeout)
        self._warn_of_stalls(ready)
        index = next((index for index in self._turns if self._workers[index].connection in ready), None)
        if index is None:
            return None
        self._turns.remove(index)
        self._turns.append(index)
        try:
            message = self._workers[index].receive()
        except WorkerDied as death:
            self._restarts[index] += 1
            if self._restarts[index] > self._config.max_restarts:
                raise EnvError(f"{death}, after actors.max_restarts ({self._config.max_restarts}) restarts") from None
            logger.warning("%s; restarting it, with a new episode", death)
            self._workers[index] = self._start(index)
            return None
        self._workers[index].send(None)
        return Delivery(index, *message)

    def _warn_of_stalls(self, ready: list[Any]) -> None:
        now = time.monotonic()
        for index, worker in enumerate(self._workers):
            steps, since = self._last_moves[index]
            if steps != self._shared.vector_steps[index] or worker.connection in ready:
                self._last_moves[index] = self._shared.vector_steps[index], now
            elif now - since > watch.STALL_SECONDS:
                self._last_moves[index] = steps, math.inf
                name = self._plan.env and self._plan.env.name
                logger.warning("%s in actor %d has not returned for %d s", name, index, now - since)

    def close(self) -> None:
        self._shared.ending.value = True
        close_all(self._workers)
