"""`backend: vector`: a Gymnasium VectorEnv, in any of its reset modes.

Gymnasium's own two take a seed for one env, so each of their episodes gets its own, and a resume is exact. Any other
is seeded once, and starts its episodes by itself.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from border_jax.config import EnvConfig
from border_jax.core.types import Observation
from border_jax.envs.make import make_vector_env
from border_jax.envs.masks import find_mask, mask_beside
from border_jax.envs.protocol import HostEnvs
from border_jax.envs.wrapper_checks import drifting_wrapper
from border_jax.errors import ConfigError
from border_jax.spaces import ActionSpec, Masked
from border_jax.spaces.observation import flat_mask

_FINAL_OBS = ("final_obs", "final_observation", "terminal_observation")
_ENDS_TO_BE_SURE = 3


class _CopiesItsLastStep(gym.Wrapper[Any, Any, Any, Any]):
    """A vector env resets it before anyone has read that step, and the reset may write into the same arrays."""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return (copy.deepcopy(result[0]), *result[1:4], _copied(result[4])) if result[2] or result[3] else result


def _copied(info: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in info.items()}


class VectorEnvs(HostEnvs):
    lockstep = True

    def __init__(self, config: EnvConfig, size: int) -> None:
        self._config, self._all, self.env = config, range(size), (env := make_vector_env(config, size))
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.max_episode_steps = getattr(env.spec, "max_episode_steps", None)
        # Metadata may be shared by all instances of a class.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode, self._declared = AutoresetMode(mode or "NextStep"), bool(mode)
        self._has_envs = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        # It counts them in a row, and is None once a last observation has been seen to be its own.
        self._ends_like_starts: int | None = 0
        if self._mode is AutoresetMode.SAME_STEP and isinstance(env.unwrapped, SyncVectorEnv):
            env.unwrapped.envs, self._ends_like_starts = list(map(_CopiesItsLastStep, env.unwrapped.envs)), None
        # A wrapper that does not expect a partial reset would take it for one of all envs.
        if not (self._has_envs and (env is env.unwrapped or self._mode is AutoresetMode.DISABLED)):
            self.autoreset = "next step" if self._mode is AutoresetMode.NEXT_STEP else "same step"
        if config.mask_source[0] == "method" and self._mode is AutoresetMode.SAME_STEP:
            env.close()
            raise ConfigError("cannot be a method where envs reset in the same step; use obs or info", "action_mask")
        self._actions: Any = ActionSpec.of(self.action_space)
        self._latest: list[Observation] = []  # Each env's next action will answer this.
        self._ended: set[int] = set()  # These have not been reset since.

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        by_env = dict(zip(env_indices, seeds, strict=True))
        if self.autoreset:
            self._reset(self._all, seed=seeds[0])
        elif not self._latest:
            self._reset(self._all, seed=[by_env.get(index, index) for index in self._all])
        else:
            self._reset(env_indices, seed=list(map(by_env.get, self._all)))
        return [self._latest[index] for index in env_indices]

    def restart(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        if not self.autoreset:
            return self.reset(env_indices, seeds)
        if self._mode is AutoresetMode.DISABLED:
            self._reset(env_indices)
        return [self._latest[index] for index in env_indices]

    def _reset(self, env_indices: Sequence[int], **seed: Any) -> None:
        partial = (
            {"options": {"reset_mask": np.isin(self._all, env_indices)}} if len(env_indices) < len(self._all) else {}
        )
        obs, info = self.env.reset(**seed, **partial)
        fresh = self._observations(obs, info, env_indices)
        self._latest = [fresh[index] if index in fresh else self._latest[index] for index in self._all]
        self._ended -= set(env_indices)

    def step(self, env_indices: Sequence[int], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        """Envs cannot stand still, so the others take some legal action."""
        given = dict(zip(env_indices, actions, strict=True))
        if self._mode is AutoresetMode.DISABLED and self._ended:
            self._reset(sorted(self._ended))
        batch = self._actions.stacked(
            [given[index] if index in given else self._idle_action(index) for index in self._all]
        )
        obs, rewards, terminated, truncated, info = self.env.step(batch)
        ended = np.logical_or(terminated, truncated).reshape(-1)
        if self._mode is AutoresetMode.NEXT_STEP and not self._has_envs:
            self._notice_other_mode(rewards, ended, info)
        self._latest = list(self._observations(obs, info, self._all, terminated).values())
        results = []
        for index in env_indices:
            seen, own = self._latest[index], info
            if ended[index] and self._mode is AutoresetMode.SAME_STEP:
                seen, own = self._before_reset(info, index, terminated[index])
                if not terminated[index]:  # Otherwise that observation is never used.
                    self._refuse_overwritten(seen, self._latest[index])
            results.append(
                (seen, rewards[index], terminated[index], truncated[index], _info_of(own, index, self.info_keys))
            )
        self._ended = set(np.flatnonzero(ended).tolist())
        return results

    def cost_of_step(self, env_indices: Sequence[int]) -> int:
        return len(self._all) - (len(self._ended) if self._mode is AutoresetMode.NEXT_STEP else 0)

    def _notice_other_mode(self, rewards: Any, ended: np.ndarray, info: Mapping[str, Any]) -> None:
        """Gymnasium's default is to spend the next step on the reset, but not every env says that it differs."""
        if ended.any() and any(key in info for key in _FINAL_OBS):
            self._mode, self.autoreset = AutoresetMode.SAME_STEP, "same step"
        elif not self._declared and any(rewards[index] or ended[index] for index in self._ended):
            raise ValueError("it does not reset on the step after an end; declare its metadata['autoreset_mode']")

    def _refuse_overwritten(self, last: Observation, start: Observation) -> None:
        """For envs that are out of `_CopiesItsLastStep`'s reach."""
        if self._ends_like_starts is None:
            return
        leaves = [jax.tree.leaves(obs.observation if isinstance(obs, Masked) else obs) for obs in (last, start)]
        same = all(isinstance(x, np.ndarray) and np.array_equal(x, y) for x, y in zip(*leaves, strict=False))
        self._ends_like_starts = self._ends_like_starts + 1 if same else None
        if self._ends_like_starts == _ENDS_TO_BE_SURE:
            raise ValueError("its final_obs is always the next episode's start; `step` should return a copy")

    def _before_reset(self, info: dict[str, Any], index: int, terminated: bool) -> tuple[Observation, dict[str, Any]]:
        if not (key := next((key for key in _FINAL_OBS if key in info), None)):
            raise LookupError("it resets in the same step, but its info has no final_obs")
        obs, final = _row_of(info[key], index), info.get("final_info", info)
        return self._masked(obs, final, index, None, terminated) if mask_beside(self._config) else obs, final

    def _observations(self, obs: Any, info: Any, env_indices: Sequence[int], terminated: Any = None) -> dict[int, Any]:
        if not mask_beside(self._config):
            return {index: _row_of(obs, index) for index in env_indices}
        (where, name), env = self._config.mask_source, self.env.unwrapped
        masks = (env.call(name) if self._has_envs else getattr(env, name)()) if where == "method" else None
        return {
            index: self._masked(_row_of(obs, index), info, index, masks, terminated is not None and terminated[index])
            for index in env_indices
        }

    def _masked(self, obs: Any, info: Any, index: int, masks: Any, terminated: bool) -> Masked:
        name = self._config.mask_source[1]
        own = {name: np.ones(self._actions.discrete.size, bool)} if terminated else {}  # None is needed then.
        return Masked(obs, find_mask(self._config, own | _info_of(info, index, {name}), lambda _: masks[index]))

    def _idle_action(self, index: int) -> Any:
        (where, name), seen, action = self._config.mask_source, self._latest[index], self._actions.zeros()
        if where:
            mask = flat_mask(seen[name] if where == "obs" else seen.mask, self._actions.discrete.size)
            action = self._actions.legal_from_uniform(action, mask)
        return self._actions.to_env(action)

    def attribute(self, name: str) -> Any:
        own = self._ask_one(lambda env: env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None)
        return own or getattr(self.env.unwrapped, name, None)

    def drifting_wrapper(self) -> str | None:
        return drifting_wrapper(self.env) or self._ask_one(drifting_wrapper)

    def _ask_one(self, question: Any) -> Any:
        """The envs of an AsyncVectorEnv are in other processes, so one more is made here."""
        env = self.env.unwrapped
        if isinstance(env, AsyncVectorEnv):
            with closing(env.env_fns[0]()) as one:
                return question(one)
        return question(env.envs[0]) if isinstance(env, SyncVectorEnv) else None

    def close(self) -> None:
        self.env.close()


def _row_of(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _row_of(part, index) for key, part in batch.items()}
    return tuple(_row_of(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


def _info_of(info: Mapping[str, Any], index: int, wanted: Iterable[str]) -> dict[str, Any]:
    """Gymnasium says under `_key` which envs gave a key."""
    return {
        key: info[key][index] for key in wanted if key in info and (f"_{key}" not in info or info[f"_{key}"][index])
    }
