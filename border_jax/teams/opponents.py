"""Who plays the agents that do not learn: random actions, a rule, or another run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from border_jax.checkpoint.lookup import BEST, CHECKPOINTS
from border_jax.config.base import within
from border_jax.errors import ConfigError
from border_jax.judging.comparison import Rival, find_rival
from border_jax.policies.players import ask_rule, for_agent
from border_jax.policies.policy import Policy
from border_jax.spaces import ActionSpec
from border_jax.spaces.observation import flat_mask
from border_jax.teams.moves import Move

Play = Callable[[Move], Any]


@dataclass(frozen=True)
class Erring:
    """A policy that takes a random action in that share of its moves, so that its games differ."""

    policy: Policy
    share: float

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Act as the policy does."""
        return self.policy(*arguments, **options)


def find_opponent(given: Any) -> Rival:
    """Return the opponent that `env.opponent` stands for. None acts at random."""
    if not isinstance(given, str):
        return given
    with within("opponent"):
        saved = (Path(given, part).expanduser() for part in (BEST, CHECKPOINTS))
        versions = tuple((path.resolve(), path.stat().st_mtime_ns) for path in saved if path.is_dir())
        if isinstance(found := _stored(given, versions) if versions else find_rival(given), str):
            raise ConfigError(f"should be a run, random, or a rule as module:function, not {given}")
    return found


@lru_cache(maxsize=4)
def _stored(run: str, versions: Any) -> Rival:
    """A run makes its envs many times over, and each would load the opponent again."""
    return find_rival(run)


def mask_of(move: Move, space: ActionSpec) -> np.ndarray | None:
    """Return the actions that are legal in that move, if the env says."""
    return None if move.mask is None or not space.discrete else flat_mask(move.mask, space.discrete.size) != 0


def at_random(move: Move, space: ActionSpec, rng: np.random.Generator) -> Any:
    """Return any legal action, all with the same probability."""
    return space.to_env(space.legal_from_uniform(rng.random(space.zeros().shape), mask_of(move, space)))


def playing(opponent: Any, spaces: Callable[[Any], ActionSpec], rng: np.random.Generator) -> Play:
    """Return the function that gives an opponent's actions through one episode, for any of the agents."""
    errs, opponent = (opponent.share, opponent.policy) if isinstance(opponent, Erring) else (0, opponent)
    memories: dict[Any, Any] = {}

    def play(move: Move) -> Any:
        space = spaces(move.agent)
        if opponent is None:
            return at_random(move, space, rng)
        if not isinstance(opponent, Policy):
            rule = for_agent(opponent, move.agent)
            return ask_rule(rule, move.observation, mask_of(move, space), space, f"as {move.agent}")
        own_mask = opponent.spec.observation.mask
        mask = mask_of(move, space) if own_mask and not own_mask.path else None
        memory = memories.get(move.agent)
        action, memories[move.agent] = opponent.step(move.observation, memory, move.reward, mask, agent=move.agent)
        return at_random(move, space, rng) if errs and rng.random() < errs else action

    return play
