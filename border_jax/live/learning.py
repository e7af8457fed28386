"""The learner's process, and the handle on it. A process of its own can neither delay a decision nor take one down."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import jax

from border_jax.backend.own_client import own_client
from border_jax.config.experiment import PushedExperimentConfig
from border_jax.datasets import live_log
from border_jax.errors import BorderError, ConfigError
from border_jax.learner.learner import Learner
from border_jax.live.deciding import Published
from border_jax.live.source import LogSource
from border_jax.live.streams import N_STREAMS, SHORTEST_STREAM
from border_jax.record import TensorboardRecorder
from border_jax.spaces import Spec
from border_jax.spaces.extra import OF_PIECES
from border_jax.training.compilation_cache import cache_compilations
from border_jax.training.experiment import make_recorders, settled
from border_jax.training.planning.plan import plan_from_spaces
from border_jax.training.planning.size import is_small
from border_jax.training.run_folder.folder import RunFolder
from border_jax.training.run_folder.lock import FolderLock
from border_jax.training.running.initial import given_arrays
from border_jax.training.running.session import Session
from border_jax.utils.processes import Failure, Worker, close_all
from border_jax.utils.secrets import scrubbed

logger = logging.getLogger(__name__)

_NICENESS = 10  # Where cores are short, decisions come first.
_SECONDS_FOR_AN_ORPHAN = 10.0  # The learner of a process that was killed needs a moment to notice.
_SECONDS_TO_SAVE = 120.0


class _Planned(NamedTuple):
    """The learner's first message. It writes nothing until it hears that the log is there."""

    config: bytes  # It has all its defaults. An agent's class may be one that only cloudpickle can send.
    random_steps: int


class _Failed(NamedTuple):
    message: str
    is_refusal: bool


class Learning:
    """Starts the learner, and keeps the last good policy that it has sent.

    Attributes:
        config: The run's config, with every default settled.
        learner: The agent behind its transforms.
        random_steps: The transitions up to which the learner's actions are random.
        device: Where the policies that it publishes lie. A small one is not handed to another thread to decide.
        error: Why learning has stopped, or None while it goes on.
    """

    def __init__(self, config: PushedExperimentConfig, spec: Spec) -> None:
        """Return once the run is planned. Raises ConfigError if it is refused."""
        self._worker = Worker("the live learner", _learn, config, spec, imports_script=False)
        self._news, self._caught_up, self._is_closing = threading.Condition(), -1, False
        self._listener = threading.Thread(target=self._listen, name="live learner", daemon=True)
        self.error: str | None = None
        try:
            planned = self._receive()
        except BaseException:
            self._worker.kill()
            raise
        self.config, self.random_steps = cloudpickle.loads(planned.config), planned.random_steps
        self.learner = Learner.of(self.config.agent, replace(live_log.ready_for_masks(spec), limits=self.config.limits))
        is_cheap = jax.default_backend() == "cpu" and is_small(self.config.agent, spec)
        self.device = own_client(asynchronous=False).devices[0] if is_cheap else None

    def start(self, meanwhile: Callable[[], object]) -> None:
        """Let it take the folder, and return once there is a policy."""
        self._worker.send(True)
        meanwhile()
        self.published = self._on_device(self._receive())
        self._listener.start()

    def _receive(self) -> Any:
        try:
            message = self._worker.connection.recv()
        except (EOFError, OSError):
            self._worker.process.join()
            raise BorderError(f"the learner's process ended with exit code {self._worker.process.exitcode}") from None
        if isinstance(message, _Failed):
            raise (ConfigError if message.is_refusal else BorderError)(message.message)
        if isinstance(message, Failure):  # It could not even read its job.
            raise BorderError(message.message)
        return message

    def _on_device(self, published: Published) -> Published:
        return published._replace(policy=jax.device_put(published.policy, self.device))

    def _listen(self) -> None:
        while self.error is None:
            try:
                if isinstance(message := self._receive(), Published):
                    self.published = self._on_device(message)
                    continue
                self._caught_up = max(self._caught_up, message)  # Two threads may have asked in either order.
            except BorderError as error:
                self.error = str(error)
                if not (self._is_closing and self._worker.process.exitcode == 0):
                    logger.error("Learning has stopped, and its last good policy goes on deciding: %s", error)
            with self._news:
                self._news.notify_all()

    def catch_up(self, number: int) -> bool:
        """Wait until it has learned from the transitions up to that one. Returns False if it has failed."""
        with self._news:
            if self._caught_up < number:
                self._worker.send(number)
            self._news.wait_for(lambda: self._caught_up >= number or self.error)
        return self.error is None

    def close(self) -> None:
        """Let it save, and end its process."""
        if self._worker.connection.closed:
            return
        if self._listener.ident:
            with self._news:
                self._is_closing = True
                self._worker.send(None)
            self._listener.join(_SECONDS_TO_SAVE)
        close_all([self._worker])


def _learn(connection: Connection, config: PushedExperimentConfig, spec: Spec) -> None:
    os.setpgid(0, 0)  # Ctrl-C in the user's terminal need not mean that their program ends.
    os.nice(_NICENESS)
    logging.getLogger("border_jax").setLevel(logging.INFO)
    logging.getLogger("border_jax").addHandler(logging.NullHandler())  # Its messages go to train.log.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    cache_compilations()
    try:
        _train(connection, config, spec)
    except (Exception, SystemExit) as error:
        is_ours = isinstance(error, BorderError)
        message = scrubbed(str(error) if is_ours else f"{type(error).__name__}: {error}")
        with suppress(OSError):
            connection.send(_Failed(message, isinstance(error, ConfigError)))


def _train(connection: Connection, config: Any, spec: Spec) -> None:
    config, stored = settled(config)
    n_streams = min(N_STREAMS, -(-config.replay.capacity // SHORTEST_STREAM))
    plan = plan_from_spaces(config, live_log.ready_for_masks(spec), n_streams, stored)
    for name, extra in plan.spec.extras.items():
        if not (extra.running or name in OF_PIECES or extra.info in plan.config.limits):
            raise ConfigError(f"needs the extra {name!r}, which a live run does not have", "agent")
    if not stored:
        given_arrays(plan)  # This refuses a parent whose weights do not fit.
    connection.send(_Planned(cloudpickle.dumps(plan.config), plan.steps.act.random_steps))
    connection.recv()
    folder = Path(config.trainer.model_dir)
    FolderLock(folder, folder).wait(_SECONDS_FOR_AN_ORPHAN)
    with live_log.opened(folder) as log:
        recorders = [TensorboardRecorder(folder / "tensorboard"), *make_recorders(config)]
        source = LogSource(plan, log, connection, needs_masks=bool(spec.observation.mask))
        Session(source, RunFolder(folder), recorders, progress=False).run()
