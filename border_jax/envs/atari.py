"""The standard Atari preprocessing."""

from typing import Any

import gymnasium as gym
import numpy as np

from border_jax.config import AtariConfig, EnvConfig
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


def clips_by_default(config: EnvConfig) -> bool:
    """ale-py's vector env does, in evaluation too. We turn that off, and clip what replay keeps."""
    if config.backend != "vector" or config.atari or "reward_clipping" in config.kwargs:
        return False
    spec = gym.registry.get((config.id or "").rpartition(":")[2])
    native = config.kwargs.get("vectorization_mode") in (None, "vector_entry_point")
    return bool(spec and native and "ale_py" in str(spec.vector_entry_point))


def vector_arguments(name: str, config: AtariConfig, limit: int | None) -> dict[str, Any]:
    """Return the arguments for ale-py's own vector env.

    By default it would clip the rewards, stack the frames and press FIRE.
    """
    import_extra("ale_py", "atari")
    if name in gym.registry and "ale_py" not in str(gym.registry[name].vector_entry_point):
        raise ConfigError("with backend vector it needs an id such as ALE/Pong-v5", "atari")
    return {
        "frameskip": config.frame_skip,
        "noop_max": config.noop_max,
        "img_height": config.screen_size,
        "img_width": config.screen_size,
        "stack_num": 1,
        "reward_clipping": False,
        "use_fire_reset": False,
        "autoreset_mode": gym.vector.AutoresetMode.SAME_STEP,
    } | ({"max_num_frames_per_episode": limit * config.frame_skip} if limit else {})


class OneFrame(gym.vector.VectorWrapper):
    """ale-py's vector env with the observations and the info that `preprocess` gives one game."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if env.single_observation_space.shape[0] != 1:
            raise ConfigError("has stack_num; use env.frame_stack, which stores each frame once", "kwargs")
        self.single_observation_space = gym.spaces.Box(0, 255, env.single_observation_space.shape[1:], np.uint8)

    def reset(self, **options: Any) -> Any:
        obs, info = self.env.reset(**options)
        self._lives = info["lives"].copy()
        return obs[:, 0], info

    def step(self, actions: Any) -> Any:
        obs, *outcome, info = self.env.step(actions)
        info[LIFE_LOST], self._lives = info["lives"] < self._lives, info["lives"].copy()
        if "final_obs" in info:
            info["final_obs"] = info["final_obs"][:, 0]
        return obs[:, 0], *outcome, info
