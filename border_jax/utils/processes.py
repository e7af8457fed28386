"""Helper processes that stay off the accelerator, leave stop signals to their parent, and never outlive it."""

import atexit
import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from border_jax.errors import ConfigError, EnvError, EnvTimeout

CONTEXT = multiprocessing.get_context("spawn")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
WORKER_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "PJRT_NPROC": "1"}
SECONDS_TO_CLOSE = 5.0


class WorkerDied(EnvError):
    """The process ended without reporting an error, or its env hung. A new one may well work."""


@dataclass(frozen=True)
class Failure:
    """An error on its way to the parent, as text: not every exception can be pickled."""

    message: str
    hung: bool

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        text = str(error) if isinstance(error, EnvError) else "".join(traceback.format_exception(error))
        return cls(text, isinstance(error, EnvTimeout))

    def as_error(self, worker: str) -> EnvError:
        return (WorkerDied if self.hung else EnvError)(f"in {worker}: {self.message}")


def pickled_for(worker: str, job: Any) -> bytes:
    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        raise ConfigError(f"the env and agent must be picklable to reach {worker}: {error}") from error


class Worker:
    """Runs `target(connection, *args, *shared)` in a new process. `shared` is for shared memory."""

    def __init__(self, name: str, target: Callable[..., None], *args: Any, shared: tuple[Any, ...] = ()) -> None:
        job = pickled_for(name, (target, args))
        self.connection, theirs = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=_main, args=(theirs, shared), name=name)
        resource_tracker.ensure_running()  # now, since starting it unblocks the signals
        with stop_signals_blocked(), _worker_environment():
            self.process.start()
        theirs.close()
        atexit.register(self.process.kill)  # runs before multiprocessing's own handler, which would wait for ever
        # Not as an argument: `start` hangs on a large one if the process dies before reading it.
        self.send(job)

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # the next `receive` tells why
            self.connection.send(message)

    def receive(self) -> Any:
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            close_all([self])
            code = self.process.exitcode
            hint = '; a script must train under `if __name__ == "__main__":`' if code == 1 else ""
            raise WorkerDied(f"{self.process.name} died with exit code {code}{hint}") from None
        if isinstance(message, Failure):
            if message.hung:
                self.process.kill()
                close_all([self])
            raise message.as_error(self.process.name)
        return message


def close_all(workers: list[Worker]) -> None:
    for worker in workers:
        worker.connection.close()  # they all wind down at once
    deadline = time.monotonic() + SECONDS_TO_CLOSE
    try:
        for worker in workers:
            worker.process.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            atexit.unregister(worker.process.kill)


@contextlib.contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """Processes that start meanwhile inherit this, and hear no stop signal until they unblock them."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def _worker_environment() -> Iterator[None]:
    """Spawning imports the user's main module first, so whatever a worker set for itself would come too late."""
    before = {key: os.environ.get(key) for key in WORKER_ENVIRONMENT}
    os.environ.update(WORKER_ENVIRONMENT)
    try:
        yield
    finally:
        for key, value in before.items():
            os.environ.pop(key) if value is None else os.environ.update({key: value})


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _main(connection: Connection, shared: tuple[Any, ...]) -> None:
    for number in STOP_SIGNALS:
        # Not SIG_IGN, which a simulator that the env starts would inherit.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        target, args = cloudpickle.loads(connection.recv())
        target(connection, *args, *shared)
    except (Exception, SystemExit) as error:
        # This includes the parent hanging up, after which nobody listens.
        with contextlib.suppress(OSError):
            connection.send(Failure.of(error))


def raise_for_signal(number: int | None) -> None:
    """After the save, end the program as the signal asked."""
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    if number:
        raise SystemExit(128 + number)
