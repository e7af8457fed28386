"""The best policy so far of each seed, in one checkpoint that is named after its latest change."""

import logging
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.format import name_leaves
from border_jax.checkpoint.lookup import BEST, best_path
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.distributed import is_main_process
from border_jax.errors import DamagedCheckpoint
from border_jax.learner.state import AgentState, PolicyState
from border_jax.parallel.hosts import barrier
from border_jax.training.planning.inherit import without_optimizers
from border_jax.training.planning.plan import Plan
from border_jax.training.run_folder.folder import RunFolder
from border_jax.utils.files import set_aside

logger = logging.getLogger(__name__)

_STANDARD_ERRORS = 2.0
_FEWEST_EPISODES = 5  # Fewer say too little about the noise to excuse a lower score.


class Scores(NamedTuple):
    """One evaluation of all seeds."""

    means: list[float]
    returns: list[list[float]] | None = None  # By seed and episode. A user's evaluator gives none.
    cutoff: int | None = None  # Where episodes were cut off, if any was.
    excess: list[float] | None = None  # With constraints, how far each seed may be over them. It is 0 if it keeps them.


class Best:
    def __init__(self, plan: Plan, folder: RunFolder | None, identity: dict[str, Any]) -> None:
        self._plan, self._identity = plan, identity
        self.directory = folder and CheckpointDirectory(folder.path / BEST, publishing=folder.publishing)
        self.scores: list[float] | None = None
        self._steps: list[int] = []
        self._items: dict[str, Any] = {}
        self.returns: list[list[float]] | None = None  # By seed and episode, if the built-in evaluator gave them.
        self.cutoff: int | None = None  # Where its episodes were cut off, if any was.
        self.excess: list[float] | None = None
        self._highest: list[list[float]] | None = None  # The returns of the evaluation with the highest mean.

    @property
    def step(self) -> int:
        """The optimization step of its latest change."""
        return max(self._steps)

    @property
    def is_empty(self) -> bool:
        """Whether no policy has been kept yet."""
        return not self._items

    def is_from(self, step: int) -> bool:
        """Whether every seed's policy is that of this optimization step."""
        return set(self._steps) == {step}

    def restore(self) -> None:
        """Read it from disk rather than from the history, since `best` may be newer than the last checkpoint."""
        if not self.directory:
            return
        try:
            if path := best_path(self.directory.folder.parent):
                checkpoint = open_checkpoint(path)
                self._items = {item: checkpoint.read_arrays(item) for item in checkpoint.arrays}
                self.scores, self._steps = checkpoint.info["scores"], checkpoint.info["steps"]
                self.returns, self.cutoff = checkpoint.info.get("returns"), checkpoint.info.get("cutoff")
                self._highest = checkpoint.info.get("highest", self.returns)
                self.excess = checkpoint.info.get("excess")
        except DamagedCheckpoint as error:
            logger.warning("%s. The next evaluation takes its place.", error)
        barrier()  # All have read before the main process moves anything.
        if self.is_empty and is_main_process():
            for path in self.directory.steps().values():
                set_aside(path, "damaged")

    def policy(self, like: PolicyState) -> PolicyState | None:
        if not self._items:
            return None
        leaves = [self._items["policy"].get(name, leaf) for name, leaf in name_leaves(like).items()]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def rescore(self, scores: Scores | None) -> None:
        """Replace its scores by those of another evaluation. With None it has none, and the next offer wins."""
        self.scores, self.returns, self.cutoff, self.excess = scores or (None, None, None, None)
        self._highest = self.returns
        self._save(self.step)

    def replace_unscored(self, agent: AgentState, step: int) -> None:
        """Keep that policy for every seed, without a score."""
        self._items, self._steps = self._items_of(agent), [step] * len(self._steps)
        self.rescore(None)

    def _items_of(self, agent: AgentState) -> dict[str, Any]:
        policy = self._plan.learner.policy(agent)
        return {"policy": name_leaves(policy), "agent": without_optimizers(name_leaves(agent))}

    def _save(self, step: int) -> None:
        if self.directory and is_main_process():
            own = {"scores": self.scores, "steps": self._steps, "returns": self.returns, "cutoff": self.cutoff}
            self.directory.save(
                step, self._items, self._identity | own | {"highest": self._highest, "excess": self.excess}
            )

    def _leads(self, scores: Scores) -> np.ndarray:
        """How far each seed is ahead of its best, on the episodes that both evaluations played."""
        if not (scores.returns and self.returns):
            return np.subtract(scores.means, self.scores or -np.inf)
        return np.array([_lead(*pair) for pair in zip(scores.returns, self.returns, strict=True)])

    def _is_close_behind(self, scores: Scores) -> np.ndarray:
        """Whether chance can explain how far each seed is behind the highest evaluation so far.

        An averaged policy gets better with time, so it is then a safer bet than one that may only have been lucky.
        """
        if not (self._plan.config.agent.average_over and scores.returns and self._highest):
            return np.zeros(len(scores.means), bool)
        pairs = zip(scores.returns, self._highest, strict=True)
        return np.array([_lead(new, old) + _STANDARD_ERRORS * _standard_error(new, old) >= 0 for new, old in pairs])

    def offer(self, agent: AgentState, scores: Scores, step: int, stronger: list[int] | None = None) -> None:
        """Keep the policy of each seed that did at least as well as its best.

        Being closer to the limits goes first. Next comes a match against the best, by the sign of `stronger`.
        """
        # A tie goes to the later policy. After a resume, that may be the one that is already here.
        leads = self._leads(scores)
        better = (leads > 0) | (((leads == 0) | self._is_close_behind(scores)) & np.greater(step, self._steps or 0))
        closer = np.subtract(self.excess, scores.excess) if self.excess and scores.excess else np.zeros(len(better))
        closer = np.where(closer != 0, closer, stronger or 0)
        if not (better := np.where(closer != 0, closer > 0, better)).any():
            return
        self.excess = scores.excess and np.where(better, scores.excess, self.excess or 0).tolist()
        self.scores = np.where(better, scores.means, self.scores or 0).tolist()
        self._steps = np.where(better, step, self._steps or 0).tolist()
        if scores.returns and self.returns:
            each = zip(better, scores.returns, self.returns, strict=True)
            self.returns = [new if wins else old for wins, new, old in each]
        else:
            self.returns = scores.returns if better.all() else None
        if scores.returns and self._highest:
            triples = zip(closer, scores.returns, self._highest, strict=True)
            self._highest = [new if (gain or _lead(new, old)) >= 0 else old for gain, new, old in triples]
        else:
            self._highest = self.returns
        self.cutoff = scores.cutoff if better.all() else scores.cutoff or self.cutoff
        items = self._items_of(agent)
        if not better.all():
            items = {
                item: {
                    name: np.where(better.reshape(-1, *[1] * (old.ndim - 1)), items[item][name], old)
                    for name, old in arrays.items()
                }
                for item, arrays in self._items.items()
            }
        self._items = items
        self._save(step)


def _lead(new: list[float], old: list[float]) -> float:
    return float(np.mean(new[: len(old)]) - np.mean(old[: len(new)]))


def _standard_error(new: list[float], old: list[float]) -> float:
    """Return the standard error of the lead, but no more than a policy that is as steady as the old one could have.

    A few ruinous episodes widen their own error so much that they would be excused, however bad they were.
    """
    n_episodes = min(len(new), len(old))
    if n_episodes < _FEWEST_EPISODES:
        return 0.0
    paired = np.subtract(new[:n_episodes], old[:n_episodes]).std(ddof=1)
    return float(min(paired, np.sqrt(2) * np.std(old, ddof=1)) / np.sqrt(n_episodes))
