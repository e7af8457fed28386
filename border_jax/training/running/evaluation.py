"""Evaluating during a run, for all its seeds and processes. It only reads the state."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from border_jax.config.trainer import ENDLESS_AFTER, LONGEST_EPISODE
from border_jax.core.keys import Stream
from border_jax.core.types import ENDED, LENGTH, RETURN
from border_jax.distributed import is_main_process
from border_jax.envs import global_generators
from border_jax.envs.watch import Abandoned
from border_jax.errors import ConfigError, NonFiniteError
from border_jax.judging.costs import excess, totals_in, upper_bounds
from border_jax.judging.evaluator import Evaluator
from border_jax.learner.state import PolicyState
from border_jax.parallel.hosts import exchange
from border_jax.policies.policy import Policy
from border_jax.record import Record
from border_jax.training.planning.plan import Plan
from border_jax.training.planning.shares import evaluation_share
from border_jax.training.run_folder.best import Scores

OnEval = Callable[[int, Record], object]


class RunsOwnEvaluator(Evaluator):
    """The one that a config describes. Unlike one that the user made, it yields to the run's share of steps."""


class Evaluated(NamedTuple):
    """What one evaluation found. All processes have the same, but for the records' other series."""

    records: list[Record]  # One for each seed.
    scores: Scores
    length: float | None  # The mean length of its episodes, where that is known.
    n_steps: int  # Over all processes.


def choose_evaluator(plan: Plan, given: Any = None) -> Any:
    """The user's, or else the one that the config describes. None if the run does not evaluate."""
    config, evaluator = plan.config.trainer, given
    if given is None and plan.eval_env and config.eval_episodes:
        evaluator = RunsOwnEvaluator(plan.eval_env, _most_episodes(plan))
    elif given is not None and not callable(getattr(given, "evaluate", None)):
        raise ConfigError(f"should have a method evaluate(policy, seed), got {given!r}", "evaluator")
    elif given is not None and config.max_total_env_steps is not None and not is_built_in(given):
        raise ConfigError("cannot count the steps of an evaluator of your own", "trainer.max_total_env_steps")
    elif given is not None and plan.spec.limits and not is_built_in(given):
        raise ConfigError("cannot be checked by an evaluator of your own, which reports no costs", "constraints")
    if config.eval_threshold is not None and not (evaluator and config.period("eval_interval")):
        raise ConfigError("needs evaluations: an env, eval_interval and eval_episodes", "trainer.eval_threshold")
    return evaluator


def is_built_in(evaluator: Any) -> bool:
    """Whether it evaluates by `Evaluator`'s own method, whose episodes the run can see and limit."""
    return getattr(evaluator.evaluate, "__func__", None) is Evaluator.evaluate


def keeps_its_episodes(plan: Plan) -> bool:
    """Whether the user has settled the number of episodes, or has set a threshold that depends on it."""
    return "eval_episodes" in plan.config.trainer.written() or plan.config.trainer.eval_threshold is not None


def _most_episodes(plan: Plan) -> int:
    """All envs of a vector env move at each step, so it gets no more of them than the run can afford."""
    assert plan.eval_env
    wanted = plan.config.trainer.eval_episodes
    if keeps_its_episodes(plan) or not plan.eval_env.lockstep:
        return wanted
    share = evaluation_share(plan.config, plan.schedule, plan.schedule.end) / len(plan.config.seeds)
    length = min(plan.environments.eval_time_limit or ENDLESS_AFTER, LONGEST_EPISODE)
    return max(1, min(wanted, int(share // (2 * length))))


def evaluate(plan: Plan, evaluator: Any, policy: PolicyState, opt_steps: int, most_steps: float) -> Evaluated:
    """Score each seed's policy. Every process plays, so that none waits long on another, and the main one's count."""
    try:
        with global_generators.preserved(seed=0 if is_built_in(evaluator) else None):
            own = _play(plan, evaluator, policy, opt_steps, most_steps)
    except Abandoned:
        own = None
    everyones = exchange(own and own[1:])
    if not (own and all(everyones)):
        raise Abandoned
    scores, length, _ = everyones[0]
    scores, references = Scores(*scores), plan.dataset and plan.dataset.reference_scores
    for record, score in zip(own.records, scores.means, strict=True):
        if not math.isfinite(score):
            raise NonFiniteError(f"eval_reward is NaN or infinite at optimization step {opt_steps}")
        record["eval_reward"] = score
        if references:
            record["eval_normalized_score"] = 100 * (score - references[0]) / (references[1] - references[0])
    return Evaluated(own.records, scores, length, sum(n_steps for *_, n_steps in everyones))


def _play(plan: Plan, evaluator: Any, policy: PolicyState, opt_steps: int, most_steps: float) -> Evaluated:
    if is_built_in(evaluator):
        own = evaluator.evaluate.__self__
        before = own.steps.taken
        rows = own.play_policy(plan.learner.actor, policy, plan.layout.seeds, Stream.EVALUATE, most_steps)
        records, cut_lengths = own.records(rows), rows[rows[..., ENDED] == 0, LENGTH]
        cutoff = int(cut_lengths.max()) if len(cut_lengths) else None
        scores = Scores([record["eval_reward"] for record in records], rows[..., RETURN].tolist(), cutoff)
        if limits := plan.spec.limits:
            scores = scores._replace(excess=excess(upper_bounds(totals_in(rows, own.env, limits)), limits).tolist())
        return Evaluated(records, scores, float(np.mean(rows[..., LENGTH])), own.steps.taken - before)
    records = [
        dict(evaluator.evaluate(Policy(plan.learner, state, lambda: plan.eval_env, opt_steps), seed))
        for seed, state in zip(plan.layout.seeds, plan.layout.per_seed(policy), strict=True)
    ]
    if any("eval_reward" not in record for record in records):
        raise ConfigError("its `evaluate` must return a record with eval_reward", "evaluator")
    return Evaluated(records, Scores([float(record["eval_reward"]) for record in records]), None, 0)


def merge_seeds(records: list[Record]) -> Record:
    """One seed's record as it is; for several, a list of values under each name."""
    if len(records) == 1:
        return dict(records[0])
    names = dict.fromkeys(name for record in records for name in record)
    merged: dict[str, Any] = {name: [record.get(name, math.nan) for record in records] for name in names}
    return merged


def ask_to_stop(on_eval: OnEval | None, opt_steps: int, records: list[Record]) -> bool:
    """Call `on_eval` in the main process, and tell all of them its answer."""
    return any(exchange(bool(on_eval and is_main_process() and on_eval(opt_steps, merge_seeds(records)))))
