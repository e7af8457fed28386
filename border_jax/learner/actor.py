"""A policy at work. Training, evaluation, `predict`, the report and the exports all act through this one class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.core.types import Array, Key, Observation
from border_jax.learner.chain import Chain
from border_jax.learner.state import PolicyState
from border_jax.nn.layers import computing_in
from border_jax.spaces import Spec
from border_jax.transforms.base import Carry, Transform

Memory = Any  # It is `[..., memory_size]` in float32: the transforms' carries end to end. It is None if none has one.


@dataclass(frozen=True, eq=False)
class Actor:
    """Pure functions from a policy's arrays and a batch of stored observations to actions.

    An episode starts with `reset`. Each of its steps is `act`, and then `observe` once the reward is known.
    """

    spec: Spec
    chain: Chain

    @cached_property
    def memory_size(self) -> int:
        """The length of the vector that it keeps through an episode. For most policies that is 0."""
        return sum(transform.carry_size for transform in self.chain.transforms)

    @cached_property
    def reads_reward(self) -> bool:
        """Whether its later actions depend on the rewards that `observe` is given."""
        return any(transform.reads_reward for transform in self.chain.transforms)

    def reset(self, *axes: int) -> Memory:
        """Return the memory at the start of an episode, with those leading axes."""
        return np.zeros((*axes, self.memory_size), np.float32) if self.memory_size else None

    def act(self, policy: PolicyState, memory: Memory, obs: Observation) -> tuple[Array, Memory]:
        """Return the deterministic actions, and the memory once they are taken."""
        return self.act_by(lambda options: options.act(policy, obs), policy, memory, obs)

    def act_by(
        self, choose: Callable[["Options"], Array], policy: PolicyState, memory: Memory, obs: Observation
    ) -> tuple[Array, Memory]:
        """Return the actions that `choose` picks from among its options, and the memory once they are taken."""
        action = choose(Options(self, memory))
        if memory is None:
            return action, None
        return action, self._after_action(self.features(policy, memory, obs)[1], action)

    def observe(self, memory: Memory, reward: Any, action: Array | None = None) -> Memory:
        """Return the memory once the reward is known. `action` is what was really done, if that was something else."""
        if memory is None:
            return None
        memory = memory if action is None else self._after_action(memory, action)
        if not self.reads_reward:
            return memory
        reward = reward if isinstance(reward, jax.Array) else np.asarray(reward, np.float32)
        return _joined([transform.after_reward(carry, reward) for transform, carry in self._carries(memory)])

    @cached_property
    def compiled_act(self) -> Any:
        """`act`, compiled."""
        return backend.current().precise_jit(self.act)

    @cached_property
    def compiled_act_of_seeds(self) -> Any:
        """`act`, compiled, for arguments that all have a leading axis of seeds."""
        return backend.current().precise_jit(jax.vmap(self.act))

    def inputs(self, obs: Observation) -> Observation:
        """Return stored observations as the chain gets them."""
        observation = self.spec.observation
        return observation.unmasked.network_input(observation.without_mask(obs)[0])

    def features(self, policy: PolicyState, memory: Memory, obs: Observation) -> tuple[Observation, Memory]:
        """Return stored observations as the agent gets them, and the memory once they were seen."""
        inputs, carries = self.inputs(obs), []
        with computing_in(self.chain.agent.compute_dtype, learning=False):
            for transform, carry in self._carries(memory):
                inputs, carry = transform.apply(policy.get(transform.name), carry, inputs)
                carries.append(carry)
        return inputs, _joined(carries)

    def _after_action(self, memory: Memory, action: Array) -> Memory:
        return _joined([transform.after_action(carry, action) for transform, carry in self._carries(memory)])

    def _carries(self, memory: Memory) -> list[tuple[Transform, Carry]]:
        transforms = self.chain.transforms
        bounds = pairwise(accumulate((transform.carry_size for transform in transforms), initial=0))
        carries = [memory[..., start:stop] if stop > start else None for start, stop in bounds]
        return list(zip(transforms, carries, strict=True))


@dataclass(frozen=True, eq=False)
class Options:
    """The ways in which an actor can choose at one step. A sampler gets this as its `learner`."""

    actor: Actor
    memory: Memory

    @property
    def spec(self) -> Spec:
        """The observations and the actions."""
        return self.actor.spec

    @property
    def agent(self) -> Any:
        """The agent, for its settings."""
        return self.actor.chain.agent

    def mask(self, obs: Observation) -> Array | None:
        """Return which actions are legal, in a run that has masks."""
        return self.spec.observation.without_mask(obs)[1]

    def act(self, policy: PolicyState, obs: Observation) -> Array:
        """Return the deterministic actions."""
        return self._for_env(policy, self._ask(self.agent.act, policy, obs))

    def explore(self, policy: PolicyState, obs: Observation, key: Key, env_steps: Array) -> Array:
        """Return the actions that the agent tries after so many env steps."""
        action = self._for_env(policy, self._ask(self.agent.explore, policy, obs, key, self._clock(policy, env_steps)))
        for transform in self.actor.chain.transforms:
            action = transform.steer(policy.get(transform.name), obs, action, env_steps)
        return action

    def probability(self, policy: PolicyState, obs: Observation, key: Key, env_steps: Array, action: Array) -> Array:
        """Return the probability that `explore`, with the same arguments, takes those discrete actions."""
        return self._ask(self.agent.probability, policy, obs, key, self._clock(policy, env_steps), action)

    def _clock(self, policy: PolicyState, env_steps: Array) -> Array:
        for transform in self.actor.chain.transforms:
            env_steps = transform.exploration_clock(policy.get(transform.name), env_steps)
        return env_steps

    def random_action(self, obs: Observation, key: Key) -> Array:
        """Return actions that are uniformly random among the legal ones."""
        space = self.spec.action
        draws = jax.random.uniform(key, (len(jax.tree.leaves(obs)[0]), *space.zeros().shape), jnp.float32)
        return space.legal_from_uniform(draws, self.mask(obs)).astype(space.zeros().dtype)

    def values(self, policy: PolicyState, obs: Observation) -> Array:
        """Return a `GreedyAgent`'s values in the user's units, as `[batch, head, choice]`."""

        def legal_values(params: Any, inputs: Observation, mask: Array | None = None) -> Array:
            return self.agent.head.distribution(self.agent.action_values(params, inputs), mask).logits

        chain = self.actor.chain
        return self._ask(legal_values, policy, obs) * chain.reward_unit(policy) + chain.value_offset(policy)

    def _for_env(self, policy: PolicyState, action: Array) -> Array:
        for transform in reversed(self.actor.chain.transforms):
            action = transform.action_for_env(policy.get(transform.name), action)
        return action

    def _ask(self, method: Callable[..., Array], policy: PolicyState, obs: Observation, *more: Any) -> Array:
        inputs, mask = self.actor.features(policy, self.memory, obs)[0], self.mask(obs)
        with computing_in(self.agent.compute_dtype, learning=False):
            return method(policy.params, inputs, *more, **({} if mask is None else {"mask": mask}))


def _joined(carries: list[Carry]) -> Memory:
    present = [carry for carry in carries if carry is not None]
    if len(present) < 2:
        return next(iter(present), None)
    return (np if all(isinstance(carry, np.ndarray) for carry in present) else jnp).concatenate(present, axis=-1)
