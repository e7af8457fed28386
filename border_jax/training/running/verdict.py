"""Whether a finished run has learned anything, and if not, what its own data says about why."""

import logging
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.core.keys import Stream
from border_jax.core.types import ENDED, RETURN, Transition
from border_jax.envs import global_generators
from border_jax.envs.watch import Abandoned
from border_jax.errors import EnvError
from border_jax.judging.comparison import LOGGED, RANDOM, paired
from border_jax.judging.estimates.estimate import best_evidence, estimate
from border_jax.judging.estimates.log import read_log
from border_jax.judging.evaluator import Evaluator
from border_jax.learner.state import AgentState, PolicyState
from border_jax.policies.players import at_random, trained
from border_jax.policies.policy import Policy
from border_jax.record import Record
from border_jax.spaces import VECTOR
from border_jax.training.running.experience import some_experience
from border_jax.training.sources.base import Source
from border_jax.utils.terminal import format_interval, format_score

logger = logging.getLogger(__name__)

LEARNED, NO_BETTER, DIVERGED, UNKNOWN = "learned", "no_better_than_random", "diverged", "unknown"
FEWEST_EPISODES, _MOST_EPISODES = 5, 30
_BEYOND_POSSIBLE, _STUCK = 10, 0.95


class Verdict(NamedTuple):
    word: str = UNKNOWN
    reason: str = "the run has not finished"
    causes: tuple[str, ...] = ()

    def __str__(self) -> str:
        causes = f" Likely causes: {'; '.join(self.causes)}." if self.causes else ""
        return f"Verdict: {self.word}, since {self.reason}.{causes}"


class Test(NamedTuple):
    """What the verdict's test in the env may use."""

    evaluator: Evaluator
    most_steps: float
    episode_length: float  # As far as it can be foreseen.


def judge(source: Source, test: Test | None, best: PolicyState, agent: AgentState, means: list[Record]) -> Verdict:
    """`means` are each seed's latest metrics. Every seed has to have learned."""
    data, actions, rows = some_experience(source), list[Any](), None
    dataset = source.plan.config.dataset
    try:
        if test:
            verdict, rows = _against_chance(source, test, best, actions)
        elif dataset and dataset.holdout:
            verdict = _on_held_out(source, best)
        else:
            verdict = Verdict(UNKNOWN, "it has neither evaluations by the built-in evaluator nor dataset.holdout")
    except (Abandoned, EnvError) as error:
        verdict = Verdict(UNKNOWN, f"its test was cut short ({str(error).splitlines()[-1:] or 'a signal'})")
    if runaway := _runaway_values(source, agent, means, data):
        verdict = Verdict(DIVERGED, runaway + ("" if verdict.word == UNKNOWN else f". Before that, {verdict.reason}"))
    if verdict.word in (LEARNED, UNKNOWN):
        return verdict
    return verdict._replace(causes=tuple(_causes(source, verdict.word, data, actions, rows)))


def _against_chance(
    source: Source, test: Test, best: PolicyState, actions: list[Any]
) -> tuple[Verdict, np.ndarray | None]:
    """Test on new episodes. Their number never depends on their scores, or a lucky start could end the test."""
    evaluator, seeds, spec = test.evaluator, source.layout.seeds, source.plan.learner.spec
    too_dear = Verdict(UNKNOWN, "a test would cost too much beside this run; `eval --against random` makes one")
    own = Evaluator(evaluator.env, _MOST_EPISODES, evaluator.max_steps)
    own.should_stop, own.steps = evaluator.should_stop, evaluator.steps
    while 2 * own.envs_to_play(own.episodes, len(seeds)) * test.episode_length > test.most_steps:
        if (fewer := own.episodes - 1) < FEWEST_EPISODES:
            return too_dear, None
        own.episodes = fewer
    evaluator.close()
    last_step = own.steps.taken + test.most_steps
    with global_generators.preserved(seed=0), closing(own):
        player = trained(source.plan.learner.actor, jax.device_put(best), len(seeds))
        rows = own.play(
            player, spec, seeds, Stream.VERDICT, lambda step: actions.append(step.action), test.most_steps / 2
        )
        chance = own.play(at_random(spec), spec, seeds, Stream.VERDICT, most_steps=last_step - own.steps.taken)
    if (count := min(rows.shape[1], chance.shape[1])) < FEWEST_EPISODES:
        return too_dear, None
    rows, chance = rows[:, :count], chance[:, :count]
    results = [paired(RANDOM, *pair) for pair in zip(rows[..., RETURN], chance[..., RETURN], strict=True)]
    worst = results[at := int(np.argmin([result["interval"][0] for result in results]))]
    reason = (
        f"the best policy{f' of its weakest seed, {seeds[at]},' if seeds[1:] else ''} scores "
        f"{format_score(worst['mean'] + worst['difference'])} on {count} new episodes and random actions score "
        f"{format_score(worst['mean'])}: a lead of {format_score(worst['difference'])}"
        + format_interval(worst["interval"])
    )
    return Verdict(LEARNED if worst["interval"][0] > 0 else NO_BETTER, reason), rows


