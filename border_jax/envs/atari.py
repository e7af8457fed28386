"""The standard Atari preprocessing."""

from typing import Any

import gymnasium as gym

from border_jax.config import AtariConfig
from border_jax.errors import ConfigError, import_extra

LIFE_LOST = "life_lost"


class _ReportLifeLoss(gym.Wrapper[Any, Any, Any, Any]):
    """The game goes on after a lost life, so that its return stays that of the whole game."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        self._lives = info["lives"]
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        *outcome, info = self.env.step(action)
        info[LIFE_LOST], self._lives = info["lives"] < self._lives, info["lives"]
        return (*outcome, info)  # type: ignore[return-value]


def make_arguments(name: str) -> dict[str, Any]:
    """The preprocessing skips the frames, so the game must not. Other envs are left for `preprocess` to refuse."""
    import_extra("ale_py", "atari")
    return {} if name in gym.registry and "game" not in gym.registry[name].kwargs else {"frameskip": 1}


def preprocess(env: gym.Env[Any, Any], config: AtariConfig) -> gym.Env[Any, Any]:
    import_extra("cv2", "atari")
    if not hasattr(env.unwrapped, "ale"):
        raise ConfigError("applies only to the games of ale-py; remove it", "atari")
    try:
        env = gym.wrappers.AtariPreprocessing(env, config.noop_max, config.frame_skip, config.screen_size)
    except ValueError as error:
        raise ConfigError(f"cannot preprocess this game: {error}", "atari") from error
    return _ReportLifeLoss(env)
