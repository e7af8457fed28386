"""What happens at an optimization step: evaluating and recording. Events only read the state."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from border_jax.agents.learner import AgentState
from border_jax.distributed import is_main_process
from border_jax.errors import ConfigError
from border_jax.parallel import exchange
from border_jax.record import Record
from border_jax.sampling.evaluator import Abandoned, Evaluator
from border_jax.sampling.policy import Policy
from border_jax.training.metrics import non_finite
from border_jax.training.plan import Plan
from border_jax.training.source import Source

logger = logging.getLogger(__name__)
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


def evaluate(plan: Plan, evaluator: Any, agent: AgentState, opt_steps: int) -> list[Record] | None:
    """A record for each seed, or None if a stop request cut the evaluation short.

    Every process plays, so that none waits long on another, and the main one's scores count.
    """
    records: list[Record] | None
    try:
        states = plan.layout.per_seed(plan.learner.policy(agent))
        records = [
            dict(evaluator.evaluate(Policy(plan.learner, state, plan.eval_env, opt_steps), seed))
            for seed, state in zip(plan.layout.seeds, states, strict=True)
        ]
        if any("eval_reward" not in record for record in records):
            raise ConfigError("its `evaluate` must return a record with eval_reward", "evaluator")
    except Abandoned:
        records = None
    scores = exchange(records and [float(record["eval_reward"]) for record in records])
    if records is None or None in scores:
        return None
    references = plan.dataset and plan.dataset.reference_scores
    for record, score in zip(records, scores[0], strict=True):
        if not math.isfinite(score):
            raise non_finite("eval_reward", f"optimization step {opt_steps}")
        record["eval_reward"] = score
        if references:
            record["eval_normalized_score"] = 100 * (score - references[0]) / (references[1] - references[0])
    shown = ", ".join(f"{score:.1f}" for score in scores[0])
    logger.info("Step %s: eval_reward %s", f"{opt_steps:,}", shown)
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


class ComputeCost:
    """Rates over the wall time since the last record, and mean times within the chunks."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._restart()

    def _restart(self) -> None:
        source = self._source
        self._began, self._position, self._sampling = (
            time.monotonic(),
            source.position,
            source.seconds_sampling,
        )
        self.seconds_in_chunks = 0.0

    def take(self) -> Record:
        source, seconds = self._source, time.monotonic() - self._began
        vector_steps, opt_steps = (now - before for now, before in zip(source.position, self._position, strict=True))
        record: Record = {}
        if opt_steps:
            sampling = (source.seconds_sampling or 0.0) - (self._sampling or 0.0)
            record = {
                "fps": vector_steps * source.schedule.num_envs / seconds,
                "opt_steps_per_sec": opt_steps / seconds,
                "average_opt_time": 1000 * (self.seconds_in_chunks - sampling) / opt_steps,
                **source.record(seconds),
            }
            if source.seconds_sampling is not None:
                record["average_sample_time"] = 1000 * sampling / max(vector_steps, 1)
        self._restart()
        return record
