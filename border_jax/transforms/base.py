"""What a transform is: one link of the chain between replay and an agent. It knows nothing of the other links."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from border_jax import backend
from border_jax.agents.base import Agent
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.core.windows import View
from border_jax.errors import ConfigError
from border_jax.spaces import Extra, Field, ObservationSpec

Carry = Any  # It is `[batch, carry_size]` in float32, and zeros at an episode's start. It is None if the size is 0.
Updated = tuple[dict[str, PyTree], UpdateInfo]  # The new states by name, from one link to the agent, and the report.

# A transform that slows the clock of exploration reports its speed in this metric, from 0 to 1.
CLOCK_SPEED = "exploration_pace"
_UPDATES_PER_FIT = 8  # Statistics that move slowly need not cost each update their time.


class Link(NamedTuple):
    """What a transform's update gets beside the batch.

    Attributes:
        key: The random key of this update.
        reduce: The mean over devices, for any statistic of the batch that changes the state.
        step: The number of this update, from 0.
        uniform_obs: Stored observations that were drawn uniformly if the batch was drawn by priority, and else None.
        as_seen: Turns stored observations into those that reach this link.
        call_next: Runs the rest of the chain and the agent on a batch and a key.
        act: Gives the policy's actions for observations that this link passes on, and their masks if the run has
            any. It does not work with memory.
    """

    key: Key
    reduce: Reduce
    step: Array
    uniform_obs: Observation
    as_seen: Callable[[Observation], Observation]
    call_next: Callable[[Batch, Key], Updated]
    act: Callable[[Observation, Array | None], Array]

    def now_and_then(self, fit: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
        """Return `fit(state)` on one update in eight, from the first on, and `state` on the others."""
        return backend.current().when(self.step % _UPDATES_PER_FIT == 0, fit, state)


class Transform:
    """The base of everything that stands between replay and an agent.

    A transform holds settings alone. Its arrays are a state, which the library saves, resumes, copies to actors and
    exports. Most transforms define only `apply`, and perhaps `init` and `fit`. List one in `agent.transforms`.

    Example:
        A transform that needs no state::

            class SignedLog(bj.Transform):
                def apply(self, state, carry, obs):
                    return jnp.sign(obs) * jnp.log1p(jnp.abs(obs)), carry

    Attributes:
        observation: Describes the observations that reach this link. `bind` sets it.
        agent: The agent, bound to those observations. `bind` sets it.
        is_inherited: Whether `init_from` takes over its state, even without that run's replay.
    """

    observation: ObservationSpec
    agent: Agent
    is_inherited: ClassVar[bool] = True

    @property
    def name(self) -> str:
        """The name of its state in checkpoints. By default it is the class's name in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    def bind(self, agent: Agent) -> Self:
        """Return a copy that knows the agent, and through it the observations that reach this link."""
        bound = self.for_observations(agent.spec.observation)
        object.__setattr__(bound, "agent", agent)
        return bound

    def for_observations(self, observation: ObservationSpec) -> Self:
        """Return a copy that knows only the observations. That is enough for one that does not ask for its agent."""
        bound = copy.copy(self)
        object.__setattr__(bound, "observation", observation)
        return bound

    @cached_property
    def output(self) -> ObservationSpec:
        """Describes what `apply` returns. By default that has the shapes of its input, or else is one vector."""
        if not self.changes_observations:
            return self.observation
        carry, obs = np.zeros((1, self.carry_size), np.float32) if self.carry_size else None, self.agent.example_obs
        result = jax.eval_shape(lambda: self.apply(self.for_policy(self.init(root_key(0))), carry, obs))
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ConfigError(f"{type(self).__name__}.apply should return the observations and the carry")
        shapes = jax.tree.map(np.shape, result[0])
        if shapes == jax.tree.map(np.shape, obs):
            return self.observation
        if not (isinstance(shapes, tuple) and len(shapes) == 2 and shapes[0] == 1):
            problem = f"should keep the shapes of its input, or give [batch, features], but for one row gives {shapes}"
            raise ConfigError(f"{type(self).__name__}.apply {problem}")
        return ObservationSpec((Field((), shapes[1:], "float32"),))

    @property
    def next_agent(self) -> Agent:
        """The agent, bound to what this link passes on."""
        return self.agent.bind(replace(self.agent.spec, observation=self.output))

    # Its state.

    def init(self, key: Key) -> PyTree:
        """Return the first state, which is any pytree of arrays.

        Args:
            key: A random key.
        """
        return None

    def for_policy(self, state: Any) -> PyTree:
        """Return the part of the state that `apply` needs.

        Args:
            state: What `init` or `update` returned.
        """
        return state

    # Acting.

    def apply(self, state: Any, carry: Carry, obs: Observation) -> tuple[Observation, Carry]:
        """Return a batch of observations as the next link gets them, and the next carry.

        Args:
            state: What `for_policy` returned.
            carry: What it has kept of each row's episode so far.
            obs: A batch in float32, as a network would get it.
        """
        return obs, carry

    @property
    def changes_observations(self) -> bool:
        """Whether it defines `apply`."""
        return type(self).apply is not Transform.apply

    @property
    def changes_policy(self) -> bool:
        """Whether a policy's actions depend on it."""
        return self.changes_observations or type(self).action_for_env is not Transform.action_for_env

    @property
    def carry_size(self) -> int:
        """The length of the vector that it keeps through an episode."""
        return 0

    def action_for_env(self, state: Any, action: Array) -> Array:
        """Return the actions that those of the next link stand for. `update` has to turn a batch's the other way.

        Args:
            state: What `for_policy` returned.
            action: A batch of actions from the next link.
        """
        return action

    def after_action(self, carry: Carry, action: Array) -> Carry:
        """Return the carry once that action was taken. If someone overrode it, this is called again with theirs.

        Args:
            carry: What it has kept of each row's episode so far.
            action: The action of each row.
        """
        return carry

    def after_reward(self, carry: Carry, reward: Any) -> Carry:
        """Return the carry once the env has answered. The arrays may be NumPy's, and have any leading axes.

        Args:
            carry: What it has kept of each row's episode so far.
            reward: The reward of each row.
        """
        return carry

    @property
    def reads_reward(self) -> bool:
        """Whether a policy has to be told its rewards."""
        return type(self).after_reward is not Transform.after_reward

    def exploration_clock(self, state: Any, env_steps: Array) -> Array:
        """Return the count of env steps that the agent's exploration follows."""
        return env_steps

    def steer(self, state: Any, stored_obs: Observation, action: Array, env_steps: Array) -> Array:
        """Return the actions that training takes in place of those that the agent explores with."""
        return action

    def reward_unit(self, state: Any) -> Any:
        """Return the factor from the values that the agent learns to the user's units."""
        return 1.0

    def value_offset(self, state: Any) -> Any:
        """Return what has to be added to those values, in the user's units."""
        return 0.0

    # Learning.

    def summary(self, state: Any) -> dict[str, Any]:
        """Return the numbers that it adds to `summary.json`, by name."""
        return {}

    def declare_extras(self) -> Mapping[str, Extra]:
        """Name the arrays that it needs in `batch.extras`."""
        return {}

    def replay_view(self, view: View) -> View:
        """Return how a window of replay becomes its batch.

        Args:
            view: The view that the rest of the chain wants.
        """
        return view

    def fit(self, state: Any, batch: Batch, link: Link) -> Any:
        """Return the state after it has seen that batch.

        Args:
            state: Its state so far.
            batch: Samples from replay.
            link: Gives `key`, `reduce` and `call_next`.
        """
        return state

    def update(self, state: Any, batch: Batch, link: Link) -> Updated:
        """Run one gradient update from this link on. By default it fits the state, and applies it to the batch.

        Args:
            state: Its state so far.
            batch: Samples from replay.
            link: Gives `key`, `reduce` and `call_next`.

        Returns:
            The new states of this link and of those after it, by name, and the metrics of the update.
        """
        if self.carry_size:
            raise ConfigError(f"{type(self).__name__} has a carry, so it has to define update", "agent.transforms")
        state = self.fit(state, batch, link)
        obs, next_obs = (self.apply(self.for_policy(state), None, own)[0] for own in (batch.obs, batch.next_obs))
        states, info = link.call_next(batch._replace(obs=obs, next_obs=next_obs), link.key)
        return states | {self.name: state}, info


def loss_to_descend(info: UpdateInfo, agent: Agent, key: str) -> Array:
    """Return the loss that trains a network in front of the agent: the critic's, or else the actor's."""
    reported = info.metrics | info.extras
    if (loss := reported.get("loss_critic", reported.get("loss_actor"))) is None:
        raise ConfigError(f"needs the metric loss_critic, which {agent.name} does not give", key)
    return loss
