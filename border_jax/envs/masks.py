"""Finding the legal actions where `env.action_mask` says that they are."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym

from border_jax.config import EnvConfig
from border_jax.errors import ConfigError, suggest
from border_jax.spaces import ActionSpec, Field, Masked, ObservationSpec, Spec


def observation_spec(config: EnvConfig, space: Any, action: ActionSpec) -> ObservationSpec:
    """A mask in the observation is no input of the network, unless `obs_keys` lists it."""
    (where, name), keys = config.mask_source, config.obs_keys
    size = action.discrete.size if action.discrete else 0
    if where and not size:
        raise ConfigError(f"needs discrete actions, but the env has {action}", "action_mask")
    if where == "obs":
        known = list(space.spaces) if isinstance(space, gym.spaces.Dict) else []
        if name not in known:
            advice = suggest(name, map(str, known)) if known else "it is no Dict"
            raise ConfigError(f"the observation has no {name!r}; {advice}", "action_mask")
        if (found := gym.spaces.flatdim(space[name])) != size:
            raise ConfigError(f"has {found} entries, but {action} needs {size}", "action_mask")
        space = space if keys else gym.spaces.Dict({key: space[key] for key in known if key != name})
    mask = Field((name,) if where == "obs" else (), (size,), "uint8") if where else None
    return replace(ObservationSpec.of(space, keys, config.frame_stack), mask=mask)


def unused_mask(spec: Spec) -> str | None:
    """The key of a part of the observation that is a mask by its name and its size."""
    if spec.observation.mask or not spec.action.discrete or len(spec.observation.fields) < 2:
        return None
    named = (field for field in spec.observation.fields if field.name.lower() in ("action_mask", "action_masks"))
    return next((field.name for field in named if field.size == spec.discrete.size), None)


def mask_beside(config: EnvConfig) -> bool:
    return config.mask_source[0] in ("info", "method")


def find_mask(config: EnvConfig, info: Mapping[str, Any] | None, call: Callable[[str], Any]) -> Any:
    """One that is beside the observation. `call(name)` calls that method of the env."""
    where, name = config.mask_source
    if where == "method":
        return call(name)
    if name not in (info or {}):
        raise LookupError(f"env.action_mask names info.{name}, but the info has {sorted(info or {})}")
    return (info or {})[name]


class WithMasks(gym.Wrapper[Any, Any, Any, Any]):
    """Gives `Masked` observations."""

    def __init__(self, env: gym.Env[Any, Any], config: EnvConfig) -> None:
        super().__init__(env)
        self._config, (self._where, self._name) = config, config.mask_source
        if self._where == "method" and not env.has_wrapper_attr(self._name):
            raise ConfigError(f"{config.name} has no method {self._name}", "action_mask")

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        return Masked(obs, self._find(info)), info

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # After a terminal step no mask is needed, and many envs give none.
        unneeded = terminated and self._where == "info" and self._name not in info
        return Masked(obs, self._mask if unneeded else self._find(info)), reward, terminated, truncated, info

    def _find(self, info: dict[str, Any]) -> Any:
        self._mask = find_mask(self._config, info, lambda name: self.env.get_wrapper_attr(name)())
        return self._mask


def with_masks(env: gym.Env[Any, Any], config: EnvConfig) -> gym.Env[Any, Any]:
    return WithMasks(env, config) if mask_beside(config) else env
