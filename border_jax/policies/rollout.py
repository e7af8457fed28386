"""Whole episodes of any player, a batch at a time. Scores, datasets and videos all come from here."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.keys import Stream
from border_jax.core.types import INFO, LENGTH, RETURN
from border_jax.envs.host_episodes import HostEpisodes, Outcome
from border_jax.envs.watch import Abandoned
from border_jax.policies.players import Player, copied
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)

_MAX_ENVS = 16  # or one for each seed
_LONG_EPISODE = 5_000


class Played(NamedTuple):
    episode: int
    obs: Any
    raw: Any  # the same, as the env gave it
    action: Any  # the env's
    outcome: Outcome


class Rollout:
    """Episode n of a seed and a stream is the same for every player. Each seed has as many lanes."""

    def __init__(self, config: EnvConfig, spec: Spec, episodes: int, max_steps: int, n_seeds: int = 1) -> None:
        self._config, self._episodes, self._max_steps = config, episodes, max_steps
        self._width = max(1, min(episodes, (1 if config.single_instance else _MAX_ENVS) // n_seeds))
        self.envs = HostEpisodes(config, spec, n_seeds * self._width)

    def play(
        self,
        player: Player,
        seeds: Sequence[int],
        stream: Stream,
        watch: Callable[[Played], object] | None = None,
        should_stop: Callable[[], object] = bool,
    ) -> np.ndarray:
        """`[seed, episode]` rows as in `Step.episode`."""
        width, episodes = self._width, self.envs.episodes
        rows = np.zeros((len(seeds), self._episodes, INFO + len(self._config.info_keys)))
        for start in range(0, self._episodes, width):
            lanes = [lane for lane in range(len(episodes)) if start + lane % width < self._episodes]
            identities = [(seeds[lane // width], int(stream)) for lane in lanes]
            self.envs.begin(lanes, identities, [start + lane % width for lane in lanes])
            act, length = player(self.envs), 0
            while lanes and length < self._max_steps:
                if should_stop():
                    raise Abandoned
                lanes, length = self._step(lanes, act(lanes), rows[:, start : start + width], watch), length + 1
                if length == _LONG_EPISODE and lanes and not (start or self.envs.envs.max_episode_steps):
                    logger.info("Still at step %d of an episode. If it never ends, set env.max_episode_steps.", length)
            for lane in lanes:
                rows[lane // width, start + lane % width, [RETURN, LENGTH]] = episodes[lane].total_reward, length
        return rows

    def _step(self, lanes: list[int], actions: list[Any], rows: np.ndarray, watch: Any) -> list[int]:
        """Returns the lanes that go on."""
        episodes = self.envs.episodes
        before = [(episodes[lane].obs, copied(episodes[lane].raw) if watch else None) for lane in lanes]
        outcomes = self.envs.play(lanes, actions)
        for lane, (obs, raw), action, outcome in zip(lanes, before, actions, outcomes, strict=True):
            if watch:
                watch(Played(episodes[lane].number, obs, raw, action, outcome._replace(raw=copied(outcome.raw))))
            if outcome.summary:
                rows[divmod(lane, self._width)] = outcome.summary
        return [lane for lane, outcome in zip(lanes, outcomes, strict=True) if not outcome.summary]

    def close(self) -> None:
        self.envs.close()
