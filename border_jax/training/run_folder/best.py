"""The best policy so far of each seed, in one checkpoint that is named after its latest change."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from border_jax.agents.learner import AgentState
from border_jax.checkpoint.directory import CheckpointDirectory, set_aside
from border_jax.checkpoint.format import Checkpoint, name_leaves
from border_jax.checkpoint.lookup import BEST, best_path
from border_jax.distributed import is_main_process
from border_jax.errors import CheckpointError
from border_jax.parallel.hosts import exchange
from border_jax.training.planning.inherit import without_optimizers
from border_jax.training.planning.plan import Plan

logger = logging.getLogger(__name__)


class Best:
    def __init__(self, plan: Plan, folder: Path | None, identity: dict[str, Any]) -> None:
        self._plan, self._identity = plan, identity
        self.directory = folder and CheckpointDirectory(folder / BEST)
        self.scores: list[float] | None = None
        self._steps: list[int] = []
        self._items: dict[str, Any] = {}

    def restore(self) -> None:
        """From disk rather than from the history, since `best` may be newer than the last checkpoint."""
        if not self.directory:
            return
        try:
            if path := best_path(self.directory.folder.parent):
                checkpoint = Checkpoint.open(path)
                self._items = {item: checkpoint.read_arrays(item) for item in checkpoint.arrays}
                self.scores, self._steps = checkpoint.info["scores"], checkpoint.info["steps"]
        except CheckpointError as error:
            logger.warning("%s. The next evaluation takes its place.", error)
        exchange(None)  # all have read before the main process moves anything
        if self.scores is None and is_main_process():
            for path in self.directory.steps().values():
                set_aside(path, "damaged")

    def offer(self, agent: AgentState, scores: list[float], step: int) -> None:
        better = np.greater(scores, self.scores or -np.inf)
        if not better.any():
            return
        self.scores = np.where(better, scores, self.scores or 0).tolist()
        self._steps = np.where(better, step, self._steps or 0).tolist()
        if not self.directory:
            return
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
        self.directory.save(step, items, {**self._identity, "scores": self.scores, "steps": self._steps})
