"""Calling a policy on an env's raw observations."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np

from border_jax import backend
from border_jax.agents.value import GreedyAgent
from border_jax.core.generator import root_key
from border_jax.errors import ConfigError, import_extra
from border_jax.learner.actor import Options
from border_jax.learner.learner import Learner
from border_jax.learner.state import PolicyState
from border_jax.spaces import MASK, Masked, Spec


class CallablePolicy:
    """Takes the environment's raw observations, and gives actions for `env.step`.

    With `frame_stack`, an observation is a stack, as `make_env` gives it.
    """

    def __init__(self, learner: Learner, state: PolicyState, opt_steps: int) -> None:
        self.learner, self.actor, self.state, self.opt_steps = learner, learner.actor, jax.device_put(state), opt_steps
        self._n_draws = 0

    @property
    def spec(self) -> Spec:
        """The observations and the actions."""
        return self.learner.spec

    def __call__(
        self, observation: Any, deterministic: bool = True, seed: int | None = None, *, action_mask: Any = None
    ) -> Any:
        """Return one action for one observation, or a batch of actions for a batch.

        Args:
            observation: What the env gave, or for a table's policy its rows by column name.
            deterministic: If false, the policy explores as it did at the end of training.
            seed: Fixes the draws of that exploration.
            action_mask: The legal actions, for a policy whose observation does not hold them.
        """
        self.refuse_memory(
            "be called with an observation alone; use `action, memory = policy.step(observation, memory)`"
        )
        if deterministic:
            return self.step(observation, action_mask=action_mask)[0]
        batch, pick = self._as_batch(observation, action_mask)
        self._n_draws += 1
        actions = self._explore(self.state, batch, np.uint32(self._n_draws if seed is None else seed))
        return self._to_env(actions, pick)

    def step(self, observation: Any, memory: Any = None, reward: Any = 0.0, action_mask: Any = None) -> tuple[Any, Any]:
        """Return the action, and the memory to give with the next observation. It works for every policy.

        Args:
            observation: What the env gave, or a batch of that.
            memory: What the last call returned, or None at an episode's start.
            reward: What the last action earned.
            action_mask: The legal actions, for a policy whose observation does not hold them.
        """
        batch, pick = self._as_batch(observation, action_mask)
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

    def values(self, observation: Any, *, action_mask: Any = None) -> np.ndarray:
        """Return each action's value, from the first action on, with minus infinity for an illegal one.

        Actions of several dimensions have an axis for each, or with branches the axes dimension and choice.
        """
        if not isinstance(agent := self.learner.agent, GreedyAgent):
            raise ConfigError(f"{agent.name} has no value for each action, as dqn and iqn have")
        self.refuse_memory("value an observation alone")
        batch, pick = self._as_batch(observation, action_mask)
        heads = np.asarray(self._values(self.state, batch))
        return (heads if agent.choices.branched else heads.reshape(-1, *agent.choices.space.counts))[pick]

    def _as_batch(self, observation: Any, mask: Any) -> tuple[Any, int | slice]:
        spec = self.spec
        if spec.table and _has_names(observation):
            rows = import_extra("border_jax.datasets.tables.rows", "offline")
            observation, in_the_rows = rows.observations_of(spec.table, observation)
            mask = in_the_rows if mask is None else mask
        elif spec.table and not spec.table.is_plain and np.size(observation):
            names = ", ".join(column.name for column in spec.table.columns)
            raise ConfigError(f"this policy takes a mapping, a DataFrame or an Arrow table with the columns {names}")
        return self.encoded(observation, mask)

    def encoded(self, observation: Any, mask: Any) -> tuple[Any, int | slice]:
        """Stored observations, and the index that gives the results the leading axes that these came with."""
        spec, seen = self.learner.spec, self.learner.seen
        if (mask is not None) != bool(seen.mask and not seen.mask.path):
            raise ConfigError(f"this policy {'needs' if mask is None else 'takes no'} action_mask=; it has {spec}")
        first, stack = seen.fields[0], seen.stack_shape
        if isinstance(observation, list) and not observation:
            return self._nothing
        try:
            if stack and not first.path and np.shape(observation)[-1:] == (stack[0] * first.size,) and not first.image:
                observation = np.reshape(observation, (*np.shape(observation)[:-1], *stack, *first.shape))
            if seen.lost_in_encoding(observation):
                raise ValueError("it has a value that the integers of its space cannot hold")
            with np.errstate(over="ignore"):
                obs = seen.encode(observation if mask is None else Masked(observation, mask))
            if not all(np.isfinite(part).all() for part in jax.tree.leaves(obs)):
                raise ValueError("it has a value that is NaN, or infinite in float32")
        except (ValueError, TypeError, LookupError) as error:
            raise ConfigError(f"the policy cannot read this observation ({error}); it has {spec}") from error
        given, zeros = seen.named(obs), self._zeros
        shape, one = given[first.name].shape, zeros[first.name].shape
        if one not in (shape, shape[1:]):
            raise ConfigError(f"the policy takes shape {one} or a batch of it, not {shape}")
        if not (size := 1 if shape == one else shape[0]):
            return self._nothing
        if mask is not None and stack:
            given[MASK] = given[MASK][..., None, :]
        if seen.mask or seen != spec.observation:
            try:  # What the actor does not see may be left out.
                named = {
                    name: np.broadcast_to(given.get(name, zero), (size, *zero.shape)) for name, zero in zeros.items()
                }
            except ValueError as error:
                raise ConfigError(f"the parts of this observation, or its masks, differ in number ({error})") from error
            obs = spec.observation.from_named(named)
        elif shape == one:
            obs = jax.tree.map(lambda part: part[None], obs)
        if seen.mask and not spec.discrete.has_legal(spec.observation.without_mask(obs)[1]).all():
            raise ConfigError("the action mask allows no action")
        return obs, 0 if shape == one else slice(None)

    @cached_property
    def _zeros(self) -> dict[str, Any]:
        return self.spec.observation.named(self.spec.observation.zeros())

    @cached_property
    def _nothing(self) -> tuple[Any, slice]:
        """An empty batch is one observation, of whose results none is kept."""
        return jax.tree.map(lambda zero: np.ones_like(zero)[None], self.spec.observation.zeros()), slice(0)

    @cached_property
    def _values(self) -> Any:
        return backend.current().jit(Options(self.actor, None).values)

    @cached_property
    def _explore(self) -> Any:
        options, late = Options(self.actor, None), jax.numpy.float32(2**31)
        return backend.current().jit(lambda state, obs, seed: options.explore(state, obs, root_key(seed), late))


def _has_names(rows: Any) -> bool:
    """A row of a DataFrame counts only if its index is text."""
    if isinstance(rows, list):
        return bool(rows) and isinstance(rows[0], Mapping)
    return hasattr(rows, "columns") or (hasattr(rows, "keys") and any(isinstance(key, str) for key in rows.keys()))  # noqa: SIM118
