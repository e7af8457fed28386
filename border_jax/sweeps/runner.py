"""Keeping a sweep's jobs going until all have ended, or a signal asks them to."""

import logging
import signal
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from border_jax.sweeps.engines import Engine
from border_jax.sweeps.job import Advanced, Ended, Reporter, Share, Warned, pack
from border_jax.utils.processes import STOP_SIGNALS, raise_for_signal

logger = logging.getLogger(__name__)
MAX_RESTARTS = 3
_SECONDS_BETWEEN_LOOKS = 0.1


class Runner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._signal: int | None = None
        self._warnings: set[str] = set()

    def run(
        self, tasks: Mapping[str, Callable[[Reporter], Any]], shares: Sequence[Share]
    ) -> Generator[tuple[str, Advanced | Ended], None, None]:
        """Each task's progress and its end, by name. After a stop signal, raises once all have saved."""
        waiting, free, losses = deque(tasks), list(shares), Counter[str]()
        running: dict[str, tuple[Any, Share]] = {}
        with self._listening(running):
            while running or (waiting and not self._signal):
                while waiting and free and not self._signal:
                    name, share = waiting.popleft(), free.pop(0)
                    running[name] = self._engine.start(pack(tasks[name]), share), share
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                for name, message in self._news(running):
                    if isinstance(message, Ended):
                        job, share = running.pop(name)
                        job.close()
                        free.append(share)
                        losses[name] += message.lost
                        if message.lost and self._signal:
                            continue
                        if message.lost and losses[name] <= MAX_RESTARTS:
                            logger.warning("%s: %s; continuing it from its last checkpoint", name, message.error)
                            waiting.appendleft(name)
                            continue
                    yield name, message
        raise_for_signal(self._signal)

    def _news(self, running: dict[str, tuple[Any, Share]]) -> Iterator[tuple[str, Advanced | Ended]]:
        for name, (job, _) in list(running.items()):
            if self._signal and name not in self._asked_to_stop:
                self._asked_to_stop.add(name)
                job.stop()
            for message in job.poll():
                if not isinstance(message, Warned):
                    yield name, message
                elif message.text not in self._warnings:  # every seed would say the same
                    self._warnings.add(message.text)
                    logger.warning("%s: %s", name, message.text)

    @contextmanager
    def _listening(self, running: dict[str, tuple[Any, Share]]) -> Iterator[None]:
        self._asked_to_stop: set[str] = set()
        with ExitStack() as stack:
            stack.callback(lambda: [job.close() for job, _ in running.values()])
            if threading.current_thread() is threading.main_thread():
                for number in STOP_SIGNALS:
                    stack.callback(signal.signal, number, signal.signal(number, self._handle) or signal.SIG_DFL)
            yield

    def _handle(self, number: int, frame: object) -> None:
        if self._signal is None:
            self._signal, self._signalled_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at > 1:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the saves
