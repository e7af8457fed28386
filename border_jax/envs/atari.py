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


def preprocess(env: gym.Env[Any, Any], config: AtariConfig) -> gym.Env[Any, Any]:
    import_extra("cv2", "atari")
    if not hasattr(env.unwrapped, "ale"):
        raise ConfigError("applies only to the games of ale-py; remove it", "atari")
    env = gym.wrappers.AtariPreprocessing(env, config.noop_max, config.frame_skip, config.screen_size)
    return _ReportLifeLoss(env)
