"""In a game, whether a policy is stronger than the best so far. Scores against random moves soon cannot tell."""

from contextlib import closing

import numpy as np

from border_jax.analysis.statistics import mean_interval
from border_jax.core.keys import Stream
from border_jax.core.types import ENDED, RETURN
from border_jax.envs import global_generators
from border_jax.judging.evaluator import Evaluator
from border_jax.learner.state import PolicyState
from border_jax.parallel.hosts import exchange
from border_jax.policies.policy import Policy
from border_jax.teams.opponents import Erring
from border_jax.training.planning.plan import Plan

_ERRING_SHARE = 0.1  # Two deterministic policies would play the same game every time.
_FEWEST_GAMES = 4


def match(plan: Plan, evaluator: Evaluator, new: PolicyState, old: PolicyState, most_steps: float) -> list[int]:
    """Return for each seed 1 if the new policy is clearly stronger, -1 if it is clearly weaker, and else 0.

    Each plays the same games against the other, who makes a random move now and then.
    """
    layout, results = plan.layout, []

    def play(ours: PolicyState, theirs: PolicyState, seed: int) -> np.ndarray:
        opponent = Erring(Policy(plan.learner, theirs, lambda: None, 0), _ERRING_SHARE)
        with closing(
            Evaluator(evaluator.env.replace(opponent=opponent), evaluator.episodes, evaluator.max_steps)
        ) as own:
            own.steps, own.should_stop = evaluator.steps, evaluator.should_stop
            rows = own.play_policy(
                plan.learner.actor, ours, [seed], Stream.EVALUATE, most_steps / (2 * len(layout.seeds))
            )[0]
        return rows[rows[:, ENDED] > 0, RETURN]

    with global_generators.preserved(seed=0):
        for seed, one, other in zip(layout.seeds, layout.per_seed(new), layout.per_seed(old), strict=True):
            ours, theirs = play(one, other, seed), play(other, one, seed)
            count = min(len(ours), len(theirs))
            lead = mean_interval(ours[:count] - theirs[:count]) if count >= _FEWEST_GAMES else None
            results.append(int(lead.low > 0) - int(lead.high < 0) if lead else 0)
    return exchange(results)[0]
