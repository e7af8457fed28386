"""Episodes of a batch of host envs, and how to get back into the middle of them.

Each episode starts from a seed that follows from the env's identity and the episode's number.
That and the actions since then restore it, with no simulator pickled. The env may be a real device, so an old action
is sent again only in answer to the very observation that it answered at first.
"""

import base64
import logging
import time
import traceback
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.keys import episode_seed
from border_jax.core.types import Observation
from border_jax.envs import global_generators
from border_jax.envs.atari import LIFE_LOST
from border_jax.envs.kinds import open_envs
from border_jax.envs.mistakes import LOSSY_CAST, NO_LEGAL_ACTION
from border_jax.envs.protocol import ACTIVE_KEY, HostEnvs
from border_jax.envs.step_count import StepCount
from border_jax.envs.watch import Abandoned, watched
from border_jax.errors import EnvError, EnvTimeout
from border_jax.spaces import Spec
from border_jax.spaces.extra import ACTIVE
from border_jax.spaces.observation import changes_in_cast

logger = logging.getLogger(__name__)
MAX_LOGGED_STEPS = 1_000_000
HOW_TO_REPEAT = "`reset` should call `super().reset(seed=seed)`, and every random number come from `self.np_random`"
_CONTRACT = (
    "In Gymnasium, `reset(*, seed=None, options=None)` returns (observation, info), and `step(action)` returns "
    "(observation, reward, terminated, truncated, info)."
)
_SECONDS_BETWEEN_NOTICES = 5.0
Identity = tuple[int, ...]


class Outcome(NamedTuple):
    next_obs: Observation
    reward: float
    terminated: bool
    summary: tuple[float, ...] | None  # If the episode ended, this is as in `Step.episode`.
    extras: dict[str, Any]
    raw: Any = None  # This is `next_obs` as the env gave it, which its next call may overwrite.
    totals: tuple[float, ...] = ()  # The episode's `info_totals` so far.


@dataclass(slots=True)
class Episode:
    identity: Identity
    number: int
    obs: Observation = None  # The policy sees this next.
    raw: Any = None  # This is `obs` as the env gave it.
    length: int = 0
    total_reward: float = 0.0
    totals: tuple[float, ...] = ()
    last_reward: float = 0.0
    was_active: bool = True  # Whether it took part in the latest step.
    is_resetting: bool = False  # Whether the env will spend its next step on the reset.
    actions: bytearray = field(default_factory=bytearray)
    answered: bytearray = field(default_factory=bytearray)  # The checksum of the observation before each action.

    def fingerprint(self) -> list[int]:
        parts = [np.array([self.total_reward, self.length]), *jax.tree.leaves(self.obs)]
        return [zlib.crc32(part.tobytes()) for part in parts]


def checksum(obs: Observation) -> bytes:
    """Four bytes that tell one observation from another."""
    total = 0
    for part in [obs[name] for name in sorted(obs)] if isinstance(obs, dict) else (obs,):
        total = zlib.crc32(part.tobytes(), total)
    return total.to_bytes(4, "little")


def logged_actions(spec: Spec, snapshot: dict[str, Any]) -> np.ndarray:
    """The actions of the episode that was open in that env's snapshot."""
    example = spec.action.zeros()
    return np.frombuffer(base64.b64decode(snapshot.get("actions") or ""), example.dtype).reshape(-1, *example.shape)


