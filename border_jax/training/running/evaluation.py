"""Evaluating during a run, for all its seeds and processes. It only reads the state."""

import math
from collections.abc import Callable
from typing import Any

from border_jax.agents.learner import PolicyState
from border_jax.core.keys import Stream
from border_jax.distributed import is_main_process
from border_jax.envs.watch import Abandoned
from border_jax.errors import ConfigError, NonFiniteError
from border_jax.parallel.hosts import exchange
from border_jax.policies.evaluator import Evaluator
from border_jax.policies.policy import Policy
from border_jax.record import Record
from border_jax.training.planning.plan import Plan

OnEval = Callable[[int, Record], object]


def choose_evaluator(plan: Plan, given: Any = None) -> Any:
    """The user's, or else the one that the config describes. None if the run does not evaluate."""
    config, evaluator = plan.config.trainer, given
    if given is None and plan.eval_env and config.eval_episodes:
        evaluator = Evaluator(plan.eval_env, config.eval_episodes, config.eval_max_steps)
    elif given is not None and not callable(getattr(given, "evaluate", None)):
        raise ConfigError(f"should have a method evaluate(policy, seed), got {given!r}", "evaluator")
    if config.eval_threshold is not None and not (evaluator and config.period("eval_interval")):
        raise ConfigError("needs evaluations: an env, eval_interval and eval_episodes", "trainer.eval_threshold")
    return evaluator


def evaluate(plan: Plan, evaluator: Any, policy: PolicyState, opt_steps: int) -> list[Record]:
    """A record for each seed. Every process plays, so that none waits long on another, and the main one's count."""
    try:
        records = _records(plan, evaluator, policy, opt_steps)
    except Abandoned:
        records = []
    scores = exchange([float(record["eval_reward"]) for record in records])
    if not all(scores):
        raise Abandoned
    references = plan.dataset and plan.dataset.reference_scores
    for record, score in zip(records, scores[0], strict=True):
        if not math.isfinite(score):
            raise NonFiniteError(f"eval_reward is NaN or infinite at optimization step {opt_steps}")
        record["eval_reward"] = score
        if references:
            record["eval_normalized_score"] = 100 * (score - references[0]) / (references[1] - references[0])
    return records


def _records(plan: Plan, evaluator: Any, policy: PolicyState, opt_steps: int) -> list[Record]:
    if getattr(evaluator.evaluate, "__func__", None) is Evaluator.evaluate:
        own = evaluator.evaluate.__self__
        return own.records(own.play_policy(plan.learner, policy, plan.layout.seeds, Stream.EVALUATE))
    records = [
        dict(evaluator.evaluate(Policy(plan.learner, state, lambda: plan.eval_env, opt_steps), seed))
        for seed, state in zip(plan.layout.seeds, plan.layout.per_seed(policy), strict=True)
    ]
    if any("eval_reward" not in record for record in records):
        raise ConfigError("its `evaluate` must return a record with eval_reward", "evaluator")
    return records


def merge_seeds(records: list[Record]) -> Record:
    """One seed's record as it is; for several, a list of values under each name."""
    if len(records) == 1:
        return dict(records[0])
    names = dict.fromkeys(name for record in records for name in record)
    merged: dict[str, Any] = {name: [record.get(name, math.nan) for record in records] for name in names}
    return merged


def ask_to_stop(on_eval: OnEval | None, opt_steps: int, records: list[Record]) -> bool:
    return any(exchange(bool(on_eval and is_main_process() and on_eval(opt_steps, merge_seeds(records)))))
