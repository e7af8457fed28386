"""The best policy so far of each seed, in one checkpoint that is named after its latest change."""

import logging
from typing import Any

import jax
import numpy as np

from border_jax.agents.learner import AgentState, PolicyState
from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.format import name_leaves
from border_jax.checkpoint.lookup import BEST, best_path
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.distributed import is_main_process
from border_jax.errors import DamagedCheckpoint
from border_jax.parallel.hosts import barrier
from border_jax.training.planning.inherit import without_optimizers
from border_jax.training.planning.plan import Plan
from border_jax.training.run_folder.folder import RunFolder
from border_jax.utils.files import set_aside

logger = logging.getLogger(__name__)


class Best:
    def __init__(self, plan: Plan, folder: RunFolder | None, identity: dict[str, Any]) -> None:
        self._plan, self._identity = plan, identity
        self.directory = folder and CheckpointDirectory(folder.path / BEST, publishing=folder.publishing)
        self.scores: list[float] | None = None
        self._steps: list[int] = []
        self._items: dict[str, Any] = {}
        self.unscored_step: int | None = None  # of one that an earlier start scored, perhaps in another way

    def restore(self) -> None:
        """From disk rather than from the history, since `best` may be newer than the last checkpoint."""
        if not self.directory:
            return
        try:
            if path := best_path(self.directory.folder.parent):
                checkpoint = open_checkpoint(path)
                self._items = {item: checkpoint.read_arrays(item) for item in checkpoint.arrays}
                self.scores, self._steps = checkpoint.info["scores"], checkpoint.info["steps"]
                self.unscored_step = max(self._steps)
        except DamagedCheckpoint as error:
            logger.warning("%s. The next evaluation takes its place.", error)
        barrier()  # all have read before the main process moves anything
        if self.scores is None and is_main_process():
            for path in self.directory.steps().values():
                set_aside(path, "damaged")

    def policy(self, like: PolicyState) -> PolicyState | None:
        if not self._items:
            return None
        leaves = [self._items["policy"].get(name, leaf) for name, leaf in name_leaves(like).items()]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def rescore(self, scores: list[float]) -> None:
        self.scores, self.unscored_step = scores, None
        self._save(max(self._steps))

    def _save(self, step: int) -> None:
        if self.directory and is_main_process():
            self.directory.save(step, self._items, {**self._identity, "scores": self.scores, "steps": self._steps})

    def offer(self, agent: AgentState, scores: list[float], step: int) -> None:
        # A tie goes to the later policy. After a resume, that may be the one that is already here.
        tied = np.equal(scores, self.scores or -np.inf) & np.greater(step, self._steps or 0)
        better = np.greater(scores, self.scores or -np.inf) | tied
        if not better.any():
            return
        self.scores = np.where(better, scores, self.scores or 0).tolist()
        self._steps = np.where(better, step, self._steps or 0).tolist()
        items = {
            "policy": name_leaves(self._plan.learner.policy(agent)),
            "agent": without_optimizers(name_leaves(agent)),
        }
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
