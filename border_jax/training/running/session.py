"""One start of a run: claim its folder, begin or resume, run the loop, and leave everything in order."""

import logging
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from border_jax.checkpoint.items import orbax, root_logger_preserved
from border_jax.distributed import is_main_process
from border_jax.envs import global_generators
from border_jax.envs.single_instance import close_the_instance
from border_jax.envs.step_count import StepCount
from border_jax.envs.trial import Trial
from border_jax.envs.watch import Abandoned, watched
from border_jax.errors import ConfigError, FolderTaken, NonFiniteError
from border_jax.judging.evaluator import Evaluator
from border_jax.judging.trend import still_improving
from border_jax.judging.verdict import DIVERGED, UNKNOWN, Verdict
from border_jax.parallel.hosts import exchange, first_problem
from border_jax.record import Recorder, RunInfo
from border_jax.record.group import RecorderGroup
from border_jax.training.planning.env_check import env_check
from border_jax.training.planning.machine import announce_devices, reasons_to_differ, versions
from border_jax.training.planning.shares import check_share
from border_jax.training.run_folder.best import Best
from border_jax.training.run_folder.checkpoints import Checkpoints, Restored, RunHistory
from border_jax.training.run_folder.folder import SUMMARY_VERSION, RunFolder
from border_jax.training.run_folder.identity import changes, evaluation_has_changed, run_identity
from border_jax.training.running.evaluation import OnEval, choose_evaluator
from border_jax.training.running.events import Events
from border_jax.training.running.experience import with_its_cause
from border_jax.training.running.initial import Given, given_arrays, initial_state
from border_jax.training.running.loop import Loop
from border_jax.training.running.metrics import Metrics
from border_jax.training.running.step_budget import StepBudget
from border_jax.training.running.stopping import StopRequests
from border_jax.training.sources.base import Source
from border_jax.training.stepping.state import Carry, TrainState
from border_jax.utils.processes import raise_for_signal
from border_jax.utils.secrets import hidden_keys, scrubbed, without_secrets

logger = logging.getLogger(__name__)


