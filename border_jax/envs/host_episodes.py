"""Episodes of a batch of host envs, and how to get back into the middle of them.

Each episode starts from a seed that follows from the lane's identity and the episode's number.
That and the actions since then restore it, with no simulator pickled.
"""

import base64
import logging
import time
import traceback
import zlib
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.keys import episode_seed
from border_jax.core.types import Observation
from border_jax.envs.atari import LIFE_LOST
from border_jax.envs.kinds import open_envs
from border_jax.envs.protocol import HostEnvs
from border_jax.envs.watch import Abandoned, watched
from border_jax.errors import EnvError
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)
MAX_LOGGED_STEPS = 1_000_000
HOW_TO_REPEAT = "`reset` should call `super().reset(seed=seed)`, and every random number come from `self.np_random`"
_CONTRACT = (
    "In Gymnasium, `reset(*, seed=None, options=None)` returns (observation, info), and `step(action)` returns "
    "(observation, reward, terminated, truncated, info)."
)
_REHEARSAL_STEPS = 5
_SECONDS_BETWEEN_NOTICES = 5.0
Identity = tuple[int, ...]


class Outcome(NamedTuple):
    next_obs: Observation
    reward: float
    terminated: bool
    summary: tuple[float, ...] | None  # as `Step.episode`, if the episode ended
    extras: dict[str, np.ndarray]


@dataclass(slots=True)
class Episode:
    identity: Identity
    number: int
    obs: Observation = None  # what the policy sees next
    length: int = 0
    total_reward: float = 0.0
    actions: bytearray = field(default_factory=bytearray)

    def fingerprint(self) -> list[int]:
        parts = [np.array([self.total_reward, self.length]), *jax.tree.leaves(self.obs)]
        return [zlib.crc32(part.tobytes()) for part in parts]


