"""What happens between chunks: evaluating, recording and saving. None of it changes what is learned."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from border_jax.core.types import Position
from border_jax.distributed import is_distributed, is_main_process
from border_jax.envs.step_count import StepCount
from border_jax.errors import CheckpointError
from border_jax.judging.evaluator import Evaluator
from border_jax.judging.trend import with_point
from border_jax.judging.verdict import DIVERGED, UNKNOWN
from border_jax.learner.state import AgentState, PolicyState
from border_jax.record import Record
from border_jax.record.group import RecorderGroup
from border_jax.training.run_folder.best import Best, Scores
from border_jax.training.run_folder.checkpoints import Checkpoints, RunHistory
from border_jax.training.run_folder.folder import RunFolder
from border_jax.training.running.allowance import Allowance
from border_jax.training.running.cost import ComputeCost
from border_jax.training.running.evaluation import Evaluated, OnEval, ask_to_stop, evaluate, is_built_in
from border_jax.training.running.match import match
from border_jax.training.running.metrics import Metrics, raise_if_not_finite
from border_jax.training.running.pricing import excess_on_new_episodes, with_prices_set
from border_jax.training.running.step_budget import StepBudget
from border_jax.training.running.verdict import judge
from border_jax.training.running.verdict_in_env import Test
from border_jax.training.sources.base import Source
from border_jax.training.stepping.schedule import COUNTER_LIMIT
from border_jax.utils.terminal import format_score

logger = logging.getLogger(__name__)

_FAR_LONGER = 1.5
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
    budget: StepBudget

    def __post_init__(self) -> None:
        self._config, self._schedule = self.source.plan.config.trainer, self.source.schedule
        self._periods = {key: period for key in _INTERVALS if (period := self._config.period(key))}
        if self.evaluator is None:
            self._periods.pop("eval_interval", None)
        self._directories = [part.directory for part in (self.best, self.checkpoints) if part and part.directory]
        self._saved: tuple[Position, int, int | None] | None = None
        self._allowance = Allowance(self.source, self.evaluator, self.history, self.budget)
        self._env_steps = self.evaluator.steps if isinstance(self.evaluator, Evaluator) else StepCount()
        self._must_save = self._evaluates_first = False

    def resume(self, evaluation_changed: bool) -> None:
        """Decide what has to be scored again, now that the run has been restored.

        The user may have changed the env meanwhile. Scoring `best` again for that reason alone must not take steps
        from later evaluations, or a run that was killed would end otherwise than the unbroken one.
        """
        history = self.history
        was_finished, comes_free = history.verdict is not None, self._allowance.keeps_episodes
        history.best_is_stale |= evaluation_changed or was_finished or comes_free or not self.best.returns
        if evaluation_changed:
            history.evaluated_at = history.scores = history.evaluated_length = history.tested = None
            history.evaluation_steps = history.verdict_steps = 0
            history.curve = []
            self._must_save, self._evaluates_first = True, was_finished and self._config.eval_threshold is not None

    def has_work(self) -> bool:
        """Whether a restored run has anything left to do."""
        if self._must_save:
            return True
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
        if save or "save_interval" in due or self.source.wants_a_save:
            self.save(wait=self.source.wants_a_save)
            self.source.wants_a_save = False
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
        if (finished or self._evaluates_first) and "eval_interval" in self._periods and history.evaluated_at != step:
            due.add("eval_interval")
        self._evaluates_first = False

        evaluated = self._evaluate(finished) if "eval_interval" in due else None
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
        return "stopped" if stopped or source.wants_to_stop else None, due

    @contextmanager
    def saving_on(self, *kinds: type[BaseException]) -> Iterator[None]:
        """Save if users' code fails in one of those ways, which leaves the state good.

        Other processes would not join in the save.
        """
        try:
            yield
        except kinds:
            if not is_distributed():
                self.raise_if_faulty()  # An env that chokes on a NaN action is not the cause.
                self.save(wait=True)
            raise

    def _settle_cutoff(self) -> None:
        episodes, steps = self.metrics.ended_episodes(self.source.carry.sums)
        self._allowance.settle_cutoff(self.history.ended_episodes + episodes, self.history.steps_of_ended + steps)

    def _evaluate(self, final: bool) -> list[Record] | None:
        """Score the policy and offer it as the best, unless the run cannot afford that now."""
        step, history, best = self.source.position.opt_steps, self.history, self.best
        self._settle_cutoff()
        priced, excess = self._set_prices() if final and self.source.plan.spec.limits else (None, None)
        most_steps, rescores = self._steps_to_score(final)
        if not most_steps:
            history.evaluated_at = step
            if final:
                logger.info("No steps are left for a last evaluation; `border-jax eval` makes one")
                self._keep_unscored(None)
            return None
        agent = priced or self._agent_on_host()
        with self.saving_on(Exception, SystemExit):
            policy = self.source.plan.learner.policy(agent)
            evaluated = self._score(policy, step, most_steps)
            n_steps = evaluated.n_steps
            if rescores and (earlier := best.policy(policy)):
                again = evaluated if best.is_from(step) else self._score(earlier, best.step, most_steps)
                best.rescore(again.scores if self._is_whole(again.scores) else None)
                n_steps += 0 if self._allowance.keeps_episodes or again is evaluated else again.n_steps
            stronger = self._match(policy, most_steps - evaluated.n_steps)
            self.source.take_back_env()
        scores, history.best_is_stale = evaluated.scores._replace(excess=excess or evaluated.scores.excess), False
        history.evaluation_steps += n_steps
        history.evaluated_at, history.evaluated_length = step, evaluated.length
        if not self._is_whole(scores):
            if not final or best.scores is not None:
                logger.info("Step %s: no episode ended within the steps that its evaluation had", f"{step:,}")
                if final:
                    self._keep_unscored(scores)
                return None
            logger.warning("This score is of an episode's first %s steps, since no more were left.", scores.cutoff)
        logger.info("Step %s: eval_reward %s", f"{step:,}", ", ".join(map(format_score, scores.means)))
        history.scores, history.scored_at, history.is_over = scores.means, step, any(scores.excess or ())
        history.curve = with_point(history.curve, step, scores.returns or [[mean] for mean in scores.means])
        best.offer(agent, scores, step, stronger)
        if priced and not best.is_from(step) and self._check_costs_of_best(policy):
            best.offer(agent, scores, step, stronger)
        return evaluated.records

    def _check_costs_of_best(self, like: PolicyState) -> bool:
        """It was picked from many on a few episodes, which may have missed what it costs. Say whether that was done."""
        if not (policy := self.best.policy(like)):
            return False
        with self._playing_for_the_verdict(steps := self._allowance.for_checking_costs()):
            length = self._allowance.expected_length
            found = excess_on_new_episodes(self.source.plan, self.evaluator, policy, steps, length)
            self.source.take_back_env()
        self.best.excess = found or self.best.excess
        return bool(found)

    def _set_prices(self) -> tuple[AgentState, list[float] | None]:
        agent = self._agent_on_host()
        with self._playing_for_the_verdict(steps := self._allowance.for_pricing()):
            return with_prices_set(self.source.plan, self.evaluator, agent, steps, self._allowance.expected_length)

    @contextmanager
    def _playing_for_the_verdict(self, most_steps: float) -> Iterator[None]:
        """Count the env steps that are taken inside as the verdict's, and save the run if the env fails."""
        before = self._env_steps.taken
        with self.saving_on(Exception, SystemExit), self.budget.spending(self._env_steps, most_steps):
            yield
        self.history.verdict_steps += self._env_steps.taken - before

    def _match(self, policy: PolicyState, most_steps: float) -> list[int] | None:
        plan, before, most_steps = self.source.plan, self._env_steps.taken, min(most_steps, self.budget.spare)
        if not (plan.spec.team and plan.spec.team.is_game and is_built_in(self.evaluator)):
            return None
        if not ((best := self.best.policy(policy)) and self._allowance.covers_an_episode(most_steps / 2)):
            return None
        with self.budget.spending(self._env_steps, 2 * self._allowance.most_needed(most_steps / 2)):
            stronger = match(plan, self.evaluator, policy, best, most_steps)
        self.history.evaluation_steps += self._env_steps.taken - before
        return stronger

    def _is_whole(self, scores: Scores) -> bool:
        return scores.cutoff in (None, self.history.episode_cutoff)

    def _steps_to_score(self, final: bool) -> tuple[float, bool]:
        """Return the steps that scoring one policy may take, and whether the best one is scored again too."""
        history, best, allowance = self.history, self.best, self._allowance
        is_outdated = history.scores is None or best.cutoff not in (None, history.episode_cutoff)
        if best.scores is None or not (history.best_is_stale or is_outdated):
            return allowance.for_evaluation(final, n_policies=1), False
        n_policies = 1 if best.is_from(self.source.position.opt_steps) else 2
        steps = allowance.for_evaluation(final, n_policies)
        if not final or allowance.covers_an_episode(steps):
            return steps, True
        if is_outdated:
            best.rescore(None)
        return allowance.for_evaluation(final, n_policies=1), False

    def _keep_unscored(self, partial: Scores | None) -> None:
        """Make the last policy the best without a score, if it is likely to be better than the one that has a score.

        That is so if it had earned more when its episode was cut off, or if it has trained far longer.
        """
        step, best = self.source.position.opt_steps, self.best
        if best.is_empty or best.is_from(step) or best.excess:  # Nothing is known of its costs.
            return
        is_ahead = partial and best.scores and fmean(partial.means) > max(0, fmean(best.scores))
        if is_ahead or best.scores is None or step >= _FAR_LONGER * (self.history.scored_at or best.step):
            logger.warning("The last policy could not be scored. It is kept as `best`, since it has learned more.")
            best.replace_unscored(self._agent_on_host(), step)
            self.history.scores = None

    def _score(self, policy: PolicyState, step: int, most_steps: float) -> Evaluated:
        with self.budget.spending(self._env_steps, self._allowance.most_needed(most_steps)):
            return evaluate(self.source.plan, self.evaluator, policy, step, most_steps)

    def _judge(self) -> None:
        source, agent, history, test = self.source, self._agent_on_host(), self.history, None
        means = self.metrics.means(source.carry.sums, 0)
        if not is_main_process():
            return
        if isinstance(self.evaluator, Evaluator) and "eval_interval" in self._periods:
            test = Test(self.evaluator, self._allowance.for_verdict(), self._allowance.expected_length)
        best, before = self.best.policy(last := source.plan.learner.policy(agent)) or last, self._env_steps.taken
        with self.budget.spending(self._env_steps, test.most_steps if test else 0, n_processes=1):
            verdict = judge(source, test, best, agent, means)
        best_step = self.best.step if self.best.scores else None
        if verdict.word not in (DIVERGED, UNKNOWN) and best_step is not None:
            history.tested = [best_step, list(verdict)]
        still_holds = verdict.word == UNKNOWN and history.tested and history.tested[0] == best_step
        history.verdict = history.tested[1] if still_holds and history.tested else list(verdict)
        history.verdict_steps += self._env_steps.taken - before

    def _record(self, due: set[str], evaluated: list[Record] | None) -> None:
        source = self.source
        step, env_steps = source.position.opt_steps, self._schedule.env_steps(source.position)
        records = [dict(record) for record in evaluated or [{}] * len(source.layout.seeds)]
        if "record_agent_info_interval" in due:
            episodes, steps = self.metrics.ended_episodes(source.carry.sums)
            self.history.ended_episodes += episodes
            self.history.steps_of_ended += steps
            means = self.metrics.take(source, env_steps)
            records = [record | mean for record, mean in zip(records, means, strict=True)]
        if "record_compute_cost_interval" in due:
            cost = self._cost.take()
            records = [record | cost for record in records]
        if any(records):
            self.recorder.store(step, [record | {"env_steps": env_steps} for record in records])

    def _reached_threshold(self) -> bool:
        threshold, scores = self._config.eval_threshold, self.history.scores
        return threshold is not None and scores is not None and min(scores) >= threshold and not self.history.is_over

    def _agent_on_host(self) -> AgentState:
        agent = self.source.layout.first_replica(self.source.carry.state.agent)
        raise_if_not_finite(agent, self.source.position.opt_steps)
        found = self.source.plan.learner.summary(agent)
        self.history.found = {name: np.round(np.float64(value), 5).tolist() for name, value in found.items()}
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
                self._settle_cutoff()
                self.budget.note()
                if self.checkpoints and self.best.directory:
                    self.best.directory.wait()  # A checkpoint must not count an evaluation whose best policy is lost.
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
