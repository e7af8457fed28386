"""Calling a policy on an env's raw observations."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from border_jax import backend
from border_jax.agents.value import GreedyAgent
from border_jax.core.generator import root_key
from border_jax.errors import ConfigError
from border_jax.learner.actor import Options
from border_jax.learner.learner import Learner
from border_jax.learner.state import PolicyState
from border_jax.policies.reading import ObservationReader
from border_jax.spaces import Spec


class CallablePolicy:
    """Takes the environment's raw observations, and gives actions for `env.step`.

    With `frame_stack`, an observation is a stack, as `make_env` gives it.
    """

    def __init__(self, learner: Learner, state: PolicyState, opt_steps: int) -> None:
        self.learner, self.actor, self.state, self.opt_steps = learner, learner.actor, jax.device_put(state), opt_steps
        self.read, self._n_draws = ObservationReader(learner.spec, learner.seen), 0

    @property
    def spec(self) -> Spec:
        """The observations and the actions."""
        return self.learner.spec

    def __call__(
        self,
        observation: Any,
        deterministic: bool = True,
        seed: int | None = None,
        *,
        action_mask: Any = None,
        agent: Any = None,
    ) -> Any:
        """Return one action for one observation, or a batch of actions for a batch.

        Args:
            observation: What the env gave, or for a table's policy its rows by column name.
            deterministic: If false, the policy explores as it did at the end of training.
            seed: Fixes the draws of that exploration.
            action_mask: The legal actions, for a policy whose observation does not hold them.
            agent: The name of the agent that decides, or a list of names for a batch, if several have learned.
        """
        self.refuse_memory(
            "be called with an observation alone; use `action, memory = policy.step(observation, memory)`"
        )
        if deterministic:
            return self.step(observation, action_mask=action_mask, agent=agent)[0]
        batch, pick = self.read(observation, action_mask, agent)
        self._n_draws += 1
        actions = self._explore(self.state, batch, np.uint32(self._n_draws if seed is None else seed))
        return self._to_env(actions, pick)

    def step(
        self, observation: Any, memory: Any = None, reward: Any = 0.0, action_mask: Any = None, agent: Any = None
    ) -> tuple[Any, Any]:
        """Return the action, and the memory to give with the next observation. It works for every policy.

        Args:
            observation: What the env gave, or a batch of that.
            memory: What the last call returned, or None at an episode's start.
            reward: What the last action earned.
            action_mask: The legal actions, for a policy whose observation does not hold them.
            agent: The name of the agent that decides, if several have learned. Each has a memory of its own.
        """
        batch, pick = self.read(observation, action_mask, agent)
        before = self.actor.reset(len(jax.tree.leaves(batch)[0]))
        if before is not None and memory is not None:
            if np.shape(memory) != before[pick].shape:
                raise ConfigError(f"should have the shape {before[pick].shape}, not {np.shape(memory)}", "memory")
            before[pick] = self.actor.observe(np.asarray(memory, np.float32), reward)
        actions, after = self.actor.compiled_act(self.state, before, batch)
        return self._to_env(actions, pick), None if after is None else np.asarray(after)[pick]

    def _to_env(self, actions: Any, pick: int | slice) -> Any:
        if isinstance(pick, slice):
            return jax.tree.map(lambda part: part[pick], self.spec.action.to_env(np.asarray(actions)))
        return self.spec.action.to_env(np.asarray(actions)[pick])

    def refuse_memory(self, what: str) -> None:
        """Raise if the policy has memory, and so cannot do `what`."""
        if self.actor.memory_size:
            raise ConfigError(f"this policy has memory, so it cannot {what}")

    def in_float32(self) -> "CallablePolicy":
        """Return the same policy, computed in float32 whatever it was trained in."""
        learner = Learner.of(self.learner.given.replace(compute_dtype="float32"), self.spec)
        return CallablePolicy(learner, self.state, self.opt_steps)

    def values(self, observation: Any, *, action_mask: Any = None, agent: Any = None) -> np.ndarray:
        """Return each action's value, from the first action on, with minus infinity for an illegal one.

        Actions of several dimensions have an axis for each, or with branches the axes dimension and choice.

        Args:
            observation: What the env gave, or a batch of that.
            action_mask: The legal actions, for a policy whose observation does not hold them.
            agent: The name of the agent that decides, if several have learned.

        Raises:
            ConfigError: If the agent is not `dqn`, `iqn` or `pqn`, or has memory.
        """
        if not isinstance(greedy := self.learner.agent, GreedyAgent):
            raise ConfigError(f"{greedy.name} has no value for each action, as dqn and iqn have")
        self.refuse_memory("value an observation alone")
        batch, pick = self.read(observation, action_mask, agent)
        heads = np.asarray(self._values(self.state, batch))
        return (heads if greedy.choices.branched else heads.reshape(-1, *greedy.choices.space.counts))[pick]

    @cached_property
    def _values(self) -> Any:
        return backend.current().precise_jit(Options(self.actor, None).values)

    @cached_property
    def _explore(self) -> Any:
        options, late = Options(self.actor, None), jax.numpy.float32(2**31)
        return backend.current().precise_jit(lambda state, obs, seed: options.explore(state, obs, root_key(seed), late))
