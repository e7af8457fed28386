"""Episodes of envs that start them by themselves. No seed brings such an episode back."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from border_jax.config import EnvConfig
from border_jax.envs.host_episodes import Episode, HostEpisodes, Identity, Outcome
from border_jax.spaces import Spec
from border_jax.spaces.extra import SKIPPED

logger = logging.getLogger(__name__)


class SameStepEpisodes(HostEpisodes):
    def snapshot(self) -> list[dict[str, Any]]:
        return [{"episode": episode.number} for episode in self.episodes]

    def resume(self, identities: Sequence[Identity], snapshots: Sequence[dict[str, Any]], replays: bool = True) -> bool:
        logger.info("%s starts new episodes: those that were open end as truncated", self._name)
        self.begin(self._all, identities, [snapshot["episode"] + 1 for snapshot in snapshots])
        return False


class NextStepEpisodes(SameStepEpisodes):
    """After its end a lane spends one step on resetting, which is marked as skipped."""

    def __init__(self, config: EnvConfig, spec: Spec, size: int) -> None:
        super().__init__(config, spec, size)
        self._blank = {name: extra.zeros() for name, extra in spec.info_extras.items()} | {SKIPPED: np.True_}

    def _restart(self, fresh: dict[int, Episode]) -> None:
        if self.envs.autoreset == "same step":  # as an env that did not declare it turns out to
            super()._restart(fresh)
            return
        for lane, episode in fresh.items():
            episode.obs, episode.length = self.episodes[lane].obs, -1  # the action that answers it is ignored

    def _outcome(self, episode: Episode, result: tuple[Any, ...]) -> Outcome:
        if episode.length < 0:
            return Outcome(self._playable(self._encode(result[0], None)), 0.0, False, None, self._blank)
        outcome = super()._outcome(episode, result)
        outcome.extras[SKIPPED] = np.False_
        return outcome


def collecting_episodes(config: EnvConfig, spec: Spec, size: int) -> HostEpisodes:
    kinds = {None: HostEpisodes, "same step": SameStepEpisodes, "next step": NextStepEpisodes}
    return kinds[spec.autoreset](config, spec, size)
