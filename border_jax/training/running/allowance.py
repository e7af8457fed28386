"""How many steps an evaluation or the verdict may take, so that judging a run costs no more than training it.

Evaluations on the way get half of the share so far. The last one gets up to half of what is left, and the verdict
the rest. All of it follows from counts of steps, so a run that was killed decides as the unbroken one did.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from border_jax.config.trainer import ENDLESS_AFTER, LONGEST_EPISODE
from border_jax.distributed import get_world_size
from border_jax.judging.evaluator import Evaluator
from border_jax.training.planning.shares import evaluation_share, training_steps
from border_jax.training.run_folder.checkpoints import RunHistory
from border_jax.training.running.evaluation import RunsOwnEvaluator, keeps_its_episodes
from border_jax.training.running.step_budget import StepBudget
from border_jax.training.running.verdict_in_env import FEWEST_EPISODES, N_PLAYERS
from border_jax.training.sources.base import Source

_WORTH_PLAYING = 3  # An evaluation on the way waits until it can afford so many episodes.
_ON_THE_WAY_WITH_LIMITS, _FOR_PRICING = 0.2, 0.6  # Setting prices takes many episodes.
_TIMES_THE_MEAN = 4  # With no time limit, an episode may last this many times the mean of those that have ended.


@dataclass
class Allowance:
    """Decides, for one run, where episodes are cut off and how many steps may be spent on them."""

    source: Source
    evaluator: Any
    history: RunHistory
    budget: StepBudget

    def __post_init__(self) -> None:
        self._plan, self._n_seeds = self.source.plan, len(self.source.layout.seeds)
        self._yields = isinstance(self.evaluator, RunsOwnEvaluator)
        self.keeps_episodes = not self._yields or keeps_its_episodes(self._plan)
        self._trained_length: float | None = None

    def settle_cutoff(self, ended_episodes: float, steps_of_ended: float) -> None:
        """Choose where episodes are cut off, from the training episodes that have ended so far."""
        plan, history = self._plan, self.history
        if ended_episodes:
            self._trained_length = steps_of_ended / ended_episodes
        elif plan.dataset:
            self._trained_length = len(plan.dataset) / np.count_nonzero(plan.dataset.transitions().first)
        limit = plan.environments.eval_time_limit
        in_all = evaluation_share(plan.config, self.source.schedule, self.source.schedule.end)
        if isinstance(self.evaluator, Evaluator) and not self._yields:
            history.episode_cutoff = self.evaluator.max_steps
        elif "eval_max_steps" in plan.config.trainer.written() and plan.config.trainer.eval_max_steps != "auto":
            history.episode_cutoff = plan.config.trainer.eval_max_steps
        elif limit and limit <= in_all:
            history.episode_cutoff = LONGEST_EPISODE
        else:
            # It grows by doubling, since each change may cost another evaluation of the best policy.
            needed = _TIMES_THE_MEAN * (self._trained_length or 0) / ENDLESS_AFTER
            history.episode_cutoff = min(ENDLESS_AFTER * 2 ** math.ceil(math.log2(max(needed, 1))), LONGEST_EPISODE)
        if self._yields:
            self.evaluator.max_steps = history.episode_cutoff

    @property
    def _longest_length(self) -> float:
        return min(self.evaluator.max_steps, self._plan.environments.eval_time_limit or math.inf)

    @property
    def expected_length(self) -> float:
        """The likely length of an episode of the policy as it is now."""
        return min(self.history.evaluated_length or self._trained_length or math.inf, self._longest_length)

    def _cost(self, n_episodes: int, length: float) -> float:
        return self.evaluator.envs_to_play(n_episodes, self._n_seeds) * length

    def _share(self) -> float:
        return evaluation_share(self._plan.config, self.source.schedule, self.source.position)

    def _left(self) -> float:
        return self._share() - self.history.evaluation_steps - self.history.verdict_steps

    @property
    def _least_for_verdict(self) -> float:
        return N_PLAYERS * self._cost(FEWEST_EPISODES, self.expected_length)

    @property
    def _least_to_score(self) -> float:
        return self._cost(_WORTH_PLAYING, self.expected_length)

    def for_evaluation(self, final: bool, n_policies: int) -> float:
        """The steps that this process may take to score each of so many policies, or 0 to leave it for now."""
        if not isinstance(self.evaluator, Evaluator):
            return math.inf
        history, written, parts = self.history, self._plan.config.trainer.written(), n_policies * get_world_size()
        if not final:
            on_the_way = _ON_THE_WAY_WITH_LIMITS if self._plan.spec.limits else 0.5
            steps = min(on_the_way * self._share() - history.evaluation_steps, self._left()) / parts
        elif (for_verdict := self._least_for_verdict) <= self._verdicts_part(self._left() - self._least_to_score):
            steps = min(self._left() / 2, self._left() - for_verdict) / parts
        else:
            steps = self._left() / parts  # There can be no verdict, so nothing is kept for one.

        keeps_interval = not self._yields or "eval_interval" in written
        wanted = self.evaluator.episodes if self.keeps_episodes else min(_WORTH_PLAYING, self.evaluator.episodes)
        if not (final or keeps_interval) and steps < self._cost(wanted, self.expected_length):
            return 0
        if self.keeps_episodes:
            steps = math.inf
        elif keeps_interval or "eval_max_steps" in written:
            steps = max(steps, self._cost(1, self._longest_length))
        kept_for_the_last = 0 if final else self._cost(1, self.expected_length)
        steps = min(steps, (self.budget.spare - kept_for_the_last) / n_policies)
        # Part of an episode is better than no score at all, but it cannot be compared with an earlier one.
        least = 1 if final and history.scores is None else self.expected_length
        return steps if steps >= self._cost(1, least) else 0

    def covers_an_episode(self, steps: float) -> bool:
        """Whether one episode of each seed is likely to end within so many steps."""
        return not isinstance(self.evaluator, Evaluator) or steps >= self._cost(1, self.expected_length)

    def most_needed(self, steps: float) -> float:
        """What an evaluation can take at most, if it may take `steps`."""
        if not isinstance(self.evaluator, Evaluator):
            return 0
        return min(steps, self._cost(self.evaluator.episodes, self._longest_length))

    def for_pricing(self) -> float:
        """The steps that this process may take to set the last policy's prices. Its evaluation and test come after."""
        return _FOR_PRICING * self.for_verdict() / get_world_size()

    def for_checking_costs(self) -> float:
        """The steps that this process may take to play an earlier best policy again. The verdict keeps its fewest."""
        return min(self.for_verdict() / 3, max(0, self.for_verdict() - self._least_for_verdict)) / get_world_size()

    def for_verdict(self) -> float:
        """The steps that the verdict's test may take. Evaluation keys that the user wrote do not crowd it out."""
        trainer = self._plan.config.trainer
        is_default = not (self.keeps_episodes or {"eval_interval", "eval_max_steps"} & trainer.written())
        return self._verdicts_part(self._left() if is_default else max(self._left(), self._share() / 2))

    def _verdicts_part(self, steps: float) -> float:
        trained = training_steps(self._plan.config, self.source.schedule, self.source.position)
        return max(0, min(steps, trained, self.budget.spare))
