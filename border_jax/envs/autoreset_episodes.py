"""Episodes of envs that start them by themselves. No seed brings such an episode back."""

import logging
from collections.abc import Sequence
from typing import Any

from border_jax.config import EnvConfig
from border_jax.envs.host_episodes import Episode, HostEpisodes, Identity
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)


class SameStepEpisodes(HostEpisodes):
    def snapshot(self) -> list[dict[str, Any]]:
        return [{"episode": episode.number} for episode in self.episodes]

    def resume(self, identities: Sequence[Identity], snapshots: Sequence[dict[str, Any]], replays: bool = True) -> bool:
        logger.info("%s starts new episodes: those that were open end as truncated", self._name)
        self.begin(self._all, identities, [snapshot["episode"] + 1 for snapshot in snapshots])
        return False


class NextStepEpisodes(SameStepEpisodes):
    """After its end an env spends one step on resetting, and so sits that step out."""

    def _restart(self, fresh: dict[int, Episode]) -> None:
        if self.envs.autoreset == "same step":  # An env that did not declare its mode may turn out so.
            super()._restart(fresh)
            return
        for index, episode in fresh.items():
            episode.obs = self.episodes[index].obs
            episode.is_resetting = True  # Its next action is ignored.

    def _was_idle(self, episode: Episode, info: dict[str, Any]) -> bool:
        return episode.is_resetting


def collecting_episodes(config: EnvConfig, spec: Spec, size: int) -> HostEpisodes:
    kinds = {None: HostEpisodes, "same step": SameStepEpisodes, "next step": NextStepEpisodes}
    return kinds[spec.autoreset](config, spec, size)
