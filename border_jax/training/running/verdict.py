"""Whether a finished run has learned anything, and if not, what its own data says about why."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from border_jax.core.types import ENDED, Transition
from border_jax.envs.watch import Abandoned
from border_jax.errors import EnvError
from border_jax.judging.comparison import CONSTANT, LOGGED, RANDOM
from border_jax.judging.estimates.estimate import best_evidence, estimate
from border_jax.judging.estimates.log import read_log
from border_jax.judging.names import Names
from border_jax.judging.verdict import (
    BREAKS_CONSTRAINT,
    DIVERGED,
    FROM_WORST,
    LEARNED,
    UNKNOWN,
    Verdict,
    costs_in_words,
    lead_in_words,
    under_constraints,
)
from border_jax.learner.state import AgentState, PolicyState
from border_jax.policies.learned_rows import read_hashes
from border_jax.policies.policy import Policy
from border_jax.record import Record
from border_jax.spaces import VECTOR
from border_jax.training.running.experience import some_experience
from border_jax.training.running.verdict_in_env import Test, Tested, verdict_in_env
from border_jax.training.sources.base import Source

logger = logging.getLogger(__name__)
_BEYOND_POSSIBLE, _STUCK, _FEW_STEPS = 10, 0.95, 5_000


def judge(source: Source, test: Test | None, best: PolicyState, agent: AgentState, means: list[Record]) -> Verdict:
    """`means` are each seed's latest metrics. Every seed has to have learned."""
    data, dataset = some_experience(source), source.plan.config.dataset
    tested = Tested(Verdict(UNKNOWN, "it has neither evaluations by the built-in evaluator nor dataset.holdout"))
    try:
        if test:
            tested = verdict_in_env(source.plan, test, best, data)
        elif dataset and dataset.holdout:
            tested = Tested(_on_held_out(source, best))
    except (Abandoned, EnvError) as error:
        tested = Tested(Verdict(UNKNOWN, f"its test was cut short ({str(error).splitlines()[-1:] or 'a signal'})"))
    verdict = tested.verdict
    if runaway := _runaway_values(source, agent, means, data):
        verdict = Verdict(DIVERGED, runaway + ("" if verdict.word == UNKNOWN else f". Before that, {verdict.reason}"))
    if verdict.word in (LEARNED, UNKNOWN):
        return verdict
    return verdict._replace(causes=tuple(_causes(source, verdict.word, data, tested)))


def _on_held_out(source: Source, state: Any) -> Verdict:
    plan, config = source.plan, source.plan.config.dataset
    assert config
    if plan.learner.actor.memory_size:
        return Verdict(UNKNOWN, "a policy with memory cannot be valued from a log")

    def learned_rows() -> np.ndarray | None:
        folder = plan.config.trainer.model_dir
        return read_hashes(folder) if plan.learned_rows is None and folder else plan.learned_rows

    logger.info("Training is over. The verdict comes from the part of the dataset that was held out")
    trained_on = {"fingerprint": plan.fingerprint, "holdout": config.holdout, "learned_rows": learned_rows}
    log = read_log(config, plan.learner.spec, trained_on | {"has_parent": bool(plan.config.init_from)})
    if log.in_sample:
        return Verdict(UNKNOWN, "the run that it starts from has learned from all the rows of its dataset.holdout")
    rivals, verdicts = [(RANDOM, None), (CONSTANT, CONSTANT), (LOGGED, LOGGED)], []
    for own in source.layout.per_seed(state):
        found = estimate(Policy(plan.learner, own, lambda: None, 0), log, rivals)
        labels = ("random actions", f"the fixed action ({found['against'][1]['action']})", "the log")
        leads = list(map(best_evidence, found["against"]))
        known = [lead_in_words(lead, label) for lead, label in zip(leads, labels, strict=True) if lead["interval"]]
        reasons = [f"on {log.description} its estimate has {', and '.join(known)}"] if known else []
        spent, *theirs = (own.get("constraints", {}) for own in (found, *found["against"][:2]))
        word = under_constraints(spent, theirs, [lead["interval"] for lead in leads[:2]])
        if word == UNKNOWN and found["warnings"]:
            doubt = found["warnings"][0].removeprefix("There is no estimate, since ")
            reasons.insert(0, doubt[0].lower() + doubt[1:])
        verdicts.append(
            Verdict(word, "; ".join(reasons) + costs_in_words(spent, dict(zip(labels, theirs, strict=False))))
        )
    return min(verdicts, key=lambda verdict: FROM_WORST.index(verdict.word))


