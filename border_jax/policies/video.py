"""Filming a saved policy."""

import os
from contextlib import closing
from pathlib import Path

import gymnasium as gym

from border_jax.config import EnvConfig
from border_jax.core.keys import Stream
from border_jax.errors import ConfigError, import_extra, install_hint
from border_jax.policies.players import trained
from border_jax.policies.policy import Policy
from border_jax.policies.rollout import Rollout
from border_jax.utils.files import naming_the_file, refuse_url


def record_video(policy: Policy, config: EnvConfig, path: Path, seed: int) -> None:
    """The first episode that the `eval` command scores."""
    imageio = import_extra("imageio", "video")
    refuse_url(path)
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ConfigError(f"{path}: a video's name ends in .mp4 or .gif")
    has_twin = config.id and (config.backend == "jax" or (config.backend == "vector" and not config.wrappers))
    if not (config.backend in ("gymnasium", "pettingzoo") or has_twin):
        raise ConfigError("only Gymnasium and PettingZoo envs and the built-in JAX ones can be drawn", "--video")
    config = config.replace(
        backend="gymnasium" if has_twin else config.backend,
        subprocess=False,
        step_timeout=None,
        kwargs=config.kwargs | {"render_mode": "rgb_array"},
    )
    # Shielding ffmpeg from Ctrl-C takes a full fork, which can deadlock beside JAX's threads.
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(Rollout(config, policy.spec, 1)) as rollout:
        metadata, render = map(rollout.envs.envs.attribute, ("metadata", "render"))
        if "rgb_array" not in metadata.get("render_modes", ()):
            raise ConfigError(f"{config.name} cannot be drawn, since its render_modes lack rgb_array", "--video")
        fps = metadata.get("render_fps", 30)
        options = {"duration": 1000 / fps} if path.suffix.lower() == ".gif" else {"fps": fps, "macro_block_size": 2}
        try:
            with naming_the_file(path), imageio.get_writer(path, **options) as writer:
                player = trained(policy.actor, policy.state)
                rollout.play(
                    player, [seed], Stream.TEST, range(1), policy.episode_cutoff, lambda _: writer.append_data(render())
                )
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"cannot draw {config.name}; {install_hint('video')}") from error
