"""The end of a run with constraints: new episodes set the last policy's prices, and check an earlier best one."""

from contextlib import closing
from typing import Any

import numpy as np

from border_jax.core.keys import Stream
from border_jax.core.types import ENDED, LENGTH
from border_jax.envs import global_generators
from border_jax.judging.costs import excess, totals_in, upper_bounds
from border_jax.judging.evaluator import Evaluator
from border_jax.judging.pricing import MOST_ROUNDS, set_prices
from border_jax.learner.averaging import AVERAGE
from border_jax.learner.state import AgentState, PolicyState
from border_jax.parallel.hosts import exchange
from border_jax.training.planning.plan import Plan

_FEWEST_EPISODES, _MOST_EPISODES = 2, 200
_OTHER_EPISODES = 0x9A1CE5  # Each round changes the seed, so that it meets the episodes of no other, or of a test.


def with_prices_set(
    plan: Plan, evaluator: Evaluator, agent: AgentState, most_steps: float, length: float
) -> tuple[AgentState, list[float] | None]:
    """Return the state with those prices, and how far each seed may be over its limits, if that could be found."""
    seeds, limits = plan.layout.seeds, plan.spec.limits
    affordable = int(most_steps / (length * evaluator.envs_to_play(1, len(seeds))))
    n_episodes = int(np.clip(affordable // MOST_ROUNDS, _FEWEST_EPISODES, _MOST_EPISODES))
    last_step, start = evaluator.steps.taken + most_steps, plan.learner.policy(agent).prices.level

    def play(levels: np.ndarray, number: int) -> np.ndarray | None:
        if (left := last_step - own.steps.taken) < own.envs_to_play(_FEWEST_EPISODES, len(seeds)) * length:
            return None
        return _totals(plan, own, plan.learner.policy(_at(agent, levels.reshape(start.shape))), number, left)

    evaluator.close()  # There may be only so many envs.
    with global_generators.preserved(seed=0), closing(evaluator.with_episodes(n_episodes)) as own:
        n_rounds = min(MOST_ROUNDS, affordable // n_episodes)
        found = set_prices(play, np.reshape(start, (len(seeds), -1)).astype(float), limits, n_rounds)
    if (found := exchange(found and [own.tolist() for own in found])[0]) is None:
        return agent, None
    return _at(agent, np.reshape(found[0], start.shape)), found[1]


def excess_on_new_episodes(
    plan: Plan, evaluator: Evaluator, policy: PolicyState, most_steps: float, length: float
) -> list[float] | None:
    """Return how far each seed's policy may be over its limits, or None if too few episodes fit into those steps."""
    affordable = int(most_steps / (length * evaluator.envs_to_play(1, len(plan.layout.seeds))))
    if affordable < _FEWEST_EPISODES:
        return None
    evaluator.close()
    with global_generators.preserved(seed=0), closing(evaluator.with_episodes(min(affordable, _MOST_EPISODES))) as own:
        totals = _totals(plan, own, policy, MOST_ROUNDS, most_steps)
    return exchange(None if totals is None else excess(upper_bounds(totals), plan.spec.limits).tolist())[0]


def _totals(plan: Plan, evaluator: Evaluator, policy: PolicyState, number: int, most_steps: float) -> np.ndarray | None:
    """Play the episodes of that round, and return their costs as `[seed, episode, cost]` if they are whole."""
    seeds = [seed ^ (_OTHER_EPISODES + number) for seed in plan.layout.seeds]
    rows = evaluator.play_policy(plan.learner.actor, policy, seeds, Stream.TEST, most_steps)
    is_whole = ((rows[..., ENDED] > 0) | (rows[..., LENGTH] >= evaluator.max_steps)).all()
    return totals_in(rows, evaluator.env, plan.spec.limits) if is_whole else None


def _at(agent: AgentState, levels: Any) -> AgentState:
    def changed(prices: Any) -> Any:
        return prices._replace(level=np.asarray(levels, np.float32))

    if AVERAGE not in agent:
        return agent._replace(prices=agent.prices._replace(prices=changed(agent.prices.prices)))
    policy = agent.average.policy
    return agent._replace(average=agent.average._replace(policy=policy._replace(prices=changed(policy.prices))))