def _on_held_out(source: Source, state: Any) -> Verdict:
    plan, config = source.plan, source.plan.config.dataset
    assert config
    if plan.learner.actor.memory_size:
        return Verdict(UNKNOWN, "a policy with memory cannot be valued from a log")
    trained_on, verdicts = {"fingerprint": plan.fingerprint, "holdout": config.holdout}, []
    log = read_log(config, plan.learner.spec, trained_on)
    for own in source.layout.per_seed(state):
        found = estimate(Policy(plan.learner, own, lambda: None, 0), log, [(RANDOM, None), (LOGGED, "logged")])
        chance, logged = map(best_evidence, found["against"])
        leads = [
            f"a lead of {format_score(lead['difference'])}{format_interval(lead['interval'])} over {name}"
            for name, lead in (("random actions", chance), ("the log", logged))
            if lead["interval"]
        ]
        reason = f"on {found['episodes']:,} held-out episodes its estimate has {' and '.join(leads)}"
        if not chance["interval"]:
            doubt = found["warnings"][0]
            return Verdict(UNKNOWN, doubt.removeprefix("There is no estimate, since ") + f"; {reason}" * bool(leads))
        verdicts.append(Verdict(LEARNED if chance["interval"][0] > 0 else NO_BETTER, reason))
    return min(verdicts, key=lambda verdict: verdict.word == LEARNED)


def _runaway_values(source: Source, state: AgentState, means: list[Record], data: Transition | None) -> str | None:
    agent, values = source.plan.learner.agent, [abs(mean["q_value"]) for mean in means if "q_value" in mean]
    if not (values and data):
        return None
    gamma = float(np.max(source.plan.learner.summary(state)["gamma"]))
    unit = float(np.max(source.plan.learner.chain.reward_unit(state)))  # It is that of any bonus too.
    bonus = unit * max(1.0, *(mean.get("ent_coef", 0) * abs(mean.get("entropy", 0)) for mean in means))
    possible = (float(np.abs(agent.shape_reward(data.reward)).max()) + bonus) / max(1 - gamma, 1e-4)
    if max(values) <= _BEYOND_POSSIBLE * possible:
        return None
    return f"its values reached {max(values):.3g}, where its rewards allow no more than {possible:.3g}"


def _causes(source: Source, word: str, data: Transition | None, actions: list[Any], rows: Any) -> Iterator[str]:
    plan, spec = source.plan, source.plan.spec
    if word == DIVERGED:
        yield "the values are far from the returns, as a high agent.learning_rate, tau or gamma can make them"
    if data and np.ptp(data.reward) == 0 and (data.reward[0] == 0 or not data.terminated.any()):
        yield f"the reward never varies from {data.reward[0]:g}"
    if data and data.obs is not None and VECTOR in (parts := spec.observation.unmasked.parts):
        named = spec.observation.named(data.obs)
        moves = {field.name: np.ptp(named[field.name], axis=0) > 0 for field in parts[VECTOR] if not field.categories}
        constant = [f"{name or 'observation'}[{i}]" for name, own in moves.items() for i in np.flatnonzero(~own)]
        if all(np.ptp(named[field.name], axis=0).max() == 0 for field in spec.observation.fields):
            yield "the observation is constant, so the policy is blind"
        elif constant:
            yield f"some features are constant: {', '.join(constant[:5])}{', ...' * bool(constant[5:])}"
    if actions:
        taken = spec.action.from_env(spec.action.stacked(actions))
        if spec.action.n_continuous and (np.abs(spec.action.split(taken)[1]) > 0.99).mean() > _STUCK:
            yield "the actions are stuck at their bounds"
        elif (taken == taken[0]).all():
            yield "the policy always takes the same action"
    if rows is not None and not rows[..., ENDED].any():
        yield "episodes never end; set env.max_episode_steps"
    if not plan.config.offline and source.position.opt_steps < 5_000:
        yield f"it took only {source.position.opt_steps:,} optimization steps"
