"""Datasets of the `minari` package."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.datasets.columns import READ_ERRORS, Columns, flatten_columns
from border_jax.errors import BorderError, ConfigError, import_extra
from border_jax.spaces import ActionSpec, ObservationSpec, Spec


def open_minari(name: str) -> Any:
    minari = import_extra("minari", "offline")
    try:
        return minari.load_dataset(name)
    except FileNotFoundError as error:
        raise ConfigError(f"{name} is not on this machine; fetch it with: minari download {name}", "minari") from error
    except READ_ERRORS as error:
        raise ConfigError(f"cannot load {name}: {error}", "minari") from error


def place_of_datasets(name: str = "") -> Path:
    """Where Minari keeps its datasets, or would look for that one. A name may be a path that leads elsewhere."""
    return Path(os.path.abspath(import_extra("minari.storage", "offline").get_dataset_path(name)))  # noqa: PTH100


class NoEnv(BorderError):
    """The dataset's own env cannot be made here."""


def recover_env(minari: str, eval_env: bool = True, **kwargs: Any) -> Any:
    dataset = open_minari(minari)
    try:
        return dataset.recover_environment(eval_env=eval_env, **kwargs)
    except Exception as error:
        lacking = isinstance(error, ImportError | gym.error.DependencyNotInstalled)
        advice = "; it needs another package, and the extras robotics and mujoco have D4RL's" if lacking else ""
        raise NoEnv(f"the env of {minari} cannot be made ({type(error).__name__}: {error}){advice}") from error


ENTRY_POINT = f"{__name__}:{recover_env.__name__}"


def own_env(name: str) -> EnvConfig | None:
    """The environment that the dataset is evaluated in, if it says."""
    return None if open_minari(name).env_spec is None else EnvConfig(entry_point=ENTRY_POINT, kwargs={"minari": name})


def own_env_adjusted(env: Any, dataset: Any) -> dict[str, Any]:
    """An `env` section that names no env adjusts the dataset's own."""
    if not (isinstance(env, Mapping) and isinstance(dataset, Mapping) and dataset.get("minari")):
        return {}
    env = EnvConfig._as_mapping(env)
    if env.get("id") or env.get("entry_point") or not isinstance(kwargs := env.get("kwargs", {}), Mapping):
        return {}
    return {"env": env | {"entry_point": ENTRY_POINT, "kwargs": {**kwargs, "minari": dataset["minari"]}}}


def is_own_env(env: EnvConfig) -> bool:
    return env.entry_point == ENTRY_POINT


def as_recorded(env: EnvConfig) -> EnvConfig:
    """The env that the data came from, where the dataset has another for evaluation."""
    return env.replace(kwargs=env.kwargs | {"eval_env": False})


def spec_of(name: str, env: EnvConfig | None = None) -> Spec:
    dataset = open_minari(name)
    return Spec(
        ObservationSpec.of(dataset.observation_space, env.obs_keys if env else None),
        ActionSpec.of(dataset.action_space),
    )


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
