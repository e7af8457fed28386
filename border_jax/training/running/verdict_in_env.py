"""The verdict's test in an env: the best policy beside random actions and the best fixed action."""

import math
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.core.keys import Stream
from border_jax.core.types import LENGTH, RETURN, Transition
from border_jax.envs import global_generators
from border_jax.judging.comparison import CONSTANT, RANDOM, paired
from border_jax.judging.constant import search_in_env
from border_jax.judging.costs import figures_of, is_over, totals_in, with_prices
from border_jax.judging.evaluator import Evaluator
from border_jax.judging.names import Names
from border_jax.judging.simple_rules import usual_action
from border_jax.judging.verdict import (
    FROM_WORST,
    LEARNED,
    UNKNOWN,
    Verdict,
    costs_in_words,
    lead_in_words,
    under_constraints,
)
from border_jax.learner.state import PolicyState
from border_jax.policies.players import at_random, trained
from border_jax.policies.policy import Policy
from border_jax.policies.rollout import Played
from border_jax.training.planning.plan import Plan
from border_jax.utils.terminal import format_score

FEWEST_EPISODES, _MOST_EPISODES = 3, 30
N_PLAYERS = 3
_FOR_THE_SEARCH = 0.25  # This share of the steps is kept for it, as long as the test has its fewest episodes.
_COULD_BE_MISSED = 5  # A test may well meet none of what is expected fewer times than this.
_TOO_DEAR = Verdict(UNKNOWN, "a test would cost too much beside this run; `eval --against random constant` makes one")


class Test(NamedTuple):
    """What the verdict's test in the env may use."""

    evaluator: Evaluator
    most_steps: float
    episode_length: float  # As far as it can be foreseen.


class Tested(NamedTuple):
    """A verdict, and what the policy did in its test."""

    verdict: Verdict
    actions: np.ndarray | None = None  # They are as agents see them.
    rows: np.ndarray | None = None


def verdict_in_env(plan: Plan, test: Test, best: PolicyState, data: Transition | None) -> Tested:
    """Test on new episodes. Their number never depends on their scores, or a lucky start could end the test."""
    seeds, spec, own = plan.layout.seeds, plan.learner.spec, _evaluator_within(test, len(plan.layout.seeds))
    if own is None:
        return Tested(_TOO_DEAR)
    test.evaluator.close()
    last_step, actions, rewards = own.steps.taken + test.most_steps, list[Any](), list[float]()

    def watch(step: Played) -> None:
        actions.append(step.action)
        rewards.append(step.outcome.reward)

    def play(player: Any, players_to_come: int, watch: Any = None) -> np.ndarray:
        return own.play(player, spec, seeds, Stream.VERDICT, watch, (last_step - own.steps.taken) / players_to_come)

    with global_generators.preserved(seed=0), closing(own):
        rows = play(trained(plan.learner.actor, jax.device_put(best), len(seeds)), 3, watch)
        chance, taken = play(at_random(spec), 2), spec.action.from_env(spec.action.stacked(actions))
        own.close()  # There may be only so many envs.
        longest = max(rows[..., LENGTH].mean(), chance[..., LENGTH].mean())
        spare = last_step - own.steps.taken - own.envs_to_play(own.episodes, len(seeds)) * longest
        constant = search_in_env(own, spec, seeds[0], usual_action(spec.action, taken), spare, longest)
        fixed = play(constant.player, 1)
    if (count := min(rows.shape[1], chance.shape[1], fixed.shape[1])) < FEWEST_EPISODES:
        return Tested(_TOO_DEAR)

    names, verdicts = Names(spec, own.env.names), []
    unmet = _unmet_loss(plan, best, data, np.array(rewards)) * rows[..., LENGTH].mean()
    for seed, state, *played in zip(seeds, plan.layout.per_seed(best), rows, chance, fixed, strict=True):
        ours, *theirs = (each[:count, RETURN] for each in played)
        over_random, over_constant = map(paired, (RANDOM, CONSTANT), [ours] * 2, theirs)
        spent, *rivals = (figures_of(totals_in(each, own.env, spec.limits), spec.limits) for each in played)
        spent = spent and with_prices(spent, Policy(plan.learner, state, lambda: None, 0))
        # A policy that is itself a fixed action can be ahead only of one that the search should not have chosen.
        leads = over_random["interval"], [0, 0] if (taken == taken[0]).all() else over_constant["interval"]
        word = under_constraints(spent, rivals, leads)
        reason = (
            f"on {count} new episodes the best policy{f' of its weakest seed, {seed},' if seeds[1:] else ''} has a "
            f"mean {names.reward} of {format_score(ours.mean())}: {lead_in_words(over_random, 'random actions')}, and "
            + lead_in_words(over_constant, f"the fixed action ({names.describe(constant.action)})")
            + costs_in_words(spent, dict(zip(("random actions", "that fixed action"), rivals, strict=True)))
        )
        least_lead = min(math.inf if is_over(theirs) else lead[0] for theirs, lead in zip(rivals, leads, strict=True))
        if word == LEARNED and least_lead <= unmet:
            word = UNKNOWN
            reason += (
                f". But it met none of the rare losses that training saw after such actions, which would cost "
                f"{format_score(unmet)} an episode; `eval --against constant` with many more --episodes can tell"
            )
        verdicts.append((FROM_WORST.index(word), least_lead, Verdict(word, reason)))
    return Tested(min(verdicts)[2], taken, rows[:, :count])


def _evaluator_within(test: Test, n_seeds: int) -> Evaluator | None:
    for n_episodes in range(_MOST_EPISODES, FEWEST_EPISODES - 1, -1):
        own = test.evaluator.with_episodes(n_episodes)
        share = 1 if n_episodes == FEWEST_EPISODES else 1 - _FOR_THE_SEARCH
        if N_PLAYERS * own.envs_to_play(n_episodes, n_seeds) * test.episode_length <= share * test.most_steps:
            return own
    return None


def _unmet_loss(plan: Plan, best: PolicyState, data: Transition | None, rewards: np.ndarray) -> float:
    """Return the mean loss for each step, from training's rewards that are below any of the test's `rewards`.

    It is 0 if they were so common that the test would have met some, since the policy has then learned to avoid them.
    """
    if not data:
        return 0.0
    space, actor, seen = plan.spec.action, plan.learner.actor, np.asarray(data.reward, np.float64)
    if space.discrete and data.obs is not None and not actor.memory_size and seen.min() < rewards.min():
        obs = jax.tree.map(lambda x, zero: x.astype(zero.dtype), data.obs, plan.learner.spec.observation.zeros())
        chosen = np.asarray(actor.compiled_act(plan.layout.per_seed(best)[0], None, obs)[0])
        seen = seen[(space.split(chosen)[0] == space.split(data.action)[0]).reshape(len(seen), -1).all(-1)]
    losses = np.maximum(rewards.min() - seen, 0)
    return float(losses.mean()) if len(seen) and (losses > 0).mean() * len(rewards) < _COULD_BE_MISSED else 0.0
