"""What the agents share that act on the values of discrete actions."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.action_head import ActionHead
from border_jax.agents.choices import Choices
from border_jax.agents.critic import CriticAgent, TDAgent, every
from border_jax.agents.situation import Defaults, Situation
from border_jax.config.base import Count, Fraction, NonNegative
from border_jax.core.types import Array, Key, Observation, PyTree
from border_jax.nn.network import Model, Network

_STEPS_PER_STATE, _LONGEST_EXPLORATION = 100, 50_000


class ValueState(NamedTuple):
    critic: Model
    target: PyTree


@dataclass(frozen=True, kw_only=True)
class GreedyAgent(TDAgent):
    """It takes the action of the highest value, and explores by epsilon or by a softmax."""

    actions: ClassVar[str | tuple[str, ...]] = "discrete"
    knows_probabilities = True

    batch_size: Count = 64
    critic_loss: Literal["mse", "huber"] = "huber"
    dueling: bool = False
    explorer: Literal["epsilon_greedy", "softmax"] = "epsilon_greedy"
    eps_start: Fraction = 1.0
    eps_final: Fraction = 0.05
    final_step: Count = 10_000
    await_reward: bool = False
    temperature: NonNegative = 0.0

    def defaults(self, situation: Situation) -> Defaults:
        chosen = super().defaults(situation)
        if situation.has_discrete_states:
            # One discrete state says little about another, so each has to be explored.
            n_states = sum(field.size for field in situation.spec.observation.fields)
            chosen["agent.final_step"] = max(self.final_step, min(_STEPS_PER_STATE * n_states, _LONGEST_EXPLORATION))
        if situation.is_live and situation.parent:
            chosen["agent.eps_start"] = self.eps_final  # A policy that is put to work must not start out at random.
        if not (situation.has_dataset or situation.parent):
            chosen["agent.await_reward"] = self.explorer == "epsilon_greedy" and self.eps_start > self.eps_final
        return chosen

    @property
    @abstractmethod
    def critic(self) -> Network:
        """The network that gives the value of each action."""

    @cached_property
    def choices(self) -> Choices:
        """The layout of the critic's outputs."""
        return Choices.of(self.spec.discrete)

    @cached_property
    def head(self) -> ActionHead:
        """It turns the critic's outputs into a `Categorical`, whose logits are the values of the legal actions."""
        return ActionHead(self.spec.discrete, self.choices)

    def action_values(self, params: PyTree, obs: Observation, key: Key | None = None) -> Array:
        """Return the values as `[batch, action]`. A key is given while exploring."""
        return self.critic(params, obs)

    def policy(self, state: ValueState) -> PyTree:
        return state.critic.params

    def act(self, policy: PyTree, obs: Observation, mask: Array | None = None) -> Array:
        return self.head.distribution(self.action_values(policy, obs), mask).mode()

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        value_key, choice_key = jax.random.split(key)
        values = self.action_values(policy, obs, value_key)
        if self.temperature and self.explorer != "softmax":
            # Gumbel noise makes the best action a draw from a softmax, so near ties are tried both ways.
            values = values + self.temperature * jax.random.gumbel(jax.random.fold_in(key, 2), values.shape)
        distribution = self.head.distribution(values, mask)
        if self.explorer == "softmax":
            return distribution.sample(choice_key)
        best = distribution.mode()
        draws = jax.random.uniform(choice_key, (1 + len(self.spec.discrete.counts), len(best)))
        at_random = (draws[0] < self.epsilon(env_steps, jnp)).reshape(-1, *[1] * (best.ndim - 1))
        return jnp.where(at_random, distribution.uniform(draws[1:].T.reshape(best.shape)), best)

    def probability(
        self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, action: Array, mask: Array | None = None
    ) -> Array:
        values = self.action_values(policy, obs, jax.random.split(key)[0])
        distribution = self.head.distribution(values / (self.temperature or 1), mask)
        if self.explorer == "softmax":
            return jnp.exp(self.head.distribution(values, mask).log_prob(action))
        is_best = (distribution.mode() == action).reshape(len(action), -1).all(-1)
        chosen = jnp.exp(distribution.log_prob(action)) if self.temperature else is_best
        epsilon = self.epsilon(env_steps, jnp)
        return (1 - epsilon) * chosen + epsilon / self.spec.discrete.n_legal(mask)

    def epsilon(self, env_steps: Any, xp: Any = np) -> Any:
        """Return the probability of a random action after so many env steps."""
        return self.eps_start + xp.minimum(env_steps / self.final_step, 1) * (self.eps_final - self.eps_start)

    def schedules(self, env_steps: int) -> dict[str, float]:
        return {} if self.explorer == "softmax" else {"epsilon": float(self.epsilon(env_steps))}


@dataclass(frozen=True, kw_only=True)
class ValueAgent(GreedyAgent, CriticAgent):
    """The base of the agents that act on values and have a target network. A subclass defines `critic` and `update`."""

    # A clone's logits rank actions as values do.
    _starts_as: ClassVar = {"critic": "actor", "target": "actor.params"}

    double_dqn: bool = True
    soft_update_interval: Count = 1

    def init(self, key: Key) -> ValueState:
        critic = self.critic.init(key)
        return ValueState(critic, critic.params)

    @property
    def target_rate(self) -> float:
        return self.tau / (self.soft_update_interval * self.n_updates_per_opt)

    def with_target(self, critic: Model, target: PyTree, step: Array) -> ValueState:
        """Return the next state. The target moves after every `soft_update_interval` optimization steps."""
        period = self.soft_update_interval * self.n_updates_per_opt
        return ValueState(critic, every(period, step, lambda old: self.follow(critic.params, old), target))
