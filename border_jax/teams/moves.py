"""A parallel or a turn-based env as one sequence of agents' moves."""

from collections import defaultdict
from collections.abc import Generator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from border_jax.config import EnvConfig

MASK_KEY = "action_mask"  # PettingZoo has a mask under this key of the observation, or of the info.


class Move(NamedTuple):
    """An agent is asked for an action, or is told that it has finished. Its `reward` is that since its last move."""

    agent: Any
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]
    mask: Any = None  # The legal actions, if the env says.

    @property
    def is_last(self) -> bool:
        """Whether the agent has finished, and so takes no action."""
        return self.terminated or self.truncated


Moves = Generator[Move, Any, None]  # Each move is answered by sending the action, or None after an agent's last.


def moves_of(env: Any, seed: int, config: EnvConfig) -> Moves:
    """Start an episode, and return its moves, each with its mask."""
    moves, action = _in_turns(env, seed) if hasattr(env, "agent_iter") else _in_parallel(env, seed), None
    with suppress(StopIteration):
        while True:
            move = moves.send(action)
            action = yield move if move.terminated else move._replace(mask=_mask_of(move, env, config))


def _mask_of(move: Move, env: Any, config: EnvConfig) -> Any:
    """Look where the config says, and else where PettingZoo usually has it. Opponents may have none."""
    where, name = config.mask_source
    if where == "method":
        return getattr(env, name)(move.agent)
    places = product(dict.fromkeys([name, MASK_KEY]), (move.observation, move.info))
    return next((holder[key] for key, holder in places if isinstance(holder, Mapping) and key in holder), None)


def _in_turns(env: Any, seed: int) -> Moves:
    env.reset(seed=seed)
    while env.agents:
        observation, reward, terminated, truncated, info = env.last()
        move = Move(env.agent_selection, observation, float(reward), bool(terminated), bool(truncated), info or {})
        env.step((yield move))


def _in_parallel(env: Any, seed: int) -> Moves:
    """The agents are asked one after another, but all about the same moment, so none knows what another does."""
    observations, infos = env.reset(seed=seed)
    acting, earned = list(env.agents), defaultdict[Any, float](float)
    while acting:
        actions = {}
        for agent in acting:
            actions[agent] = yield Move(
                agent, observations[agent], earned.pop(agent, 0.0), False, False, infos.get(agent, {})
            )
        before = observations
        observations, rewards, terminations, truncations, infos = env.step(actions)
        for agent, reward in rewards.items():
            earned[agent] += float(reward)
        acting = [agent for agent in env.agents if not (terminations.get(agent) or truncations.get(agent))]
        for agent in (agent for agent in actions if agent not in acting):
            is_cut = bool(truncations.get(agent) and not terminations.get(agent))
            last = observations.get(agent, before[agent])
            yield Move(agent, last, earned.pop(agent, 0.0), not is_cut, is_cut, infos.get(agent, {}))
