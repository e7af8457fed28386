"""The one loop: fire the events that are due, then advance towards the next."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from border_jax.agents.learner import AgentState
from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.distributed import is_distributed
from border_jax.errors import EnvError
from border_jax.parallel.hosts import exchange
from border_jax.record import Record
from border_jax.record.group import RecorderGroup
from border_jax.training.run_folder.best import Best
from border_jax.training.run_folder.checkpoints import Checkpoints, RunHistory
from border_jax.training.running.cost import ComputeCost
from border_jax.training.running.evaluation import OnEval, ask_to_stop, evaluate
from border_jax.training.running.metrics import Metrics, raise_if_not_finite
from border_jax.training.running.progress import Progress
from border_jax.training.running.stopping import StopRequests
from border_jax.training.sources.base import Source
from border_jax.training.stepping.schedule import COUNTER_LIMIT, Position

logger = logging.getLogger(__name__)
_INTERVALS = (
    "eval_interval",
    "record_agent_info_interval",
    "record_compute_cost_interval",
    "flush_record_interval",
    "save_interval",
)
# Short enough for Ctrl-C and the progress bar to answer, long enough for the loop to cost nothing.
_CHUNK_SECONDS = 0.3
_CHUNK_GROWTH = 4


@dataclass
class Loop:
    source: Source
    metrics: Metrics
    history: RunHistory
    best: Best
    checkpoints: Checkpoints | None
    directories: list[CheckpointDirectory]  # of those two
    recorder: RecorderGroup
    evaluator: Any
    on_eval: OnEval | None
    stop: StopRequests

    def __post_init__(self) -> None:
        self._config, self._schedule = self.source.plan.config.trainer, self.source.schedule
        self._periods = {key: period for key in _INTERVALS if (period := self._config.period(key))}
        if self.evaluator is None:
            self._periods.pop("eval_interval", None)
        self._chunk_size = 1
        self._status: str | None = None
        self._saved: tuple[Position, int, int | None] | None = None
        self._saved_at = time.monotonic()
        self._steady_since: float | None = None
        self._save_overdue = self.advanced = False

    def has_work(self) -> bool:
        """Whether a restored run has anything left to do."""
        if self._reached_threshold():
            return False
        opt_steps = self.source.position.opt_steps
        unevaluated = "eval_interval" in self._periods and self.history.evaluated_at != opt_steps
        return not self._schedule.finished(self.source.position) or unevaluated or self.history.fired_at < opt_steps

    def run(self) -> str:
        """Train until the budget is spent or something asks to stop, save, and return the status."""
        self._cost = ComputeCost(self.source)
        self.history.event_seconds = 0.0
        self.stop.start_work()
        try:
            with Progress(*self._progress()) as progress:
                with self._timed():
                    self._fire_events()
                while self._status is None:
                    self._advance()
                    with self._timed():
                        self._fire_events()
                    scores = self.history.scores
                    progress.update(self._progress()[0], sum(scores) / len(scores) if scores else None)
        except EnvError:
            # An env that chokes on a NaN action is not the cause. Other processes would not join in the check.
            if not is_distributed():
                self.metrics.raise_if_faulty(self.source.carry.sums)
            if self.source.consistent_after_env_error:
                self._save()
            raise
        with self._timed():
            self._save()
            for directory in self.directories:
                directory.wait()
        return self._status

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.history.event_seconds += time.monotonic() - began

    def _progress(self) -> tuple[int, int, str]:
        position, end = self.source.position, self._schedule.end
        if end.opt_steps == COUNTER_LIMIT:
            return self._schedule.env_steps(position), self._schedule.env_steps(end), "env steps"
        return position.opt_steps, end.opt_steps, "steps"

    def _advance(self) -> None:
        before, began = self.source.position, time.monotonic()
        event = min(
            [(before.opt_steps // period + 1) * period for period in self._periods.values()],
            default=COUNTER_LIMIT,
        )
        target = self._schedule.toward(before, event, self._chunk_size)
        if before.opt_steps == 0 < target.opt_steps and self._chunk_size > 1:
            # The pace of warm-up says nothing about that of learning.
            target, self._chunk_size = self._schedule.toward(before, 1, self._chunk_size), 1
        self.source.advance(target)
        self.metrics.raise_if_faulty(self.source.carry.sums)  # which also waits for the device
        self.advanced = True

        now, position = time.monotonic(), self.source.position
        self._cost.seconds_in_chunks += now - began
        if self._steady_since is not None:
            self.history.steady_opts += position.opt_steps - before.opt_steps
            self.history.steady_seconds += now - self._steady_since
        self._steady_since = now if position.opt_steps else None

        minutes = self._config.save_minutes
        own = (
            now - began,
            self.stop.signal or 0,
            self.stop.out_of_time,
            bool(minutes and now - self._saved_at > 60 * minutes),
        )
        seconds, signal, out_of_time, overdue = map(max, zip(*exchange(own), strict=True))
        done = max(position.vector_steps - before.vector_steps, position.opt_steps - before.opt_steps)
        self._chunk_size = max(
            1, min(_CHUNK_GROWTH * self._chunk_size, int(done * _CHUNK_SECONDS / max(seconds, 1e-6)))
        )
        self._save_overdue = overdue
        if signal or out_of_time:
            self._stop_early(signal)

    def _stop_early(self, signal: int) -> None:
        self.stop.signal = signal or self.stop.signal
        self._status = "interrupted" if signal else "time_limit"

    def _fire_events(self) -> None:
        source, history = self.source, self.history
        step, finished = source.position.opt_steps, self._schedule.finished(source.position)
        # A budget in env steps may end some way after its last optimization step, whose events wait for that.
        new = step > history.fired_at and (finished or step != self._schedule.end.opt_steps)
        due = {key for key, period in self._periods.items() if new and (finished or step % period == 0)}
        if finished and "eval_interval" in self._periods and history.evaluated_at != step:
            due.add("eval_interval")

        evaluated = None
        if "eval_interval" in due and (evaluated := self._evaluate()) is None:
            self._stop_early(max(exchange(self.stop.signal or 0)))
            return  # the next start fires this step's events
        self._record(due, evaluated)
        if new:
            history.fired_at = step
        if evaluated and ask_to_stop(self.on_eval, step, evaluated):
            self._status = self._status or "stopped"
        if finished or (evaluated and self._reached_threshold()):
            self._status = "finished"
        if "flush_record_interval" in due:
            self.recorder.flush()
        if "save_interval" in due or self._save_overdue:
            self._save()
        for directory in self.directories:
            directory.check()

    def _evaluate(self) -> list[Record] | None:
        step, agent = self.source.position.opt_steps, self._agent_on_host()
        records = evaluate(self.source.plan, self.evaluator, agent, step)
        if records:
            scores: Any = [record["eval_reward"] for record in records]
            self.history.evaluated_at, self.history.scores = step, scores
            self.best.offer(agent, scores, step)
        return records

    def _record(self, due: set[str], evaluated: list[Record] | None) -> None:
        source = self.source
        step, env_steps = source.position.opt_steps, self._schedule.env_steps(source.position)
        records = [dict(record) for record in evaluated or [{}] * len(source.layout.seeds)]
        if "record_agent_info_interval" in due:
            source.carry, means = self.metrics.take(source.carry, env_steps)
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

    def _save(self) -> None:
        source, history = self.source, self.history
        moment = (source.position, history.fired_at, history.evaluated_at)
        self._saved_at, self._save_overdue = time.monotonic(), False
        if moment == self._saved:
            return
        self.recorder.flush()
        agent = self._agent_on_host()
        if self.checkpoints:
            if self.best.directory:
                self.best.directory.wait()  # a checkpoint must not count an evaluation whose best policy is lost
            history.window, snapshots = self.metrics.window(source.carry.sums), exchange(source.snapshot())
            history.envs = snapshots if any(snapshots) else None
            self.checkpoints.save(source, agent, history)
        self._saved = moment
