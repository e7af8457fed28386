"""Small envs with several agents, whose every reward can be told from any other."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec


class Shifts(ParallelEnv):
    """Each works its own hours, sees its number and the hour, and earns 100 times the one plus the other.

    `early` is terminated, and the others are truncated.
    """

    metadata: ClassVar = {"name": "shifts"}
    possible_agents: ClassVar = ["early", "whole", "late"]
    HOURS = (range(2), range(5), range(3, 5))
    render_mode = None

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def _at_work(self):
        return [agent for agent, hours in zip(self.possible_agents, self.HOURS, strict=True) if self.hour in hours]

    def _seen(self, agents):
        return {agent: np.float32([self.possible_agents.index(agent), self.hour]) for agent in agents}

    def reset(self, seed=None, options=None):
        self.hour = 0
        self.agents = self._at_work()
        return self._seen(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.hour += 1
        self.agents = self._at_work()
        seen = self._seen({*actions, *self.agents})
        rewards = {agent: (100.0 * own[0] + self.hour) * (agent in actions) for agent, own in seen.items()}
        terminated = {agent: agent == "early" and agent not in self.agents for agent in seen}
        truncated = {agent: agent != "early" and agent not in self.agents for agent in seen}
        return seen, rewards, terminated, truncated, {agent: {"wear": 1.0} for agent in seen}


def shifts_in_turns():
    return parallel_to_aec(Shifts())


class Doors(ParallelEnv):
    """Two who see the same earn 1 if they take different doors."""

    metadata: ClassVar = {"name": "doors"}
    possible_agents: ClassVar = ["one", "other"]

    def __init__(self, continuous=False, unlike=False):
        self.continuous, self.unlike = continuous, unlike

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1 + (self.unlike and agent == "other"),))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(2)

    def _for_all(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def _seen(self):
        return {agent: np.zeros(self.observation_space(agent).shape, np.float32) for agent in self.possible_agents}

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return self._seen(), self._for_all({})

    def step(self, actions):
        self.agents, differ = [], float(np.all((actions["one"] > 0) != (actions["other"] > 0)))
        return self._seen(), *map(self._for_all, (differ, True, False, {}))


class Passwords(Doors):
    """Each is shown a bit of its own, and earns 1 for repeating it two steps later."""

    def reset(self, seed=None, options=None):
        self.agents, self.hour = self.possible_agents[:], 0
        self.bits = dict(zip(self.agents, np.random.default_rng(seed).integers(2, size=2), strict=True))
        return {agent: np.float32([(1 + bit) / 2]) for agent, bit in self.bits.items()}, self._for_all({})

    def step(self, actions):
        self.hour += 1
        is_over = self.hour == 3
        self.agents = [] if is_over else self.agents
        rewards = {agent: float(is_over and actions[agent] == bit) for agent, bit in self.bits.items()}
        return self._seen(), rewards, *map(self._for_all, (is_over, False, {}))


def first_free_cell(observation):
    """A rule for tic-tac-toe."""
    return int(observation["action_mask"].argmax())


def second_door(observation, agent):
    assert agent == "other"
    return 1


class OneOpenDoor(Doors):
    """The info says which door is open, and the other raises. A third agent never comes."""

    possible_agents: ClassVar = ["one", "other", "absent"]

    def reset(self, seed=None, options=None):
        self.agents, self.open = self.possible_agents[:2], seed % 2
        return self._seen(), self._for_all({"open": np.arange(2) == self.open})

    def step(self, actions):
        assert set(actions.values()) == {self.open}
        return *super().step(actions)[:4], self._for_all({"wear": 6.0})