class Session:
    def __init__(
        self,
        source: Source,
        folder: RunFolder | None,
        recorders: Sequence[Recorder],
        evaluator: Any = None,
        on_eval: OnEval | None = None,
        deadline: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self._source, self.plan, self._folder, self._on_eval = source, source.plan, folder, on_eval
        self._stop, self._progress = StopRequests(deadline), progress
        self._recorder = RecorderGroup(recorders if is_main_process() else [], source.layout.seeds, self.is_stopping)
        if not (on_eval is None or callable(on_eval)):
            raise ConfigError(f"should be a function of (opt_steps, record), got {on_eval!r}", "on_eval")
        self._evaluator = choose_evaluator(self.plan, evaluator)
        self._identity, self._trial = run_identity(self.plan), Trial()
        self._checked = StepCount(self.plan.environments.steps_taken, self._steps_for_the_check())
        self._importing: Future[Any] | None = None
        self._changes = partial(changes, identity=self._identity, plan=self.plan)

    def _steps_for_the_check(self) -> float:
        """An earlier start that was killed before its first save may have used up some of the total."""
        share, total = check_share(self.plan.config), self.plan.config.trainer.max_total_env_steps
        return min(share, total - self._folder.steps_noted()) if self._folder and total is not None else share

    def is_stopping(self) -> bool:
        return bool(self._stop.signal) or self._stop.out_of_time

    def steps_done(self) -> int | None:
        """Return the progress, for another thread that asks. None until training has begun."""
        return self.plan.schedule.progress(self._source.position)[0] if hasattr(self, "_events") else None

    def run(self) -> tuple[TrainState, dict[str, Any]]:
        """The last state and the summary. After a stop signal it saves, and then raises as the signal would have."""
        resuming = self._folder and self._folder.inspect(self._changes)
        given = Given({}) if resuming else given_arrays(self.plan)
        with ExitStack() as stack:
            stack.enter_context(self._stop.listening())
            stack.enter_context(root_logger_preserved())
            stack.callback(self._close_lent_env)
            if not resuming:
                with suppress(Abandoned):  # The loop hears the signal too.
                    self._trial = env_check(self.plan, self._evaluator, self._checked)
            if self._folder:
                self._claim(self._folder, stack)
                # Compiling releases the interpreter, so most of this import is hidden behind it.
                self._importing = stack.enter_context(ThreadPoolExecutor(1)).submit(orbax)
            stack.enter_context(closing(self._source))
            if isinstance(self._evaluator, Evaluator):
                stack.enter_context(closing(self._evaluator))
            summary = self._train(given, stack)
        raise_for_signal(self._stop.signal)
        return self._source.carry.state, summary

    def _close_lent_env(self) -> None:
        """Close the single instance here, where a `close` that hangs is watched."""
        with suppress(Abandoned), watched(self.plan.env.name if self.plan.env else "", optional=False):
            close_the_instance()

    def _claim(self, folder: RunFolder, stack: ExitStack) -> None:
        problem = None
        if is_main_process():
            try:
                stack.enter_context(folder.claimed(self._changes, self.is_stopping))
            except ConfigError as error:
                problem = str(error)
        if problem := first_problem(problem):
            raise ConfigError(problem)

    def _train(self, given: Given, stack: ExitStack) -> dict[str, Any]:
        source, plan, folder, metrics = self._source, self.plan, self._folder, Metrics(self.plan)
        announce_devices(plan)
        checkpoints = Checkpoints(plan, folder, self._identity) if folder else None
        best = Best(plan, folder, self._identity)
        restored = checkpoints and checkpoints.restore(source)
        best.restore()
        began = time.monotonic()
        history = RunHistory(env_repeats=self._trial.repeats, env_comes_back=self._trial.comes_back)
        start = restored or Restored(initial_state(source, given), history, {}, None, {})
        source.adopt(Carry(start.state, metrics.sums(start.window)))
        budget = StepBudget(source, start.history, folder, self._checked.taken)
        events = self._events = Events(
            source,
            metrics,
            start.history,
            best,
            folder,
            checkpoints,
            self._recorder,
            self._evaluator,
            self._on_eval,
            budget,
        )
        events.resume(evaluation_changed=bool(restored) and evaluation_has_changed(plan, start.info))

        step = f"{source.position.opt_steps:,}"
        if restored and not events.has_work():
            logger.info("This run is already finished, at step %s. A larger budget extends it.", step)
            logger.info("%s", self._verdict("finished"))
            return self._report("finished")
        if restored:
            logger.info("Resuming from step %s", step)
            # This comes before a larger budget is written, or a kill would leave it "finished".
            self._report("running")
        if reasons := restored and reasons_to_differ(start.info["machine"], self._identity["machine"]):
            logger.warning("The rest of this run may round differently: %s.", "; ".join(reasons))

        self._start_recording(stack, start.history.fired_at + 1 if restored else 0)
        try:
            self._stop.rescue = partial(self._rescue, save=False)
            if idle := bool(restored) and source.schedule.finished(source.position):
                source.stay_idle(start.snapshot)
            else:
                self._start_source(start, budget)
            evaluator = self._evaluator if plan.config.trainer.period("eval_interval") else None
            if isinstance(evaluator, Evaluator) and evaluator.env.on_host:
                with global_generators.preserved():  # They are made now, in case there cannot be so many envs.
                    evaluator.open(plan.learner.spec, len(plan.layout.seeds))
            if self._importing:
                self._importing.result()  # Otherwise a broken install would show only at the first save.
            unsure = restored and (reasons or not (idle or (start.history.env_repeats and source.repeats)))
            events.begin(all(exchange(source.exact and not unsure)), time.monotonic() - began, versions())
            self._stop.rescue = partial(self._rescue, save=True)
            status = self._loop()
        except Abandoned:  # The envs were being brought back, so there is nothing new to save.
            status = "interrupted"
        except BaseException as error:
            events.wait_quietly()
            with suppress(OSError, FolderTaken):
                self._report("failed", error)
            raise
        finally:
            self._stop.rescue = folder.sync if folder else lambda: None  # An env may still hang in its `close`.
        return self._conclude(status)

    def _start_source(self, start: Restored, budget: StepBudget) -> None:
        """Old actions are never sent to an env that is known not to repeat, since it may be a real device."""
        source, history = self._source, start.history
        cost = source.cost_of_replay(start.snapshot)
        replays = history.env_comes_back and cost <= budget.spare
        with budget.spending(source.replayed, cost if replays else 0):
            source.start(source.carry, start.snapshot, replays)
        if replays and cost and not source.exact:
            history.env_comes_back = False

    def _loop(self) -> str:
        loop = Loop(self._source, self._events, self._stop, self._progress)
        if isinstance(self._evaluator, Evaluator):
            # An evaluation that is all this start has done may finish, or a short limit would never get past it.
            self._evaluator.should_stop = lambda: self._stop.signal or (loop.advanced and self._stop.out_of_time)
        self._report("running")
        try:
            return loop.run()
        except NonFiniteError as error:
            raise with_its_cause(error, self._source) from None

    def _rescue(self, save: bool) -> None:
        """The watchdog calls this, while the training thread is stuck inside an env."""
        if save:
            self._source.settle()
            self._events.save(wait=True)
        self._conclude("interrupted")
        self._recorder.close()
        if self._folder:
            self._folder.sync()

    def _conclude(self, status: str) -> dict[str, Any]:
        best = self._events.best
        if best.directory and best.scores:
            self._recorder.store_best(best.directory.folder)
        again = "" if status == "finished" or not self._folder else "; the same command continues it"
        where = f" in {self.plan.config.trainer.model_dir}" if self._folder else ""
        ending = "Finished" if status == "finished" else f"Stopped ({status})"
        logger.info("%s at step %s%s%s", ending, f"{self._source.position.opt_steps:,}", where, again)
        if self.plan.config.agent.gamma == "auto" and (found := self._events.history.found):
            logger.info("The run chose gamma %s", found["gamma"])
        logger.info("%s", self._verdict(status))
        return self._report(status)

    def _verdict(self, status: str, error: BaseException | None = None) -> Verdict:
        if isinstance(error, NonFiniteError) and not str(error).startswith(("observation ", "reward ", "eval_reward ")):
            return Verdict(DIVERGED, str(error))
        if status != "finished":
            return Verdict()
        return Verdict(*self._events.history.verdict or (UNKNOWN, "none was made when it finished"))

    def _start_recording(self, stack: ExitStack, first_step: int) -> None:
        if not is_main_process():
            return
        folder, config = self._folder, self.plan.config.as_stored()
        if hidden := ", ".join(hidden_keys(config)):
            logger.info("These look like secrets, so they are not stored, and may change between starts: %s", hidden)
        if folder:
            folder.write_config(config)
        if folder and self.plan.learned_rows is not None:
            folder.write_learned_rows(self.plan.learned_rows)
        name, run_id = (
            (folder.path.name, folder.run_id()) if folder else (self.plan.config.agent.name, uuid.uuid4().hex)
        )
        self._recorder.start(RunInfo(name, run_id, folder.path if folder else None, config, first_step))
        stack.enter_context(closing(self._recorder))

    def _report(self, status: str, error: BaseException | None = None) -> dict[str, Any]:
        verdict = self._verdict(status, error)
        history, position, devices = self._events.history, self._source.position, self.plan.layout.devices

        def by_seed(scores: list[float] | None) -> Any:
            return scores[0] if scores and len(scores) == 1 else scores

        summary = {
            "version": SUMMARY_VERSION,
            "status": status,
            **({"error": scrubbed(f"{type(error).__name__}: {error}")} if error else {}),
            "verdict": verdict.word,
            "verdict_reason": scrubbed(verdict.reason),
            "verdict_causes": list(verdict.causes),
            "still_improving": still_improving(history.curve) if status == "finished" else None,
            "opt_steps": position.opt_steps,
            "env_steps": self.plan.schedule.env_steps(position),
            "total_env_steps": self._events.budget.total,
            **{"gamma": self.plan.config.agent.gamma} | (history.found or {}),
            "devices": len(devices),
            "device_kind": devices[0].device_kind,
            "exact": history.exact,
            "eval_reward": by_seed(history.scores),
            "best_eval_reward": by_seed(self._events.best.scores),
            "episodes_cut_at": self._events.best.cutoff,
            "opt_steps_per_sec": history.steady_opts / history.steady_seconds if history.steady_opts else None,
            "compile_seconds": history.compile_seconds,
            "event_seconds": history.event_seconds,
            "model_dir": without_secrets(self.plan.config.trainer.model_dir),
            "versions": history.versions,
        }
        self._recorder.status = status
        if self._folder and is_main_process():
            self._folder.write_summary(summary)
        return summary