def _runaway_values(source: Source, state: AgentState, means: list[Record], data: Transition | None) -> str | None:
    agent, values = source.plan.learner.agent, [abs(mean["q_value"]) for mean in means if "q_value" in mean]
    if not (values and data):
        return None
    gamma = float(np.max(source.plan.learner.summary(state)["gamma"]))
    unit = float(np.max(source.plan.learner.chain.reward_unit(state)))  # It is that of any bonus too.
    bonus = unit * max(1.0, *(mean.get("ent_coef", 0) * abs(mean.get("entropy", 0)) for mean in means))
    if limits := source.plan.spec.limits:
        prices = state.prices.prices
        bonus += float(np.max(prices.at(prices.level + 1) @ np.abs([data.extras[name] for name in limits]).max(1)))
    possible = (float(np.abs(agent.shape_reward(data.reward)).max()) + bonus) / max(1 - gamma, 1e-4)
    if max(values) <= _BEYOND_POSSIBLE * possible:
        return None
    return f"its values reached {max(values):.3g}, where its rewards allow no more than {possible:.3g}"


def _causes(source: Source, word: str, data: Transition | None, tested: Tested) -> Iterator[str]:
    plan, spec, taken = source.plan, source.plan.spec, tested.actions
    if word == DIVERGED:
        yield "the values are far from the returns; lower agent.learning_rate, tau or gamma"
    if word == BREAKS_CONSTRAINT:
        yield "no policy that it found keeps the limit, so this is the closest; raise the limit, or train for longer"
    if data and np.ptp(data.reward) == 0 and (data.reward[0] == 0 or not data.terminated.any()):
        yield f"the reward never varies from {data.reward[0]:g}; check it, or reward some steps on the way to the goal"
    if data and data.obs is not None and VECTOR in spec.observation.unmasked.parts:
        yield from _constant_features(source, data)
    if taken is not None and spec.action.n_continuous and (np.abs(spec.action.split(taken)[1]) > 0.99).mean() > _STUCK:
        yield "the actions are stuck at their bounds; widen those, if the task allows"
    elif taken is not None and (taken == taken[0]).all():
        yield "the policy always takes the same action; either that is best, or it needs more steps or other features"
    if tested.rows is not None and not tested.rows[..., ENDED].any():
        yield "episodes never end; set env.max_episode_steps"
    if not plan.config.offline and source.position.opt_steps < _FEW_STEPS:
        yield f"it took only {source.position.opt_steps:,} optimization steps; raise trainer.max_env_steps"


def _constant_features(source: Source, data: Transition) -> Iterator[str]:
    spec, env = source.plan.spec, source.plan.env
    named = spec.observation.named(data.obs)
    if all(np.ptp(named[field.name], axis=0).max() == 0 for field in spec.observation.fields):
        yield "the observation is constant, so the policy is blind; give it what the best action depends on"
        return
    labels = Names(spec, env.names if env else None).features()
    fields = [field for field in spec.observation.unmasked.parts[VECTOR] if not field.categories]
    constant = [labels[own.name][i] for own in fields for i in np.flatnonzero(np.ptp(named[own.name], axis=0) == 0)]
    if constant:
        yield f"some features are constant, so check them: {', '.join(constant[:5])}{', ...' * bool(constant[5:])}"
