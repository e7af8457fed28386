"""Gathering the figures and the states that the report is made from, in an env or from a log."""

from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.core.keys import Stream
from border_jax.judging.comparison import CONSTANT, LOGGED, Rival, Rivals, compare, player_in, with_constant_found
from border_jax.judging.estimates.estimate import estimate
from border_jax.judging.estimates.log import Log
from border_jax.judging.names import Names, plain
from border_jax.judging.report import charts
from border_jax.judging.report.behaviour import MOST_STATES, Behaviour
from border_jax.judging.report.rules import Rules, as_rules
from border_jax.judging.report.standing import in_words
from border_jax.judging.report.what_it_does import episode_charts
from border_jax.learner.team_memory import TeamMemory
from border_jax.policies.policy import Policy
from border_jax.policies.rollout import Played, Rollout

OURS, RULES = "the policy", "these rules"
_EPISODES_WATCHED, _STATES_FOR_RULES, _FEATURES_FOR_RULES = 16, 2_000, 8


class Evidence(NamedTuple):
    """`scores` are what `eval --json` gives. If there are `rules`, they are the last of its rivals."""

    scores: dict[str, Any]
    behaviour: Behaviour
    rules: tuple[Rules, float] | None
    episode: list[charts.Chart]


def from_env(policy: Policy, rivals: Rivals, episodes: int, seed: int) -> Evidence:
    """Score the policy and its rivals, and watch it through some episodes."""
    names, rivals = Names(policy.spec, policy.env_config.names), with_constant_found(policy, rivals, seed)
    played = _play(policy, policy, _EPISODES_WATCHED, seed)
    states = [state for steps in played for state in _states_of(policy, steps)]
    rows = np.random.default_rng(0).permutation(len(states))[:_STATES_FOR_RULES]
    obs, memory = jax.tree.map(lambda *parts: np.stack(parts), *(states[row] for row in rows))
    behaviour, rules = _behaviour_and_rules(policy, names, obs, memory)
    scores = compare(policy, [*rivals, *([(RULES, rules[0])] if rules else [])], episodes, seed)

    space, theirs = policy.spec.action, in_words(scores["against"][0])
    firsts = {OURS: played[0], theirs: _play(policy, rivals[0][1], 1, seed)[0]}
    totals = {name: np.cumsum([step.outcome.reward for step in steps]) for name, steps in firsts.items()}
    finding = f"In this episode the {names.reward} is {plain(totals[OURS][-1])} for {OURS}, and "
    chart = charts.side_by_side(f"{finding}{plain(totals[theirs][-1])} for {theirs}.", totals, f"{names.reward} so far")
    actions = {name: space.from_env(space.stacked([step.action for step in steps])) for name, steps in firsts.items()}
    actions = {name: own.astype(space.zeros().dtype) for name, own in actions.items()}
    return Evidence(scores, behaviour, rules, [chart, *episode_charts(names, actions)])


def from_log(policy: Policy, log: Log, rivals: Rivals, seed: int) -> Evidence:
    """Estimate the values of the policy and its rivals, and ask it about some of the log's states."""
    names, rows = Names(policy.spec), np.random.default_rng(0).permutation(len(log.dataset))[:_STATES_FOR_RULES]
    behaviour, rules = _behaviour_and_rules(policy, names, log.observations(rows), None)
    scores = estimate(policy, log, [*rivals, *([(RULES, rules[0])] if rules else [])], seed)
    if not log.step.any():
        return Evidence(scores, behaviour, rules, [])
    index, rival = next((index, rival) for index, (_, rival) in enumerate(rivals) if rival != CONSTANT)
    theirs = log.logged_actions() if rival == LOGGED else log.actions_of(rival, seed)
    longest = log.episode == log.episode[log.step.argmax()]
    actions = {OURS: log.actions_of(policy, seed).now[longest], in_words(scores["against"][index]): theirs.now[longest]}
    return Evidence(scores, behaviour, rules, episode_charts(names, actions))


def _behaviour_and_rules(policy: Policy, names: Names, obs: Any, memory: Any) -> tuple[Behaviour, Any]:
    behaviour = Behaviour(policy, names, *jax.tree.map(lambda x: x[:MOST_STATES], (obs, memory)))
    if memory is not None:
        return behaviour, None
    features = [feature for feature, _ in behaviour.importance if feature.is_one_axis][:_FEATURES_FOR_RULES]
    return behaviour, as_rules(names, features, obs, behaviour.act(obs)) if features else None


def _states_of(policy: Policy, steps: list[Played]) -> list[tuple[Any, Any]]:
    """Return each step's observation, with what the policy remembered then."""
    memory, states = policy.actor.reset(1), []
    of_agents = TeamMemory(policy.actor, 1) if policy.spec.several and memory is not None else None
    for step in steps:
        memory = of_agents.recall(0, step.raw)[None] if of_agents else memory
        states.append((step.obs, None if memory is None else memory[0]))
        if memory is not None:
            after = policy.actor.compiled_act(policy.state, memory, jax.tree.map(lambda x: x[None], step.obs))[1]
            memory = policy.actor.observe(np.asarray(after), step.outcome.reward)
            if of_agents:
                of_agents.keep(0, step.raw, after[0])
    return states


def _play(policy: Policy, rival: Rival, count: int, seed: int) -> list[list[Played]]:
    player, env, spec = player_in(rival, policy.env_config, policy.spec)
    episodes: list[list[Played]] = [[] for _ in range(count)]

    def keep(step: Played) -> None:
        episodes[step.episode].append(
            step._replace(raw=step.raw if spec.several else None, outcome=step.outcome._replace(raw=None))
        )

    with closing(Rollout(env, spec, count)) as rollout:
        rollout.play(player, [seed], Stream.TEST, range(count), policy.episode_cutoff, keep)
    return episodes
