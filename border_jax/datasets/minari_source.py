"""Datasets of the `minari` package."""

from typing import Any

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.datasets.columns import Columns, flatten_columns
from border_jax.errors import ConfigError, import_extra


def open_minari(name: str) -> Any:
    minari = import_extra("minari", "offline")
    try:
        return minari.load_dataset(name)
    except FileNotFoundError as error:
        raise ConfigError(f"{name} is not on this machine; fetch it with: minari download {name}", "minari") from error
    except (OSError, ValueError, KeyError) as error:
        raise ConfigError(f"cannot load {name}: {error}", "minari") from error


def recover_env(minari: str, **kwargs: Any) -> Any:
    return open_minari(minari).recover_environment(eval_env=True, **kwargs)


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
    episodes = []
    for episode in dataset.iterate_episodes():
        last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
        episodes.append(
            {
                "observations": jax.tree.map(lambda part: part[:-1], episode.observations),
                "next_observations": jax.tree.map(lambda part: part[1:], episode.observations),
                "actions": episode.actions,
                "rewards": episode.rewards,
                "terminals": episode.terminations,
                "timeouts": last,
            }
        )
    if not episodes:
        raise ConfigError("has no episodes")
    parts = [flatten_columns(episode) for episode in episodes]
    return Columns(list(parts[0]), lambda name: np.concatenate([part[name] for part in parts]))
