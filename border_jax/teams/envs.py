"""`backend: pettingzoo`: an env with several agents, as one in which each step is the decision of one learner.

Its reward is what the learners' mean return has gained, so episodes are scored, checked and resumed like any others.
What came of each agent's own decisions travels in the observation, as a `Turn`.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from border_jax.config import EnvConfig
from border_jax.config.base import within
from border_jax.core.types import Observation
from border_jax.envs.make import make_pettingzoo_env
from border_jax.envs.masks import find_mask, mask_beside
from border_jax.envs.protocol import HostEnvs
from border_jax.errors import ConfigError, suggest
from border_jax.policies.policy import Policy
from border_jax.spaces import ActionSpec, Masked
from border_jax.spaces.team import Outcome, Team, Turn
from border_jax.teams import opponents
from border_jax.teams.moves import Move, moves_of

MOST_LEARNERS = 1_024
_TRIES_FOR_A_DECISION = 100


class PettingZooEnvs(HostEnvs):
    """The results are lazy, so that an error comes with the env that raised it."""

    team: Team

    def __init__(self, config: EnvConfig, size: int) -> None:
        self.config, self.envs = config, [make_pettingzoo_env(config)]
        try:
            self._describe(self.envs[0])
            self.envs += [make_pettingzoo_env(config) for _ in range(size - 1)]
        except BaseException:
            self.close()
            raise
        self._episodes: dict[int, _Episode] = {}

    def _describe(self, env: Any) -> None:
        config, agents = self.config, {str(agent): agent for agent in getattr(env, "possible_agents", ())}
        if not agents:
            raise ConfigError(f"{config.name} has no possible_agents; list there all that may take part")
        for name in set(config.learners or ()) - agents.keys():
            raise ConfigError(f"{config.name} has no agent {name!r}; {suggest(name, agents)}", "learners")
        learners = [agent for name, agent in agents.items() if name in (config.learners or agents)]
        if len(learners) > MOST_LEARNERS:
            raise ConfigError(f"are {len(learners):,}, and the limit is {MOST_LEARNERS:,}", "learners")
        _refuse_different_spaces(env, learners)
        own, self.action_space = env.observation_space(learners[0]), env.action_space(learners[0])
        all_learn = len(learners) == len(agents)
        is_game = config.zero_sum is True and all_learn and len(learners) > 1
        self.team = Team(tuple(map(str, learners)), isinstance(own, spaces.Dict), is_game)
        self.observation_space, self.seats = self.team.space(own), {agent: at for at, agent in enumerate(learners)}
        if config.max_episode_steps:
            self.max_episode_steps = config.max_episode_steps * (1 if config.one_seat else len(learners))
        if config.opponent is not None and all_learn and config.zero_sum is False:
            problem = (
                "has nobody to play, since all agents learn and their rewards do not sum to zero; set env.learners"
            )
            raise ConfigError(problem, "opponent")
        self.opponent = opponents.find_opponent(config.opponent)
        self.action_spec = cache(lambda agent: ActionSpec.of(env.action_space(agent)))
        if isinstance(self.opponent, Policy):
            others = [agent for agent in agents.values() if is_game or agent not in self.seats]
            with within("opponent"):
                _refuse_unfit(self.opponent, others, self.action_spec)

    def attribute(self, name: str) -> Any:
        return getattr(self.envs[0], name, None)

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        return map(self._reset_one, env_indices, seeds)

    def _reset_one(self, index: int, seed: int) -> Observation:
        for attempt in range(_TRIES_FOR_A_DECISION):
            episode = self._episodes[index] = _Episode(self, self.envs[index], seed + attempt * len(self.seats))
            if (observation := episode.begin()) is not None:
                return observation
        raise ValueError(f"{_TRIES_FOR_A_DECISION} episodes in a row ended before any learner had a turn")

    def step(self, env_indices: Sequence[int], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        return (self._episodes[index].step(action) for index, action in zip(env_indices, actions, strict=True))

    def close(self) -> None:
        for env in self.envs:
            env.close()


class _Episode:
    """Plays the other agents' moves, and stops at each of a learner."""

    def __init__(self, envs: PettingZooEnvs, env: Any, seed: int) -> None:
        self._envs, self._config, self._env, self._rng = envs, envs.config, env, np.random.default_rng([seed, 1])
        seat = seed % len(envs.seats)
        self._seats = {agent: at for agent, at in envs.seats.items() if at == seat or not envs.config.one_seat}
        self._moves, self._others = (
            moves_of(env, seed, envs.config),
            opponents.playing(envs.opponent, envs.action_spec, self._rng),
        )
        self._n_decisions, self._waiting, self._finished = Counter[Any](), set[Any](), set[Any]()
        self._returns: dict[Any, float] = {}
        self._totals: dict[str, tuple[float, float]] = {}  # Each has its sum, and its mean over those that took part.
        self._paid, self._last_info, self._is_cut = 0.0, dict[str, Any](), False

    def begin(self) -> Observation:
        """Return what the first learner sees, or None if no learner gets a turn."""
        move, _ = self._until_a_decision(None)
        return move and self._seen(move)

    def step(self, action: Any) -> tuple[Any, ...]:
        """Take the learner's action, and return Gymnasium's five values."""
        move, outcomes = self._until_a_decision(action)
        seen = self._seen(move) if move else outcomes[-1].observation
        if self._envs.team.has_several:
            Turn.of(seen).outcomes = tuple(outcomes)
        mean_return = sum(self._returns.values()) / len(self._returns)
        reward, self._paid = mean_return - self._paid, mean_return
        is_cut = not move and outcomes[-1].truncated
        return seen, reward, not (move or is_cut), is_cut, self._info(outcomes)

    def _until_a_decision(self, action: Any) -> tuple[Move | None, list[Outcome]]:
        outcomes: list[Outcome] = []
        while True:
            try:
                move = self._moves.send(action)
            except StopIteration:
                break
            action = None
            if move.agent not in self._seats:
                action = None if move.is_last else self._others(move)
                continue
            self._returns[move.agent] = self._returns.get(move.agent, 0.0) + move.reward
            self._is_cut |= self._n_decisions[move.agent] == self._config.max_episode_steps
            if move.agent in self._waiting:
                self._waiting.remove(move.agent)
                is_cut = not move.terminated and (move.truncated or self._is_cut)
                seat, seen = self._seats[move.agent], self._seen(move)
                outcomes.append(Outcome(seat, move.reward, seen, move.terminated, is_cut, dict(move.info)))
            if not (move.is_last or self._is_cut):
                self._waiting.add(move.agent)
                self._finished.discard(move.agent)
                self._n_decisions[move.agent] += 1
                return move, outcomes
            self._finished.add(move.agent)
            if not self._waiting and (self._is_cut or self._finished == self._seats.keys()):
                break
            if not move.is_last:  # Its time is up, but the game has to go on until the others have had their answers.
                action = opponents.at_random(move, self._envs.action_spec(move.agent), self._rng)
        if self._waiting:
            raise ValueError(f"{', '.join(map(str, self._waiting))} left without being terminated or truncated")
        return None, outcomes

    def _seen(self, move: Move) -> Any:
        team, own = self._envs.team, copy.deepcopy(move.observation)  # The env may change its arrays in place.
        seen = team.seen_by(self._seats[move.agent], own)
        if team.has_several:
            seen = Turn(seen)
            seen.own, seen.reward = own, move.reward
        if not mask_beside(self._config):
            return seen
        if move.terminated:  # No mask is needed then, and many envs give none.
            return Masked(seen, np.ones(self._envs.action_spec(move.agent).size, bool))
        return Masked(
            seen, np.array(find_mask(self._config, move.info, lambda name: getattr(self._env, name)(move.agent)))
        )

    def _info(self, outcomes: list[Outcome]) -> dict[str, Any]:
        """A total is the mean over the learners, as the return is. Any other figure is the latest learner's."""
        for outcome in outcomes:
            self._last_info = dict(outcome.info)
        info = self._last_info.copy() if self._last_info or outcomes else dict.fromkeys(self._envs.info_keys, 0.0)
        for key in set(self._config.info_totals) & info.keys():
            total, mean_before = self._totals.get(key, (0.0, 0.0))
            total += sum(float(outcome.info[key]) for outcome in outcomes)
            mean = total / len(self._returns)
            self._totals[key], info[key] = (total, mean), mean - mean_before
        return info


def _refuse_different_spaces(env: Any, learners: list[Any]) -> None:
    def spaces_of(agent: Any) -> tuple[Any, Any]:
        return env.observation_space(agent), env.action_space(agent)

    alike = [agent for agent in learners if spaces_of(agent) == spaces_of(learners[0])]
    if other := [agent for agent in learners if agent not in alike]:
        one, another = (f"{agent} has {' and '.join(map(str, spaces_of(agent)))}" for agent in (alike[0], other[0]))
        raise ConfigError(
            f"share one policy, so they need the same spaces, but {one}, and {another}. Choose some that are alike, as "
            f"in env.learners=[{','.join(map(str, alike))}]; env.opponent plays the others",
            "learners",
        )


def _refuse_unfit(opponent: Policy, agents: list[Any], action_spec: Any) -> None:
    if opponent.spec.observation.frame_stack > 1:
        raise ConfigError("was trained with frame_stack, which an opponent does not get; train it with agent.memory")
    for agent in agents:
        if not opponent.spec.action.fits(action_spec(agent)):
            raise ConfigError(f"has {opponent.spec}, but {agent} takes {action_spec(agent)}")
        if opponent.spec.team:
            opponent.spec.team.seats(agent)
