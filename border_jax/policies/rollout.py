"""Whole episodes of any player, a batch at a time. Scores, datasets and videos all come from here."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.keys import Stream
from border_jax.core.types import INFO, LENGTH, RETURN
from border_jax.envs.host_episodes import HostEpisodes, Outcome
from border_jax.envs.step_count import StepCount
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


def episodes_at_a_time(config: EnvConfig, episodes: int, n_seeds: int) -> int:
    """How many of each seed's episodes are played side by side."""
    n_envs = 1 if config.single_instance else config.fixed_size or _MAX_ENVS
    return max(1, min(episodes, n_envs // n_seeds))


class Rollout:
    """Episode n of a seed and a stream is the same for every player. Each seed has as many lanes."""

    def __init__(
        self, config: EnvConfig, spec: Spec, episodes: int, n_seeds: int = 1, count: StepCount | None = None
    ) -> None:
        """Make envs for up to so many `episodes` at a time. Their steps are added to `count`."""
        self._config, self.width = config, episodes_at_a_time(config, episodes, n_seeds)
        self.envs = HostEpisodes(config, spec, n_seeds * self.width, count)

    def play(
        self,
        player: Player,
        seeds: Sequence[int],
        stream: Stream,
        episodes: range,
        max_steps: int,
        watch: Callable[[Played], object] | None = None,
        should_stop: Callable[[], object] = bool,
    ) -> np.ndarray:
        """Play the episodes of those numbers. Returns `[seed, episode]` rows as in `Step.episode`."""
        width, open_episodes = self.width, self.envs.episodes
        rows = np.zeros((len(seeds), len(episodes), INFO + len(self._config.info_keys)))
        for start in range(0, len(episodes), width):
            lanes = [lane for lane in range(len(open_episodes)) if start + lane % width < len(episodes)]
            identities = [(seeds[lane // width], int(stream)) for lane in lanes]
            self.envs.begin(lanes, identities, [episodes[start + lane % width] for lane in lanes])
            act, length = player(self.envs), 0
            while lanes and length < max_steps:
                if should_stop():
                    raise Abandoned
                lanes, length = self._step(lanes, act(lanes), rows[:, start : start + width], watch), length + 1
                if length == _LONG_EPISODE and lanes and not (episodes[start] or self.envs.envs.max_episode_steps):
                    logger.info("Still at step %d of an episode. If it never ends, set env.max_episode_steps.", length)
            for lane in lanes:
                so_far = open_episodes[lane].total_reward, length
                rows[lane // width, start + lane % width, [RETURN, LENGTH]] = so_far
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
                rows[divmod(lane, self.width)] = outcome.summary
        return [lane for lane, outcome in zip(lanes, outcomes, strict=True) if not outcome.summary]

    def close(self) -> None:
        self.envs.close()
