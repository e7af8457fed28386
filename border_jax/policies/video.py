"""Filming a saved policy."""

import os
from contextlib import closing
from pathlib import Path

import gymnasium as gym

from border_jax.config import EnvConfig
from border_jax.core.keys import Stream, episode_seed
from border_jax.envs.single import make_single_env
from border_jax.errors import ConfigError, import_extra, install_hint
from border_jax.policies.policy import Policy
from border_jax.policies.rollout import play_episode
from border_jax.utils.files import refuse_url


def record_video(policy: Policy, config: EnvConfig, path: Path, seed: int) -> None:
    """The first episode that the `eval` command scores."""
    imageio = import_extra("imageio", "video")
    refuse_url(path)
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ConfigError(f"{path}: a video's name ends in .mp4 or .gif")
    has_twin = config.id and (config.backend == "jax" or (config.backend == "vector" and not config.wrappers))
    if not (config.backend == "gymnasium" or has_twin):
        raise ConfigError("only Gymnasium envs and the built-in JAX ones can be drawn", "--video")
    config = config.replace(
        backend="gymnasium", single_instance=False, kwargs=config.kwargs | {"render_mode": "rgb_array"}
    )
    # Shielding ffmpeg from Ctrl-C takes a full fork, which can deadlock beside JAX's threads.
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(make_single_env(config)) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ConfigError(f"{config.name} cannot be drawn, since its render_modes lack rgb_array", "--video")
        fps = env.metadata.get("render_fps", 30)
        options = {"duration": 1000 / fps} if path.suffix.lower() == ".gif" else {"fps": fps, "macro_block_size": 2}
        try:
            with imageio.get_writer(path, **options) as writer:
                for _ in play_episode(env, config, policy, episode_seed((seed, int(Stream.TEST)), 0)):
                    writer.append_data(env.render())
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"cannot draw {config.name}; {install_hint('video')}") from error