class HostEpisodes:
    """A call that fails changes no episode, so a snapshot is always of the last step that all lanes took."""

    def __init__(self, config: EnvConfig, spec: Spec, size: int) -> None:
        self._config, self._spec, self._name, self._extras = config, spec, config.name, spec.info_extras
        with watched(self._name):
            self.envs: HostEnvs = open_envs(config, spec, size)
        self.episodes = [Episode((), 0)] * size
        self._life_loss_ends = bool(config.atari and config.atari.terminal_on_life_loss)
        self._stack = spec.observation.stack_shape
        self._shapes = [part.shape[len(self._stack) :] for part in jax.tree.leaves(spec.observation.zeros())]
        first, *others = spec.observation.fields
        needs_work = others or first.path or first.categories or self._stack
        self._as_stored = None if needs_work or [first.shape] != self._shapes else (first.shape, np.dtype(first.dtype))
        self._all = range(size)

    def begin(self, lanes: Sequence[int], identities: Sequence[Identity], numbers: Sequence[int]) -> None:
        for lane, episode in zip(lanes, self._reset(lanes, list(map(Episode, identities, numbers))), strict=True):
            self.episodes[lane] = episode

    def step(self, lanes: Sequence[int], actions: Any) -> list[Outcome]:
        outcomes = self._step(lanes, actions)
        self._remember(lanes, actions, outcomes)
        return outcomes

    def step_or_restart(self, actions: Any) -> list[Outcome]:
        """All lanes step, and those whose episode ended start the next."""
        outcomes = self._step(self._all, actions)
        fresh = {}
        for lane, outcome in enumerate(outcomes):
            if outcome.summary:
                fresh[lane] = Episode(self.episodes[lane].identity, self.episodes[lane].number + 1)
        if fresh:
            self._reset(list(fresh), list(fresh.values()))
        self._remember(self._all, actions, outcomes)
        for lane, episode in fresh.items():
            self.episodes[lane] = episode
        return outcomes

    def snapshot(self) -> list[dict[str, Any]]:
        return [
            {
                "episode": episode.number,
                "actions": base64.b64encode(episode.actions).decode() if episode.length <= MAX_LOGGED_STEPS else None,
                "fingerprint": episode.fingerprint(),
            }
            for episode in self.episodes
        ]

    def resume(self, identities: Sequence[Identity], snapshots: Sequence[dict[str, Any]]) -> bool:
        """Whether every env came back to where it was. One that did not starts its next episode."""
        example = self._spec.action.zeros()
        logs = [
            np.frombuffer(base64.b64decode(snapshot["actions"] or ""), example.dtype).reshape(-1, *example.shape)
            for snapshot in snapshots
        ]
        self.begin(self._all, identities, [snapshot["episode"] for snapshot in snapshots])
        ended: set[int] = set()
        longest, noticed = max(map(len, logs)), time.monotonic()
        for step in range(longest):
            if playing := [lane for lane in self._all if step < len(logs[lane]) and lane not in ended]:
                outcomes = self.step(playing, [logs[lane][step] for lane in playing])
                ended |= {lane for lane, outcome in zip(playing, outcomes, strict=True) if outcome.summary}
            if time.monotonic() - noticed > _SECONDS_BETWEEN_NOTICES:
                noticed = time.monotonic()
                logger.info("Replaying the open episode of %s: step %s of %s", self._name, f"{step:,}", f"{longest:,}")
        lost = [i for i in self._all if i in ended or self.episodes[i].fingerprint() != snapshots[i]["fingerprint"]]
        self.begin(lost, [identities[lane] for lane in lost], [snapshots[lane]["episode"] + 1 for lane in lost])
        return not lost

    def close(self) -> None:
        with suppress(Abandoned), watched(self._name, optional=False):
            self.envs.close()

    def _reset(self, lanes: Sequence[int], episodes: list[Episode]) -> list[Episode]:
        if not episodes:
            return episodes
        seeds, episode = [episode_seed(episode.identity, episode.number) for episode in episodes], episodes[0]
        try:
            with watched(self._name):
                observations = iter(self.envs.reset(lanes, seeds))
                for episode in episodes:
                    episode.obs = self._encode(next(observations), None)
        except (Exception, SystemExit) as error:
            raise self._failure("at the reset", episode) from error
        return episodes

    def _step(self, lanes: Sequence[int], actions: Any) -> list[Outcome]:
        outcomes, episode = [], self.episodes[lanes[0]]
        try:
            with watched(self._name):
                results = iter(self.envs.step(lanes, list(map(self._spec.action.to_env, actions))))
                for lane in lanes:
                    episode = self.episodes[lane]
                    outcomes.append(self._outcome(episode, next(results)))
        except (Exception, SystemExit) as error:
            raise self._failure(f"at step {episode.length + 1}", episode) from error
        return outcomes

    def _outcome(self, episode: Episode, result: tuple[Any, ...]) -> Outcome:
        obs, reward, terminated, truncated, info = result
        reward, summary = reward.item() if isinstance(reward, np.ndarray) else float(reward), None
        if terminated or truncated:
            figures = (float(_entry(info, key, "env.info_keys")) for key in self._config.info_keys)
            summary = (1, episode.total_reward + reward, episode.length + 1, *figures)
        extras = {}
        for name, extra in self._extras.items():
            extras[name] = np.array(_entry(info, extra.info, f"the extra {name}"), extra.dtype).reshape(extra.shape)
        terminated = bool(terminated or (self._life_loss_ends and info[LIFE_LOST]))
        return Outcome(self._encode(obs, episode.obs), reward, terminated, summary, extras)

    def _remember(self, lanes: Sequence[int], actions: Any, outcomes: list[Outcome]) -> None:
        for index, outcome in enumerate(outcomes):
            episode = self.episodes[lanes[index]]
            episode.obs = outcome.next_obs
            episode.length += 1
            episode.total_reward += outcome.reward
            if episode.length <= MAX_LOGGED_STEPS:
                episode.actions += actions[index].tobytes()

    def _encode(self, obs: Any, before: Observation) -> Observation:
        if type(obs) is np.ndarray and (obs.shape, obs.dtype) == self._as_stored:
            return obs.copy()  # the usual case; the general one is a noticeable part of a small step
        encoded = self._spec.observation.encode(obs)
        shapes = [encoded[name].shape for name in sorted(encoded)] if isinstance(encoded, dict) else [encoded.shape]
        if shapes != self._shapes:
            found, wanted = next(pair for pair in zip(shapes, self._shapes, strict=True) if pair[0] != pair[1])
            raise ValueError(f"the observation has shape {found}, but its space has {wanted}")
        if not self._stack:
            return encoded
        if before is None:
            return jax.tree.map(lambda frame: np.stack([frame] * self._stack[0]), encoded)
        return jax.tree.map(lambda old, frame: np.concatenate([old[1:], frame[None]]), before, encoded)

    def _failure(self, when: str, episode: Episode) -> EnvError:
        where = f"{self._name} failed {when} of episode {episode.number}"
        never_worked = episode.number == episode.length == 0
        return EnvError(f"{where}:\n{traceback.format_exc()}{_CONTRACT if never_worked else ''}".rstrip())


def _entry(info: dict[str, Any], key: Any, asker: str) -> Any:
    if key not in info:
        raise KeyError(f"{asker} names {key!r}, but the last step's info has {sorted(info)}")
    return info[key]


def repeats(config: EnvConfig, spec: Spec) -> bool:
    """Rehearse a resume: play a few steps, and see whether a new env comes back to the same place."""
    config = config.replace(subprocess=False)
    with closing(HostEpisodes(config, spec, 1)) as played:
        played.begin([0], [(0,)], [0])
        for _ in range(_REHEARSAL_STEPS):
            played.step_or_restart(spec.action.zeros()[None])
    with closing(HostEpisodes(config, spec, 1)) as resumed:
        return resumed.resume([(0,)], played.snapshot())
