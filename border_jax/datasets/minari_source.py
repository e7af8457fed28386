"""Datasets of the `minari` package."""

from typing import Any

import gymnasium as gym
import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.datasets.columns import READ_ERRORS, Columns, flatten_columns
from border_jax.errors import ConfigError, import_extra


def open_minari(name: str) -> Any:
    minari = import_extra("minari", "offline")
    try:
        return minari.load_dataset(name)
    except FileNotFoundError as error:
        raise ConfigError(f"{name} is not on this machine; fetch it with: minari download {name}", "minari") from error
    except READ_ERRORS as error:
        raise ConfigError(f"cannot load {name}: {error}", "minari") from error


def recover_env(minari: str, **kwargs: Any) -> Any:
    try:
        return open_minari(minari).recover_environment(eval_env=True, **kwargs)
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        raise ConfigError(
            f"the env of {minari} needs another package ({error}); the extras robotics and mujoco have D4RL's"
        ) from error


def own_env(name: str) -> EnvConfig | None:
    """The environment that the dataset was recorded in, if it says."""
    if open_minari(name).env_spec is None:
        return None
    return EnvConfig(entry_point=f"{__name__}:{recover_env.__name__}", kwargs={"minari": name})


def reference_scores(dataset: Any) -> tuple[float, float] | None:
    metadata = dataset.storage.metadata
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    return None if low is None or high is None or low == high else (float(low), float(high))


def read_columns(dataset: Any) -> Columns:
    try:
        episodes = [_columns_of(episode) for episode in dataset.iterate_episodes()]
    except READ_ERRORS as error:
        raise ConfigError(f"is cut off or damaged ({error})") from error
    if not episodes:
        raise ConfigError("has no episodes")
    return Columns(list(episodes[0]), lambda name: np.concatenate([episode[name] for episode in episodes]))


def _columns_of(episode: Any) -> dict[str, np.ndarray]:
    length = len(episode.rewards)
    return flatten_columns(
        {
            "observations": jax.tree.map(lambda part: part[:-1], episode.observations),
            "next_observations": jax.tree.map(lambda part: part[1:], episode.observations),
            "actions": episode.actions,
            "rewards": episode.rewards,
            "terminals": episode.terminations,
            "timeouts": np.arange(length) == length - 1,
        }
    )
