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

_MAX_ENVS = 16  # With more seeds than this, each seed has one.
_LONG_EPISODE = 5_000


class Played(NamedTuple):
    episode: int
    obs: Any
    raw: Any  # This is the same, as the env gave it.
    action: Any  # This is the env's own.
    outcome: Outcome


def episodes_at_a_time(config: EnvConfig, episodes: int, n_seeds: int) -> int:
    """How many of each seed's episodes are played side by side."""
    n_envs = 1 if config.single_instance else config.fixed_size or _MAX_ENVS
    return max(1, min(episodes, n_envs // n_seeds))


class Rollout:
    """Episode n of a seed and a stream is the same for every player. Each seed has as many envs."""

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
        rows = np.zeros((len(seeds), len(episodes), INFO + len(self._config.episode_figures)))
        for start in range(0, len(episodes), width):
            env_indices = [index for index in range(len(open_episodes)) if start + index % width < len(episodes)]
            identities = [(seeds[index // width], int(stream)) for index in env_indices]
            self.envs.begin(env_indices, identities, [episodes[start + index % width] for index in env_indices])
            act, length = player(self.envs), 0
            while env_indices and length < max_steps:
                if should_stop():
                    raise Abandoned
                env_indices, length = (
                    self._step(env_indices, act(env_indices), rows[:, start : start + width], watch),
                    length + 1,
                )
                if (
                    length == _LONG_EPISODE
                    and env_indices
                    and not (episodes[start] or self.envs.envs.max_episode_steps)
                ):
                    logger.info("Still at step %d of an episode. If it never ends, set env.max_episode_steps.", length)
            for index in env_indices:
                totals = open_episodes[index].totals
                rows[index // width, start + index % width, rows.shape[-1] - len(totals) :] = totals
                so_far = open_episodes[index].total_reward, open_episodes[index].length
                rows[index // width, start + index % width, [RETURN, LENGTH]] = so_far
        return rows

    def _step(self, env_indices: list[int], actions: list[Any], rows: np.ndarray, watch: Any) -> list[int]:
        """Returns the envs that go on."""
        episodes = self.envs.episodes
        before = [(episodes[index].obs, copied(episodes[index].raw) if watch else None) for index in env_indices]
        outcomes = self.envs.play(env_indices, actions)
        for index, (obs, raw), action, outcome in zip(env_indices, before, actions, outcomes, strict=True):
            if watch and episodes[index].was_active:
                watch(Played(episodes[index].number, obs, raw, action, outcome._replace(raw=copied(outcome.raw))))
            if outcome.summary:
                rows[divmod(index, self.width)] = outcome.summary
        return [index for index, outcome in zip(env_indices, outcomes, strict=True) if not outcome.summary]

    def close(self) -> None:
        self.envs.close()
