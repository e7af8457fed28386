"""Scores on other envs than the one that a policy was trained for, one at a time or over a grid."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

from border_jax.config.base import within
from border_jax.config.overrides import apply_overrides
from border_jax.config.trainer import LONGEST_EPISODE
from border_jax.envs.kinds import probe
from border_jax.errors import ConfigError
from border_jax.judging.comparison import Rivals, compare
from border_jax.policies.policy import Policy

MOST_CELLS = 1_000
_OF_A_CELL = ("mean", "interval", "against", "constraints")


def in_changed_env(policy: Policy, settings: Mapping[str, Any]) -> Policy:
    """Return the policy, to be played in its env with those dotted keys changed."""
    if not settings:
        return policy
    for key in settings:
        if not key.lower().startswith("env."):
            raise ConfigError(
                "is not a key of env, such as env.kwargs.demand; a saved policy has no others to set", key
            )
    env = policy.env_config
    before = env.to_dict()
    changed = apply_overrides({"env": before}, settings)["env"]
    with within("env"):
        env = env.overridden({key: value for key, value in changed.items() if value != before.get(key, ...)})
        if not policy.spec.fits(spec := probe(env).spec):
            raise ConfigError(f"then has {spec}, but the policy has {policy.spec}")
    moved = policy.in_env(env)
    if env.max_episode_steps not in (None, policy.env_config.max_episode_steps):
        moved.episode_cutoff = LONGEST_EPISODE
    return moved


def over_grid(
    policy: Policy, grid: Mapping[str, Any], rivals: Rivals, episodes: int, seed: int
) -> list[dict[str, Any]]:
    """Compare the policy with its rivals in each cell. All cells are checked before any is played."""
    for key, values in grid.items():
        if not (isinstance(values, list) and values):
            raise ConfigError(f"should be a list of values, such as {key}=[1,2]", "--grid")
    if (n_cells := math.prod(map(len, grid.values()))) > MOST_CELLS:
        raise ConfigError(f"has {n_cells:,} cells, and the limit is {MOST_CELLS:,}", "--grid")
    cells = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    policies, found = [in_changed_env(policy, settings) for settings in cells], []
    for settings, moved in zip(cells, policies, strict=True):
        scores = compare(moved, rivals, episodes, seed)
        found.append({"settings": settings} | {key: scores[key] for key in _OF_A_CELL if key in scores})
    return found
