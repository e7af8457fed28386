"""One start of a run: claim its folder, begin or resume, run the loop, and leave everything in order."""

import logging
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.format import orbax, root_logger_preserved
from border_jax.distributed import is_main_process
from border_jax.errors import CheckpointError, ConfigError
from border_jax.parallel.hosts import exchange
from border_jax.policies.evaluator import Evaluator
from border_jax.record import Recorder, RunInfo
from border_jax.record.group import RecorderGroup
from border_jax.training.planning.machine import announce_devices, versions
from border_jax.training.run_folder.best import Best
from border_jax.training.run_folder.checkpoints import Checkpoints, RunHistory, own_snapshot, run_identity
from border_jax.training.run_folder.folder import SUMMARY_VERSION, RunFolder
from border_jax.training.running.evaluation import OnEval, choose_evaluator
from border_jax.training.running.initial import given_arrays, initial_state
from border_jax.training.running.loop import Loop
from border_jax.training.running.metrics import Metrics
from border_jax.training.running.stopping import StopRequests, raise_for_signal
from border_jax.training.sources.base import Source
from border_jax.training.stepping.state import Carry, TrainState

logger = logging.getLogger(__name__)


class Session:
    def __init__(
        self,
        source: Source,
        recorders: Sequence[Recorder],
        evaluator: Any = None,
        on_eval: OnEval | None = None,
        deadline: float | None = None,
    ) -> None:
        plan, config = source.plan, source.plan.config.trainer
        self._source, self._plan, self._on_eval = source, plan, on_eval
        self._stop = StopRequests(deadline)
        self._recorder = RecorderGroup(recorders if is_main_process() else [], plan.layout.seeds)
        if not (on_eval is None or callable(on_eval)):
            raise ConfigError(f"should be a function of (opt_steps, record), got {on_eval!r}", "on_eval")
        self._evaluator = choose_evaluator(plan, evaluator)
        self._identity = run_identity(plan)
        path = Path(config.model_dir).expanduser().absolute() if config.model_dir else None
        self._folder = RunFolder(path) if path else None
        self._checkpoints = Checkpoints(plan, path, self._identity) if path else None
        self._best = Best(plan, path, self._identity)
        self._directories: list[CheckpointDirectory] = (
            [self._checkpoints.directory, self._best.directory] if self._checkpoints and self._best.directory else []
        )
        self._history = RunHistory()

    def run(self) -> tuple[TrainState, dict[str, Any]]:
        """The last state and the summary. After a stop signal it saves, and then raises as the signal would have."""
        if self._folder:
            self._folder.refuse_other_run(self._identity)
        resuming = self._checkpoints and self._checkpoints.directory.steps()
        given = {} if resuming else given_arrays(self._plan)
        with ExitStack() as stack:
            stack.enter_context(self._stop)
            stack.enter_context(root_logger_preserved())
            if self._folder:
                self._claim(self._folder, stack)
                # Compiling releases the interpreter, so most of this import is hidden behind it.
                importing = threading.Thread(target=orbax, name="import Orbax")
                importing.start()
                stack.callback(importing.join)
            stack.enter_context(closing(self._source))
            if isinstance(self._evaluator, Evaluator):
                stack.enter_context(closing(self._evaluator))
            summary = self._train(given, stack)
        raise_for_signal(self._stop.signal)
        return self._source.carry.state, summary

    def _claim(self, folder: RunFolder, stack: ExitStack) -> None:
        problem = None
        if is_main_process():
            try:
                stack.enter_context(folder.claimed())
                folder.refuse_other_run(self._identity)  # again: another trainer may just have left
                for directory in self._directories:
                    directory.tidy()
            except ConfigError as error:
                problem = str(error)
        if problem := exchange(problem)[0]:
            raise ConfigError(problem)

    def _train(self, given: dict[str, Any], stack: ExitStack) -> dict[str, Any]:
        source, metrics = self._source, Metrics(self._plan)
        announce_devices(self._plan.layout)
        restored = self._checkpoints and self._checkpoints.restore(source)
        self._best.restore()
        began = time.monotonic()
        state, self._history = restored or (initial_state(source, given), RunHistory())
        source.adopt(Carry(state, metrics.sums(self._history.window)))
        loop = Loop(
            source,
            metrics,
            self._history,
            self._best,
            self._checkpoints,
            self._directories,
            self._recorder,
            self._evaluator,
            self._on_eval,
            self._stop,
        )
        if restored and not loop.has_work():
            logger.info(
                "This run is already finished, at step %s. A larger budget extends it.",
                f"{source.position.opt_steps:,}",
            )
            return self._report("finished")
        self._history.versions = versions()
        if restored:
            logger.info("Resuming from step %s", f"{source.position.opt_steps:,}")
        if self._checkpoints and (changes := self._checkpoints.machine_changes):
            self._history.exact = False
            logger.warning("The rest of this run may round differently: %s.", "; ".join(changes))
        if isinstance(self._evaluator, Evaluator):
            # An evaluation that is all this start has done may finish, or a short limit would never get past it.
            self._evaluator._should_stop = lambda: self._stop.signal or (loop.advanced and self._stop.out_of_time)

        self._start_recording(stack, self._history.fired_at + 1 if restored else 0)
        try:
            source.start(source.carry, own_snapshot(self._history))
            self._history.exact &= all(exchange(source.exact))
            self._history.compile_seconds = time.monotonic() - began
            self._report("running")
            status = loop.run()
        except BaseException as error:
            for directory in self._directories:
                with suppress(CheckpointError):  # the first error is the one to tell
                    directory.wait()
            with suppress(OSError):
                self._report("failed", error=f"{type(error).__name__}: {error}")
            raise
        if self._best.directory and self._best.scores:
            self._recorder.store_best(self._best.directory.folder)
        again = "" if status == "finished" or not self._folder else "; the same command continues it"
        where = f" in {self._plan.config.trainer.model_dir}" if self._folder else ""
        ending = "Finished" if status == "finished" else f"Stopped ({status})"
        logger.info("%s at step %s%s%s", ending, f"{source.position.opt_steps:,}", where, again)
        return self._report(status)

    def _start_recording(self, stack: ExitStack, first_step: int) -> None:
        if not is_main_process():
            return
        folder, config = self._folder, self._plan.config.to_dict()
        if folder:
            folder.write_config(config)
        name, run_id = (
            (folder.path.name, folder.run_id()) if folder else (self._plan.config.agent.name, uuid.uuid4().hex)
        )
        self._recorder.start(RunInfo(name, run_id, folder.path if folder else None, config, first_step))
        stack.enter_context(closing(self._recorder))

    def _report(self, status: str, **details: str) -> dict[str, Any]:
        history, position = self._history, self._source.position

        def by_seed(scores: list[float] | None) -> Any:
            return scores[0] if scores and len(scores) == 1 else scores

        summary = {
            "version": SUMMARY_VERSION,
            "status": status,
            **details,
            "opt_steps": position.opt_steps,
            "env_steps": self._plan.schedule.env_steps(position),
            "devices": len(self._plan.layout.devices),
            "exact": history.exact,
            "eval_reward": by_seed(history.scores),
            "best_eval_reward": by_seed(self._best.scores),
            "opt_steps_per_sec": history.steady_opts / history.steady_seconds if history.steady_opts else None,
            "compile_seconds": history.compile_seconds,
            "event_seconds": history.event_seconds,
            "model_dir": self._plan.config.trainer.model_dir,
            "versions": history.versions,
        }
        if self._folder and is_main_process():
            self._folder.write_summary(summary)
        return summary
