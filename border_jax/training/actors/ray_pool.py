"""Actors on a Ray cluster."""

import os
import signal
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import jax
import numpy as np

from border_jax.core.packing import Packed
from border_jax.training.actors.shared import SharedMemory
from border_jax.training.actors.worker import ActorWorker, Assignment
from border_jax.utils.processes import (
    SECONDS_TO_CLOSE,
    STOP_SIGNALS,
    WORKER_ENVIRONMENT,
    Failure,
    WorkerDied,
    pickled_for,
)
from border_jax.utils.ray_cluster import connected

_SECONDS_BETWEEN_COUNTS = 0.2


class RemoteActor:
    """`tell` runs on a thread of its own, and plays the learner's part in this actor's shared memory."""

    def __init__(self, job: bytes, index: int, counts: list[int], policy: tuple[bytes, int], home: list[str]) -> None:
        os.environ.update(WORKER_ENVIRONMENT)
        jax.config.update("jax_platforms", "cpu")
        with suppress(OSError):  # A node need not have the learner's folders.
            os.chdir(home[0])
        sys.path += home[1:]
        self._job, self._index, self._shared = job, index, SharedMemory(len(policy[0]), len(counts))
        self._actor: ActorWorker | None = None
        self._failure: Failure | None = None
        self._shared.vector_steps[index] = counts[index]
        self.tell(counts, policy)

    def tell(self, counts: list[int], policy: tuple[bytes, int] | None, ending: bool = False) -> int:
        """Returns this actor's own count."""
        shared, index = self._shared, self._index
        shared.vector_steps[:index], shared.vector_steps[index + 1 :] = counts[:index], counts[index + 1 :]
        shared.ending.value = ending
        if policy:
            shared.publish(*policy)
        return shared.vector_steps[index]

    def collect(self) -> Any:
        if not (self._failure or self._shared.ending.value):
            try:
                if not self._actor:
                    # Otherwise a simulator would inherit the block.
                    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
                    self._actor = ActorWorker(cloudpickle.loads(self._job), self._shared)
                return (collected := self._actor.collect()) and jax.tree.map(np.copy, collected)
            except (Exception, SystemExit) as error:
                self._failure = Failure.of(error)
        return self._failure

    def close(self) -> None:
        if self._actor:
            self._actor.close()


@dataclass
class _Handle:
    actor: Any
    blocks: deque[Any]  # As many are asked for as may wait, which bounds the queue.
    version: int  # It is that of the last policy that the actor was sent.
    told_at: float = 0.0
    answer: Any = None  # No more is sent until this has come.


class RayActorPool:
    def __init__(self, address: str, n_actors: int, weights: bytes, opt_steps: int) -> None:
        self._connection = ExitStack()
        self._ray = ray = self._connection.enter_context(connected(address))
        # No CPU is reserved, or a small or busy cluster would leave an actor waiting for ever. With no resource at all,
        # Ray would place them at random.
        options = {"num_cpus": 0, "memory": 2**20, "scheduling_strategy": "SPREAD", "concurrency_groups": {"news": 1}}
        self._remote, self._handles = ray.remote(**options)(RemoteActor), dict[int, _Handle]()
        self.vector_steps = [0] * n_actors
        self.publish(weights, opt_steps)

    def start(self, job: Assignment) -> None:
        home = [str(Path.cwd()), *map(os.path.abspath, sys.path)]
        pickled = pickled_for(f"actor {job.index}", job)
        actor = self._remote.remote(pickled, job.index, self.vector_steps, self._policy, home)
        blocks = deque(actor.collect.remote() for _ in range(job.queue_size + 1))
        self._handles[job.index] = _Handle(actor, blocks, self._version)

    def publish(self, weights: bytes, opt_steps: int) -> None:
        self._policy, self._version = self._ray.put((weights, opt_steps)), opt_steps
        self._exchange_news()

    def _exchange_news(self) -> None:
        now = time.monotonic()
        for index, handle in self._handles.items():
            newer = handle.version < self._version
            if not newer and now - handle.told_at < _SECONDS_BETWEEN_COUNTS:
                continue
            if handle.answer is not None:
                if not self._ray.wait([handle.answer], timeout=0)[0]:
                    continue
                with suppress(self._ray.exceptions.RayError):  # `take` reports it.
                    self.vector_steps[index] = self._ray.get(handle.answer)
            handle.answer = self._tell(handle, self._policy if newer else None)
            handle.version, handle.told_at = self._version, now

    def _tell(self, handle: _Handle, policy: Any, ending: bool = False) -> Any:
        return handle.actor.tell.options(concurrency_group="news").remote(self.vector_steps, policy, ending)

    def ready(self, timeout: float) -> set[int]:
        self._exchange_news()
        oldest = {handle.blocks[0]: index for index, handle in self._handles.items()}
        self._ray.wait(list(oldest), timeout=timeout)
        return {oldest[block] for block in self._ray.wait(list(oldest), num_returns=len(oldest), timeout=0)[0]}

    def take(self, index: int) -> tuple[int, Packed]:
        handle = self._handles[index]
        try:
            message = self._ray.get(handle.blocks.popleft())
        except self._ray.exceptions.RayError as error:
            message = Failure(f"Ray lost its process ({str(error).strip()})", hung=True)
        if isinstance(message, Failure):
            if isinstance(failure := message.as_error(f"actor {index}"), WorkerDied):
                self._ray.kill(self._handles.pop(index).actor)
            raise failure
        handle.blocks.append(handle.actor.collect.remote())
        return int(message[0]), message[1]

    def close(self) -> None:
        with self._connection:
            handles, self._handles = list(self._handles.values()), {}
            for handle in handles:
                self._tell(handle, None, ending=True)
            if closing := [handle.actor.close.remote() for handle in handles]:
                self._ray.wait(closing, num_returns=len(closing), timeout=SECONDS_TO_CLOSE)
            for handle in handles:
                self._ray.kill(handle.actor)
