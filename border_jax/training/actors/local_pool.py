"""Actors in processes of this machine."""

from contextlib import closing
from multiprocessing.connection import Connection, wait

from border_jax.core.packing import Packed
from border_jax.training.actors.shared import SharedMemory
from border_jax.training.actors.worker import ActorWorker, Assignment
from border_jax.utils.processes import Worker, close_all


class LocalActorPool:
    """Each actor has a pipe of its own, so that one that is killed in mid-message cannot block the others."""

    def __init__(self, n_actors: int, weights: bytes, opt_steps: int) -> None:
        self._shared, self._workers = SharedMemory(len(weights), n_actors), dict[int, Worker]()
        self.vector_steps, self.publish = self._shared.vector_steps, self._shared.publish
        self.publish(weights, opt_steps)

    def start(self, job: Assignment) -> None:
        self._workers[job.index] = Worker(f"actor {job.index}", _run_actor, job, shared=(self._shared,))

    def ready(self, timeout: float) -> set[int]:
        """The actors that have a block or an error for `take`."""
        ready = wait([worker.connection for worker in self._workers.values()], timeout)
        return {index for index, worker in self._workers.items() if worker.connection in ready}

    def take(self, index: int) -> tuple[int, Packed]:
        message = self._workers[index].receive()
        self._workers[index].send(None)
        return message

    def close(self) -> None:
        self._shared.ending.value = True
        close_all(list(self._workers.values()))


def _run_actor(learner_end: Connection, job: Assignment, shared: SharedMemory) -> None:
    in_flight = 0
    with closing(ActorWorker(job, shared)) as actor:
        while collected := actor.collect():
            # The learner answers each block as it takes it, which bounds the queue.
            while in_flight >= job.queue_size or learner_end.poll():
                learner_end.recv()
                in_flight -= 1
            learner_end.send(collected)
            in_flight += 1
