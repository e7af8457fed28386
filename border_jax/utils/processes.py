"""Child processes. A worker is one that stays off the accelerator, and leaves stop signals to its parent."""

import atexit
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from types import ModuleType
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


class ChildProcess:
    """A new interpreter that runs `entry(connection, *shared)`. It starts with the stop signals blocked.

    Args:
        name: What errors call it.
        entry: A function that the child can import.
        variables: Environment variables that it gets beside this process's.
        imports_script: Whether it first imports the user's script again, which may register envs.
        shared: Arguments that live in shared memory.
    """

    def __init__(
        self,
        name: str,
        entry: Callable[..., None],
        variables: Mapping[str, str],
        imports_script: bool,
        shared: tuple[Any, ...] = (),
    ) -> None:
        self.connection, theirs = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=entry, args=(theirs, *shared), name=name)
        with stop_signals_blocked():  # Starting the tracker unblocks them, which must not last: a Ray worker would die.
            resource_tracker.ensure_running()
        with theirs, stop_signals_blocked(), _starting_with(variables, imports_script):
            self.process.start()
        atexit.register(self.process.kill)  # This runs before multiprocessing's own handler, which would wait for ever.

    def send(self, message: Any) -> None:
        """Send a message. If the child has died, the next attempt to receive says so."""
        with contextlib.suppress(OSError):
            self.connection.send(message)

    def kill(self) -> None:
        """End it at once, and wait until it is gone."""
        self.process.kill()
        self.process.join()
        self.connection.close()
        atexit.unregister(self.process.kill)


class Worker(ChildProcess):
    """Runs `target(connection, *args, *shared)` in a child process that never outlives its parent."""

    def __init__(
        self,
        name: str,
        target: Callable[..., None],
        *args: Any,
        shared: tuple[Any, ...] = (),
        imports_script: bool = True,
    ) -> None:
        job = pickled_for(name, (target, args))
        super().__init__(name, _main, WORKER_ENVIRONMENT, imports_script, shared)
        self.send(job)  # As an argument, a large job would make `start` hang if the child died before reading it.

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
        worker.connection.close()  # They all wind down at once.
    deadline = time.monotonic() + SECONDS_TO_CLOSE
    try:
        for worker in workers:
            worker.process.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.kill()


@contextlib.contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """Processes that start meanwhile inherit this, and hear no stop signal until they unblock them."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def _starting_with(variables: Mapping[str, str], imports_script: bool) -> Iterator[None]:
    """Spawning copies both from this process, and has no arguments for them. The child would set them too late."""
    before, script = {key: os.environ.get(key) for key in variables}, sys.modules["__main__"]
    os.environ.update(variables)
    sys.modules["__main__"] = script if imports_script else ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
        for key, value in before.items():
            os.environ.pop(key) if value is None else os.environ.update({key: value})


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _main(connection: Connection, *shared: Any) -> None:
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
