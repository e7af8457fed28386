"""What agents share that act on the values of discrete actions."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.choices import Choices
from border_jax.agents.critic import CriticAgent, every
from border_jax.config.base import Count, Fraction
from border_jax.core.types import Array, Key, Observation, PyTree
from border_jax.nn.network import Model, Network


class ValueState(NamedTuple):
    critic: Model
    target: PyTree


@dataclass(frozen=True, kw_only=True)
class ValueAgent(CriticAgent):
    actions: ClassVar[str | tuple[str, ...]] = "discrete"
    _starts_as: ClassVar = {"critic": "actor", "target": "actor.params"}  # a clone's logits rank actions as values do

    batch_size: Count = 64
    critic_loss: Literal["mse", "huber"] = "huber"
    double_dqn: bool = True
    dueling: bool = False
    soft_update_interval: Count = 1
    explorer: Literal["epsilon_greedy", "softmax"] = "epsilon_greedy"
    eps_start: Fraction = 1.0
    eps_final: Fraction = 0.05
    final_step: Count = 10_000
    await_reward: bool = False

    @property
    @abstractmethod
    def critic(self) -> Network: ...

    @cached_property
    def choices(self) -> Choices:
        return Choices.of(self.spec.choices)

    def action_values(self, params: PyTree, obs: Observation, key: Key | None = None) -> Array:
        """`[batch, action]`. A key is given while exploring."""
        return self.critic(params, obs)

    def init(self, key: Key) -> ValueState:
        critic = self.critic.init(key)
        return ValueState(critic, critic.params)

    def policy(self, state: ValueState) -> PyTree:
        return state.critic.params

    def act(self, policy: PyTree, obs: Observation, mask: Array | None = None) -> Array:
        return self.choices.best(self.choices.heads(self.action_values(policy, obs), mask))

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        value_key, choice_key = jax.random.split(key)
        heads = self.choices.heads(self.action_values(policy, obs, value_key), mask)
        if self.explorer == "softmax":
            return self.choices.sample(heads, choice_key)
        best, space = self.choices.best(heads), self.spec.choices
        draws = jax.random.uniform(choice_key, (1 + len(space.counts), len(best)))
        at_random = (draws[0] < self.epsilon(env_steps, jnp)).reshape(-1, *[1] * (best.ndim - 1))
        return jnp.where(at_random, space.legal_from_uniform(draws[1:].T.reshape(best.shape), mask), best)

    def epsilon(self, env_steps: Any, xp: Any = np) -> Any:
        return self.eps_start + xp.minimum(env_steps / self.final_step, 1) * (self.eps_final - self.eps_start)

    def schedules(self, env_steps: int) -> dict[str, float]:
        return {} if self.explorer == "softmax" else {"epsilon": float(self.epsilon(env_steps))}

    def with_target(self, critic: Model, target: PyTree, step: Array) -> ValueState:
        """The next state. The target moves after every `soft_update_interval` optimization steps."""
        period = self.soft_update_interval * self.n_updates_per_opt
        return ValueState(critic, every(period, step, lambda old: self.follow(critic.params, old), target))