class HostEpisodes:
    """A call that fails changes no episode, so a snapshot is always of the last step that all envs took."""

    def __init__(self, config: EnvConfig, spec: Spec, size: int, count: StepCount | None = None) -> None:
        self._config, self._spec, self._name, self._extras = config, spec, config.name, spec.info_extras
        self.count = count or StepCount()
        with watched(self._name):
            self.envs: HostEnvs = open_envs(config, spec, size)
        self.episodes = [Episode((), 0)] * size
        self._life_loss_ends = bool(config.atari and config.atari.terminal_on_life_loss)
        self._stack = spec.observation.stack_shape
        self._shapes = [part.shape[len(self._stack) :] for part in jax.tree.leaves(spec.observation.zeros())]
        first, *others = spec.observation.fields
        needs_work = others or first.offset or first.path or first.categories or spec.observation.mask
        self._as_stored = None if needs_work or [first.shape] != self._shapes else (first.shape, np.dtype(first.dtype))
        self._all = range(size)

    def begin(self, env_indices: Sequence[int], identities: Sequence[Identity], numbers: Sequence[int]) -> None:
        for env_index, episode in zip(
            env_indices, self._reset(self.envs.reset, env_indices, list(map(Episode, identities, numbers))), strict=True
        ):
            self.episodes[env_index] = episode

    def step(self, env_indices: Sequence[int], actions: Any) -> list[Outcome]:
        outcomes = self._step(env_indices, list(map(self._spec.action.to_env, actions)))
        self._remember(env_indices, actions, outcomes)
        return outcomes

    def play(self, env_indices: Sequence[int], env_actions: list[Any]) -> list[Outcome]:
        """Step with the env's own actions. Such an episode cannot be brought back."""
        outcomes = self._step(env_indices, env_actions)
        self._remember(env_indices, None, outcomes)
        return outcomes

    def step_or_restart(self, actions: Any) -> list[Outcome]:
        """All envs step, and those whose episode ended start the next."""
        outcomes = self._step(self._all, list(map(self._spec.action.to_env, actions)))
        fresh = {}
        for env_index, outcome in enumerate(outcomes):
            if outcome.summary:
                fresh[env_index] = Episode(self.episodes[env_index].identity, self.episodes[env_index].number + 1)
        if fresh:
            self._restart(fresh)
        self._remember(self._all, actions, outcomes)
        for env_index, episode in fresh.items():
            self.episodes[env_index] = episode
        return outcomes

    def _restart(self, fresh: dict[int, Episode]) -> None:
        self._reset(self.envs.restart, list(fresh), list(fresh.values()))

    def snapshot(self) -> list[dict[str, Any]]:
        return [
            {
                "episode": episode.number,
                "actions": base64.b64encode(episode.actions).decode() if episode.length <= MAX_LOGGED_STEPS else None,
                "answered": base64.b64encode(episode.answered).decode(),
                "fingerprint": episode.fingerprint(),
            }
            for episode in self.episodes
        ]

    def resume(self, identities: Sequence[Identity], snapshots: Sequence[dict[str, Any]], replays: bool = True) -> bool:
        """Whether every env came back to where it was. One that did not starts its next episode.

        Unless it `replays`, no old action is sent, and none comes back.
        """
        lost = self.replay(identities, snapshots) if replays else list(self._all)
        self.begin(
            lost,
            [identities[env_index] for env_index in lost],
            [snapshots[env_index]["episode"] + 1 for env_index in lost],
        )
        return not lost

    def replay(
        self, identities: Sequence[Identity], snapshots: Sequence[dict[str, Any]], may_end: bool = False
    ) -> list[int]:
        """Play the open episodes again, each for as long as it goes as it did. Returns the envs that did not.

        With `may_end`, an episode's last logged action may be the one that ended it.
        """
        logs = [logged_actions(self._spec, snapshot) for snapshot in snapshots]
        answered = [base64.b64decode(snapshot.get("answered") or "") for snapshot in snapshots]

        def sees_the_same(env_index: int) -> bool:
            episode = self.episodes[env_index]
            return checksum(episode.obs) == answered[env_index][len(episode.answered) : len(episode.answered) + 4]

        lost: set[int] = set()
        longest, noticed = max(map(len, logs)), time.monotonic()
        # All end together, since the envs of a vector env cannot stand still.
        for step in range(longest + 1):
            starting = [env_index for env_index in self._all if len(logs[env_index]) == longest - step]
            self.begin(starting, [identities[i] for i in starting], [snapshots[i]["episode"] for i in starting])
            due = [
                env_index
                for env_index in self._all
                if 0 < longest - step <= len(logs[env_index]) and env_index not in lost
            ]
            lost |= {env_index for env_index in due if answered[env_index] and not sees_the_same(env_index)}
            if playing := [env_index for env_index in due if env_index not in lost]:
                outcomes = self.step(playing, [logs[env_index][step - longest] for env_index in playing])
                if not (may_end and step == longest - 1):
                    lost |= {env_index for env_index, outcome in zip(playing, outcomes, strict=True) if outcome.summary}
            if time.monotonic() - noticed > _SECONDS_BETWEEN_NOTICES:
                noticed = time.monotonic()
                logger.info("Replaying the open episode of %s: step %s of %s", self._name, f"{step:,}", f"{longest:,}")
        return [i for i in self._all if i in lost or self.episodes[i].fingerprint() != snapshots[i]["fingerprint"]]

    def close(self) -> None:
        with suppress(Abandoned), watched(self._name, optional=False):
            self.envs.close()

    def _reset(
        self, reset: Callable[..., Iterable[Any]], env_indices: Sequence[int], episodes: list[Episode]
    ) -> list[Episode]:
        if not episodes:
            return episodes
        if self._config.single_instance:  # Evaluation may borrow it now, and the reset is then made again.
            self.generators_before_reset = global_generators.current_states()
        seeds, episode = [episode_seed(episode.identity, episode.number) for episode in episodes], episodes[0]
        if team := self._spec.team:  # A seed then also says whose seat it is, where they take turns.
            count = len(team.agents)
            seeds = [
                seed // (2 * count) * count + own.number % count for seed, own in zip(seeds, episodes, strict=True)
            ]
        try:
            with watched(self._name):
                observations = iter(reset(env_indices, seeds))
                for episode in episodes:
                    episode.raw = next(observations)
                    episode.obs = self._playable(self._encode(episode.raw, None))
        except (Exception, SystemExit) as error:
            raise self._failure("at the reset", episode, error) from error
        return episodes

    def _step(self, env_indices: Sequence[int], env_actions: list[Any]) -> list[Outcome]:
        outcomes, episode = [], self.episodes[env_indices[0]]
        self.count.add(self.envs.cost_of_step(env_indices))
        try:
            with watched(self._name):
                results = iter(self.envs.step(env_indices, env_actions))
                for env_index in env_indices:
                    episode = self.episodes[env_index]
                    outcomes.append(self._outcome(episode, next(results)))
        except (Exception, SystemExit) as error:
            raise self._failure(f"at step {episode.length + 1}", episode, error) from error
        return outcomes

    def _outcome(self, episode: Episode, result: tuple[Any, ...]) -> Outcome:
        raw, reward, terminated, truncated, info = result
        if self._spec.may_idle and self._was_idle(episode, info):
            obs = episode.obs if episode.length else self._encode(raw, None)
            blank = {name: extra.zeros() for name, extra in self._extras.items()} | {ACTIVE: np.False_}
            return Outcome(obs, 0.0, False, None, blank, episode.raw if episode.length else raw, episode.totals)
        totals = self._totals(episode, info) if self._config.info_totals else ()
        reward, summary = reward.item() if isinstance(reward, np.ndarray) else float(reward), None
        if terminated or truncated:
            figures = (float(_entry(info, key, "env.info_keys")) for key in self._config.info_keys)
            summary = (1, episode.total_reward + reward, episode.length + 1, *figures, *totals)
        extras: dict[str, Any] = {ACTIVE: np.True_} if self._spec.may_idle else {}
        for name, extra in self._extras.items():
            if changes_in_cast(value := _entry(info, extra.info, f"the extra {name}"), extra.dtype):
                raise ValueError(f"its info has {value} for {extra.info!r}, but the extra {name} is {extra.dtype}")
            extras[name] = np.array(value, extra.dtype).reshape(extra.shape)
        terminated = bool(terminated or (self._life_loss_ends and info[LIFE_LOST]))
        obs = self._encode(raw, episode.obs)
        return Outcome(obs if summary else self._playable(obs), reward, terminated, summary, extras, raw, totals)

    def _was_idle(self, episode: Episode, info: dict[str, Any]) -> bool:
        return self.envs.may_idle and not _entry(info, ACTIVE_KEY, "may_idle")

    def _totals(self, episode: Episode, info: dict[str, Any]) -> tuple[float, ...]:
        values = (float(_entry(info, key, "constraints or env.info_totals")) for key in self._config.info_totals)
        return tuple(total + value for total, value in zip_longest(episode.totals, values, fillvalue=0.0))

    def _playable(self, obs: Observation) -> Observation:
        observation = self._spec.observation
        if observation.mask and not self._spec.discrete.has_legal(observation.without_mask(obs)[1]):
            raise ValueError(NO_LEGAL_ACTION)
        return obs

    def _remember(self, env_indices: Sequence[int], actions: Any, outcomes: list[Outcome]) -> None:
        for index, outcome in enumerate(outcomes):
            episode = self.episodes[env_indices[index]]
            episode.was_active, episode.is_resetting = bool(outcome.extras.get(ACTIVE, True)), False
            episode.length += episode.was_active
            if actions is not None and episode.length <= MAX_LOGGED_STEPS:
                episode.actions += actions[index].tobytes()
                episode.answered += checksum(episode.obs)
            episode.obs, episode.raw, episode.last_reward = outcome.next_obs, outcome.raw, outcome.reward
            episode.total_reward, episode.totals = episode.total_reward + outcome.reward, outcome.totals

    def encode(self, obs: Any) -> Observation:
        """Return one more observation of these envs as it is stored."""
        return self._encode(obs, None)

    def _encode(self, obs: Any, before: Observation) -> Observation:
        if type(obs) is np.ndarray and (obs.shape, obs.dtype) == self._as_stored:
            # The usual case; the general one is a noticeable part of a small step.
            return self._stacked(before, obs) if self._stack else obs.copy()
        encoded = self._spec.observation.encode(obs)
        if self._spec.observation.lost_in_encoding(obs):
            raise ValueError(LOSSY_CAST)
        shapes = [encoded[name].shape for name in sorted(encoded)] if isinstance(encoded, dict) else [encoded.shape]
        if shapes != self._shapes:
            found, wanted = next(pair for pair in zip(shapes, self._shapes, strict=True) if pair[0] != pair[1])
            raise ValueError(f"the observation has shape {found}, but its space has {wanted}")
        if not self._stack:
            return encoded
        if isinstance(encoded, dict):
            return {name: self._stacked(before and before[name], encoded[name]) for name in sorted(encoded)}
        return self._stacked(before, encoded)

    def _stacked(self, older: np.ndarray | None, frame: np.ndarray) -> np.ndarray:
        return np.stack([frame] * self._stack[0]) if older is None else np.concatenate([older[1:], frame[None]])

    def _failure(self, when: str, episode: Episode, error: BaseException) -> EnvError:
        where = f"{self._name} failed {when} of episode {episode.number}"
        if isinstance(error, EnvTimeout):
            return EnvTimeout(f"{where}: {error}")
        hint = _CONTRACT if episode.number == episode.length == 0 and _breaks_contract(error) else ""
        return EnvError(f"{where}:\n{traceback.format_exc()}{hint}".rstrip())


def _breaks_contract(error: BaseException) -> bool:
    """A call that does not fit fails in its caller, and so never in the env's own code."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__", "")
    in_caller = module.startswith(("border_jax.", "gymnasium.")) and not module.startswith("gymnasium.envs")
    return in_caller and (isinstance(error, TypeError) or "unpack" in str(error))


def _entry(info: dict[str, Any], key: Any, asker: str) -> Any:
    if key not in info:
        raise KeyError(f"{asker} names {key!r}, but the last step's info has {sorted(info)}")
    return info[key]
