"""What happens between chunks: evaluating, recording and saving. None of it changes what is learned."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from border_jax.agents.learner import AgentState
from border_jax.core.types import Position
from border_jax.distributed import is_distributed, is_main_process
from border_jax.errors import CheckpointError
from border_jax.record import Record
from border_jax.record.group import RecorderGroup
from border_jax.training.run_folder.best import Best
from border_jax.training.run_folder.checkpoints import Checkpoints, RunHistory
from border_jax.training.run_folder.folder import RunFolder
from border_jax.training.running.cost import ComputeCost
from border_jax.training.running.evaluation import OnEval, ask_to_stop, evaluate
from border_jax.training.running.metrics import Metrics, raise_if_not_finite
from border_jax.training.running.verdict import judge
from border_jax.training.sources.base import Source
from border_jax.training.stepping.schedule import COUNTER_LIMIT
from border_jax.utils.terminal import format_score

logger = logging.getLogger(__name__)

_INTERVALS = (
    "eval_interval",
    "record_agent_info_interval",
    "record_compute_cost_interval",
    "flush_record_interval",
    "save_interval",
)


@dataclass
class Events:
    source: Source
    metrics: Metrics
    history: RunHistory
    best: Best
    folder: RunFolder | None
    checkpoints: Checkpoints | None
    recorder: RecorderGroup
    evaluator: Any
    on_eval: OnEval | None

    def __post_init__(self) -> None:
        self._config, self._schedule = self.source.plan.config.trainer, self.source.schedule
        self._periods = {key: period for key in _INTERVALS if (period := self._config.period(key))}
        if self.evaluator is None:
            self._periods.pop("eval_interval", None)
        self._directories = [part.directory for part in (self.best, self.checkpoints) if part and part.directory]
        self._saved: tuple[Position, int, int | None] | None = None

    def has_work(self) -> bool:
        """Whether a restored run has anything left to do."""
        if self._reached_threshold():
            return False
        opt_steps = self.source.position.opt_steps
        unevaluated = "eval_interval" in self._periods and self.history.evaluated_at != opt_steps
        return not self._schedule.finished(self.source.position) or unevaluated or self.history.fired_at < opt_steps

    def begin(self, exact: bool, compile_seconds: float, versions: dict[str, str | None]) -> None:
        """This start is about to train."""
        history = self.history
        history.exact, history.versions = history.exact and exact, versions
        history.compile_seconds, history.event_seconds, history.verdict = compile_seconds, 0.0, None
        self._cost, self._saved_at = ComputeCost(self.source), time.monotonic()

    def next_step(self) -> int:
        step = self.source.position.opt_steps
        return min([(step // period + 1) * period for period in self._periods.values()], default=COUNTER_LIMIT)

    def evaluation_waits(self) -> bool:
        """For the end of an episode, since it has to borrow the env."""
        period = self._periods.get("eval_interval") if self.source.shares_env else None
        return (
            period is not None and self.source.position.opt_steps // period > (self.history.evaluated_at or 0) // period
        )

    def note_chunk(self, seconds: float, steady_opts: int, steady_seconds: float) -> None:
        self._cost.seconds_in_chunks += seconds
        self.history.steady_opts += steady_opts
        self.history.steady_seconds += steady_seconds

    def save_is_overdue(self) -> bool:
        minutes = self._config.save_minutes
        return bool(minutes and time.monotonic() - self._saved_at > 60 * minutes)

    def raise_if_faulty(self) -> None:
        self.metrics.raise_if_faulty(self.source.carry.sums)

    def fire(self, save: bool) -> str | None:
        """Returns the status if the run should end. After `Abandoned`, the next start fires this step's events."""
        with self._timed():
            if self.folder:
                self.folder.check()
            status, due = self._fire()
            if "flush_record_interval" in due:
                self.recorder.flush()
            for directory in self._directories:
                directory.check()
        if save or "save_interval" in due:
            self.save()
        return status

    def _fire(self) -> tuple[str | None, set[str]]:
        source, history = self.source, self.history
        step, finished = source.position.opt_steps, self._schedule.finished(source.position)
        # A budget in env steps may end some way after its last optimization step, whose events wait for that.
        new = step > history.fired_at and (finished or step != self._schedule.end.opt_steps)
        due = {key for key, period in self._periods.items() if new and (finished or step % period == 0)}
        if source.shares_env:
            due.discard("eval_interval")
            if self.evaluation_waits() and source.between_episodes():
                due.add("eval_interval")
        if finished and "eval_interval" in self._periods and history.evaluated_at != step:
            due.add("eval_interval")

        evaluated = self._evaluate() if "eval_interval" in due else None
        finished = finished or bool(evaluated and self._reached_threshold())
        if finished:
            self._judge()
        self._record(due, evaluated)
        if new:
            history.fired_at = step
        with self.saving_on(Exception, SystemExit):
            stopped = evaluated and ask_to_stop(self.on_eval, step, evaluated)
        if finished:
            return "finished", due
        return "stopped" if stopped else None, due

    @contextmanager
    def saving_on(self, *kinds: type[BaseException]) -> Iterator[None]:
        """For failures of users' code, which leave the state good. Other processes would not join in the save."""
        try:
            yield
        except kinds:
            if not is_distributed():
                self.raise_if_faulty()  # an env that chokes on a NaN action is not the cause
                self.save(wait=True)
            raise

    def _evaluate(self) -> list[Record]:
        step, agent = self.source.position.opt_steps, self._agent_on_host()
        with self.saving_on(Exception, SystemExit):
            plan, policy = self.source.plan, self.source.plan.learner.policy(agent)
            records = evaluate(plan, self.evaluator, policy, step)
            if self.best.unscored_step is not None and (earlier := self.best.policy(policy)):
                again = evaluate(plan, self.evaluator, earlier, self.best.unscored_step)
                self.best.rescore([record["eval_reward"] for record in again])
            self.source.take_back_env()
        scores: Any = [record["eval_reward"] for record in records]
        logger.info("Step %s: eval_reward %s", f"{step:,}", ", ".join(map(format_score, scores)))
        self.history.evaluated_at, self.history.scores = step, scores
        self.best.offer(agent, scores, step)
        return records

    def _judge(self) -> None:
        source, agent = self.source, self._agent_on_host()
        means = self.metrics.means(source.carry.sums, 0)
        if is_main_process():
            best = self.best.policy(last := source.plan.learner.policy(agent)) or last
            self.history.verdict = list(judge(source, self.evaluator, best, agent, means, self.history.steady_seconds))

    def _record(self, due: set[str], evaluated: list[Record] | None) -> None:
        source = self.source
        step, env_steps = source.position.opt_steps, self._schedule.env_steps(source.position)
        records = [dict(record) for record in evaluated or [{}] * len(source.layout.seeds)]
        if "record_agent_info_interval" in due:
            means = self.metrics.take(source, env_steps)
            records = [record | mean for record, mean in zip(records, means, strict=True)]
        if "record_compute_cost_interval" in due:
            cost = self._cost.take()
            records = [record | cost for record in records]
        if any(records):
            self.recorder.store(step, [record | {"env_steps": env_steps} for record in records])

    def _reached_threshold(self) -> bool:
        threshold, scores = self._config.eval_threshold, self.history.scores
        return threshold is not None and scores is not None and min(scores) >= threshold

    def _agent_on_host(self) -> AgentState:
        agent = self.source.layout.first_replica(self.source.carry.state.agent)
        raise_if_not_finite(agent, self.source.position.opt_steps)
        return agent

    def save(self, wait: bool = False) -> None:
        source, history = self.source, self.history
        moment = (source.position, history.fired_at, history.evaluated_at)
        self._saved_at = time.monotonic()
        with self._timed():
            if moment != self._saved:
                self.raise_if_faulty()
                self.recorder.flush()
                agent = self._agent_on_host()
                if self.checkpoints and self.best.directory:
                    self.best.directory.wait()  # a checkpoint must not count an evaluation whose best policy is lost
                    self.checkpoints.save(source, agent, history, self.metrics.window(source.carry.sums))
                self._saved = moment
            if wait and self.checkpoints:
                self.checkpoints.wait()

    def wait_quietly(self) -> None:
        """After a failure, whose error is the one to tell."""
        for directory in self._directories:
            with suppress(CheckpointError):
                directory.wait()

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.history.event_seconds += time.monotonic() - began
