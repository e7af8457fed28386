"""Episodes of one Gymnasium environment, and how to get back into the middle of one.

Each episode starts from a seed that follows from the lane's identity and the episode's number.
That and the actions since then restore it, with no simulator pickled.
"""

import base64
import traceback
import zlib
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.keys import episode_seed
from border_jax.core.types import Observation
from border_jax.envs.atari import LIFE_LOST
from border_jax.envs.make import make_host_env
from border_jax.errors import EnvError
from border_jax.spaces import Spec

MAX_LOGGED_STEPS = 1_000_000
HOW_TO_REPEAT = "`reset` should call `super().reset(seed=seed)`, and every random number come from `self.np_random`"
_CONTRACT = (
    "In Gymnasium, `reset(*, seed=None, options=None)` returns (observation, info), and `step(action)` returns "
    "(observation, reward, terminated, truncated, info)."
)
_REHEARSAL_STEPS = 5


class Outcome(NamedTuple):
    next_obs: Observation
    reward: float
    terminated: bool
    summary: tuple[float, ...] | None  # as `Step.episode`, if the episode ended


class HostLane:
    def __init__(self, config: EnvConfig, spec: Spec) -> None:
        self.env = make_host_env(config)
        self._config, self._spec = config, spec
        self._life_loss_ends = bool(config.atari and config.atari.terminal_on_life_loss)
        self._shapes = [part.shape for part in jax.tree.leaves(spec.observation.zeros())]
        self._identity: tuple[int, ...] = ()
        self._episode = self._length = 0
        self._return = 0.0
        self._actions = bytearray()
        self._obs: Observation = None

    def begin(self, identity: tuple[int, ...], episode: int) -> Observation:
        self._identity, self._episode = identity, episode
        self._length, self._return = 0, 0.0
        self._actions.clear()
        try:
            obs, _ = self.env.reset(seed=episode_seed(identity, episode))
            self._obs = self._encode(obs)
        except Exception as error:
            raise self._failure("at the reset") from error
        return self._obs

    def step(self, action: np.ndarray) -> Outcome:
        self._length += 1
        if self._length <= MAX_LOGGED_STEPS:
            self._actions += action.tobytes()
        try:
            obs, reward, terminated, truncated, info = self.env.step(self._spec.action.to_env(action))
            self._obs = self._encode(obs)
            reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
            self._return += reward
            summary = self._summarize(info) if terminated or truncated else None
        except Exception as error:
            raise self._failure(f"at step {self._length}") from error
        return Outcome(self._obs, reward, terminated or (self._life_loss_ends and info[LIFE_LOST]), summary)

    def step_or_restart(self, action: np.ndarray) -> tuple[Outcome, Observation]:
        """Also returns the observation that the policy sees next."""
        outcome = self.step(action)
        return outcome, self.begin(self._identity, self._episode + 1) if outcome.summary else outcome.next_obs

    def snapshot(self) -> dict[str, Any]:
        actions = base64.b64encode(self._actions).decode() if self._length <= MAX_LOGGED_STEPS else None
        return {"episode": self._episode, "actions": actions, "fingerprint": self._fingerprint()}

    def resume(self, identity: tuple[int, ...], snapshot: dict[str, Any]) -> tuple[Observation, bool, bool]:
        """The observation, whether it is an episode's first, and whether the env came back to where it was."""
        if snapshot["actions"] is not None:
            self.begin(identity, snapshot["episode"])
            example = self._spec.action.zeros()
            actions = np.frombuffer(base64.b64decode(snapshot["actions"]), example.dtype)
            ended = any(self.step(action).summary for action in actions.reshape(-1, *example.shape))
            if not ended and self._fingerprint() == snapshot["fingerprint"]:
                return self._obs, self._length == 0, True
        return self.begin(identity, snapshot["episode"] + 1), True, False

    def close(self) -> None:
        self.env.close()

    def _encode(self, obs: Any) -> Observation:
        encoded = self._spec.observation.encode(obs)
        shapes = [encoded[name].shape for name in sorted(encoded)] if isinstance(encoded, dict) else [encoded.shape]
        if shapes != self._shapes:
            found, wanted = next(pair for pair in zip(shapes, self._shapes, strict=True) if pair[0] != pair[1])
            raise ValueError(f"the observation has shape {found}, but its space has {wanted}")
        return encoded

    def _summarize(self, info: dict[str, Any]) -> tuple[float, ...]:
        if missing := [key for key in self._config.info_keys if key not in info]:
            raise KeyError(f"env.info_keys names {missing[0]!r}, but the last step's info has {sorted(info)}")
        return (1, self._return, self._length, *(float(info[key]) for key in self._config.info_keys))

    def _fingerprint(self) -> list[int]:
        parts = [np.array([self._return, self._length]), *jax.tree.leaves(self._obs)]
        return [zlib.crc32(part.tobytes()) for part in parts]

    def _failure(self, when: str) -> EnvError:
        where = f"{self._config.name} failed {when} of episode {self._episode}"
        never_worked = self._episode == 0 and self._length <= 1
        return EnvError(f"{where}:\n{traceback.format_exc()}{_CONTRACT if never_worked else ''}".rstrip())


def repeats(config: EnvConfig, spec: Spec) -> bool:
    """Rehearse a resume: play a few steps, and see whether a new env comes back to the same place."""
    with closing(HostLane(config, spec)) as lane:
        lane.begin((0,), 0)
        for _ in range(_REHEARSAL_STEPS):
            lane.step_or_restart(spec.action.zeros())
        snapshot = lane.snapshot()
    with closing(HostLane(config, spec)) as lane:
        return lane.resume((0,), snapshot)[2]
