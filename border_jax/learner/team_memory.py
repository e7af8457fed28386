"""The memories of agents that share one policy. Each has its own."""

from typing import Any

import numpy as np

from border_jax.learner.actor import Actor
from border_jax.spaces.team import AGENT, Turn


class TeamMemory:
    """Holds `[env, seat, memory_size]`."""

    def __init__(self, actor: Actor, n_envs: int) -> None:
        assert actor.spec.team
        self._actor, self.memories = actor, actor.reset(n_envs, len(actor.spec.team.agents))

    def recall(self, env_index: int, raw: Any) -> np.ndarray:
        """Return the memory with which the agent whose turn it is decides."""
        turn = Turn.of(raw)
        for outcome in turn.outcomes:
            if outcome.terminated or outcome.truncated:  # Its name may come back as a new agent.
                self.memories[env_index, outcome.seat] = 0
        return self._actor.observe(self.memories[env_index, turn[AGENT]], turn.reward)

    def keep(self, env_index: int, raw: Any, memory: Any) -> None:
        """Keep that agent's memory, once it has decided."""
        self.memories[env_index, Turn.of(raw)[AGENT]] = memory
