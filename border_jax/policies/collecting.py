"""A player's episodes as a dataset's columns."""

from contextlib import closing
from typing import Any

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.keys import Stream
from border_jax.errors import ConfigError
from border_jax.policies.players import Player, with_noise
from border_jax.policies.rollout import Played, Rollout
from border_jax.spaces import Masked, Spec
from border_jax.spaces.observation import flat_mask


def collect(
    player: Player, config: EnvConfig, spec: Spec, episodes: int, max_steps: int, noise: float, seed: int
) -> dict[str, Any]:
    """Play episodes, and return their columns under D4RL's names, with the spec's extras.

    `noise` is that of the action's `perturb`.
    """
    if config.frame_stack > 1:
        raise ConfigError("datasets do not combine with frame stacks", "env.frame_stack")
    if spec.several and not config.one_seat:
        raise ConfigError("a dataset holds one agent's episodes, so it needs a single learner", "env.learners")
    player = with_noise(player, spec, noise, np.random.default_rng([seed, int(Stream.COLLECT)]))
    steps: list[list[dict[str, Any]]] = [[] for _ in range(episodes)]

    def keep(step: Played) -> None:
        steps[step.episode].append(_row(step, spec))

    with closing(Rollout(config, spec, episodes)) as rollout:
        rollout.play(player, [seed], Stream.COLLECT, range(episodes), max_steps, keep)
    for *_, last in steps:
        last["timeouts"] = not last["terminals"]
    return jax.tree.map(lambda *values: np.array(values), *(row for episode in steps for row in episode))


def _row(step: Played, spec: Spec) -> dict[str, Any]:
    outcome, successor = step.outcome, step.outcome.raw
    if outcome.terminated and not all(np.isfinite(part).all() for part in jax.tree.leaves(outcome.next_obs)):
        successor = step.raw  # Training does the same.
    row = {"actions": step.action, "rewards": np.float32(outcome.reward), **outcome.extras}
    row |= {"terminals": outcome.terminated, "timeouts": False}
    for prefix, raw in (("", step.raw), ("next_", successor)):
        if isinstance(raw, Masked):
            raw, row[f"{prefix}action_masks"] = raw.observation, flat_mask(raw.mask, spec.discrete.size)
        raw = dict(raw) if spec.several else raw
        row[f"{prefix}observations"] = jax.tree.map(np.asarray, raw, is_leaf=lambda part: isinstance(part, list))
    return row
