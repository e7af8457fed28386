"""One task in a new process, which reports on the way and never outlives its parent.

It does not import the user's script again, and the task may start processes of its own.
"""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle

from border_jax.errors import BorderError, ConfigError
from border_jax.utils.processes import STOP_SIGNALS, ChildProcess
from border_jax.utils.secrets import scrubbed

_SECONDS_BETWEEN_REPORTS = 0.5
_SECONDS_TO_EXIT = 30.0


class Warned(NamedTuple):
    text: str


class Advanced(NamedTuple):
    steps: int


@dataclass(frozen=True)
class Ended:
    result: Any = None
    error: str | None = None
    bad_input: bool = False
    lost: bool = False  # It was lost to a signal, or with its machine, so another try may well work.


class Scored(NamedTuple):
    share: float  # It has used this share of its budget.
    score: float


Message = Warned | Advanced | Scored | Ended


@dataclass
class Reporter:
    """A task sets these, to say how far it is, and whether a signal has reached it."""

    steps: Callable[[], int | None] = lambda: None
    is_stopping: Callable[[], bool] = bool
    send: Callable[[Message], None] = lambda message: None


@dataclass(frozen=True)
class Share:
    """What a job gets of its machine."""

    cores: Sequence[int] = ()
    variables: dict[str, str] = field(default_factory=dict)


def pack(task: Callable[[Reporter], Any]) -> tuple[str, list[str], bytes]:
    """The task, with the place from which its paths and imports are meant."""
    return os.getcwd(), list(map(os.path.abspath, sys.path)), cloudpickle.dumps(task)  # noqa: PTH109


class Job:
    """The parent's end of a task."""

    def __init__(self, packed: tuple[str, list[str], bytes], share: Share) -> None:
        self._child = ChildProcess("a job", _main, share.variables, imports_script=False)
        self._connection, self._process = self._child.connection, self._child.process
        self._outcome: Ended | None = None
        self._child.send((*packed, share.cores))

    def poll(self, seconds: float = 0) -> list[Message]:
        """What it has said since the last call. `Ended` comes last, once the process is gone."""
        code, messages = self._process.exitcode, list[Message]()
        try:
            while self._connection.poll(0 if messages else seconds):
                messages.append(self._connection.recv())
        except (EOFError, OSError):
            self._process.join(seconds)
        if messages and isinstance(last := messages[-1], Ended):
            self._outcome, messages = last, messages[:-1]
        if code is not None:
            lost = code < 0 or code > 128
            messages.append(self._outcome or Ended(error=f"its process died with exit code {code}", lost=lost))
        return messages

    def stop(self) -> None:
        """Ask it to save and end."""
        self._process.terminate()

    def close(self) -> None:
        self._child.kill()


class _ToParent(logging.Handler):
    """The child's end. A handler, so that warnings reach the parent, and its lock keeps messages whole."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(logging.WARNING)
        self._connection, self._open = connection, True

    def emit(self, record: logging.LogRecord) -> None:
        self.send(Warned(scrubbed(record.getMessage())))

    def send(self, message: Message) -> None:
        assert self.lock
        with self.lock, suppress(OSError):
            if self._open:
                self._connection.send(message)
            self._open &= not isinstance(message, Ended)

    def report_while_it_lives(self, reporter: Reporter) -> None:
        while not self._connection.poll(_SECONDS_BETWEEN_REPORTS):
            if (steps := reporter.steps()) is not None:
                self.send(Advanced(steps))
        if reporter.is_stopping():  # The same signal may have ended the parent.
            time.sleep(_SECONDS_TO_EXIT)
        os._exit(1)


def _main(connection: Connection) -> None:
    os.set_inheritable(connection.fileno(), False)
    os.dup2(2, 1)  # The standard output is for the sweep's table.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to save yet.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    folder, sys.path[:], task, cores = connection.recv()
    reporter = Reporter()
    if cores:
        os.sched_setaffinity(0, cores)
    parent = _ToParent(connection)
    reporter.send = parent.send
    logging.getLogger("border_jax").addHandler(parent)
    threading.Thread(target=parent.report_while_it_lives, args=(reporter,), daemon=True).start()
    try:
        os.chdir(folder)
        parent.send(Ended(cloudpickle.loads(task)(reporter)))
    except (BorderError, OSError) as error:
        parent.send(Ended(error=scrubbed(str(error)), bad_input=isinstance(error, ConfigError)))
    except Exception:
        parent.send(Ended(error=scrubbed(traceback.format_exc())))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.alarm(int(_SECONDS_TO_EXIT))  # A thread that an env left behind must not hold up the sweep.
