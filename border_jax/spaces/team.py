"""Several agents that share one policy. It tells them apart by a part of the observation that we add."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError, suggest
from border_jax.spaces.observation import Masked

AGENT, OBSERVATION = "agent", "observation"


@dataclass(frozen=True)
class Team:
    """The learners of an env with several agents.

    Attributes:
        agents: Their names. An agent's seat is its index here.
        sees_a_dict: Whether an agent's own observation is a Dict, which then gets one more key.
        is_game: Whether all agents learn and their rewards sum to zero.
    """

    agents: tuple[str, ...]
    sees_a_dict: bool
    is_game: bool = False

    @property
    def has_several(self) -> bool:
        """Whether there is more than one learner, so that the policy has to be told whose turn it is."""
        return len(self.agents) > 1

    def space(self, own: spaces.Space[Any]) -> spaces.Space[Any]:
        """Return the space of what the policy sees, from that of one agent."""
        if not self.has_several:
            return own
        parts = dict(own.spaces) if isinstance(own, spaces.Dict) else {OBSERVATION: own}
        if AGENT in parts:
            raise ConfigError(f"the observation has a key {AGENT!r}, which is needed for the agent's name; rename it")
        return spaces.Dict(parts | {AGENT: spaces.Discrete(len(self.agents))})

    def seen_by(self, seat: Any, own: Any) -> Any:
        """Return what the policy sees of an agent's own observation."""
        if not self.has_several:
            return own
        return {**(own if self.sees_a_dict and isinstance(own, Mapping) else {OBSERVATION: own}), AGENT: seat}

    def seats(self, agent: Any) -> Any:
        """Return the seat of an agent, or those of several, by name."""
        if agent is None and self.has_several:
            raise ConfigError(f"is needed, since this policy tells {', '.join(self.agents[:8])} apart", "agent")
        if isinstance(agent, list | np.ndarray):
            return np.array(list(map(self.seats, agent)))
        if self.has_several and str(agent) not in self.agents:
            raise ConfigError(f"this policy has not learned for {agent!r}; {suggest(agent, self.agents)}", "agent")
        return self.agents.index(str(agent)) if self.has_several else 0


class Outcome(NamedTuple):
    """What has come of one agent's decision, by its next turn or its end."""

    seat: int
    reward: float
    observation: Any  # It is as the policy sees it, with any mask.
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


class Turn(dict[str, Any]):
    """The observation of the agent that decides next, with what has happened since the last decision of any learner.

    Attributes:
        own: The observation as the env gave it.
        reward: What this agent has earned since its own last decision.
        outcomes: Those of the decisions that have now had their answer.
    """

    own: Any
    reward: float = 0.0
    outcomes: tuple[Outcome, ...] = ()

    @staticmethod
    def of(raw: Any) -> "Turn":
        """Return the turn in what the envs of a team gave."""
        return raw.observation if isinstance(raw, Masked) else raw
