"""An agent as the rest of the library uses it: on stored observations, with its normaliser."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax

from border_jax import backend
from border_jax.agents.base import Agent
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.layers import computing_in
from border_jax.nn.normalizer import Normalizer
from border_jax.spaces import VECTOR, Spec


class AgentState(NamedTuple):
    models: PyTree
    normalizer: Normalizer | None


class PolicyState(NamedTuple):
    params: PyTree
    normalizer: Normalizer | None


@dataclass(frozen=True, eq=False)
class Learner:
    agent: Agent
    track_statistics: bool = True  # false where they come from a dataset

    @classmethod
    def of(cls, agent: Agent, spec: Spec, track_statistics: bool = True) -> "Learner":
        if agent.normalize_obs and VECTOR not in spec.observation.parts:
            raise ConfigError("does not apply to images, which are scaled already; remove it", "normalize_obs")
        return cls(agent.bind(spec), track_statistics)

    @property
    def spec(self) -> Spec:
        return self.agent.spec

    def init(self, key: Key) -> AgentState:
        normalizer = None
        if self.agent.normalize_obs:
            normalizer = Normalizer.identity(self.spec.observation.split(self.agent.example_obs)[VECTOR].size)
        return AgentState(self.agent.init(key), normalizer)

    def policy(self, state: AgentState) -> PolicyState:
        return PolicyState(self.agent.policy(state.models), state.normalizer)

    def policy_shape(self) -> PolicyState:
        """Shapes and types alone, for reading a policy into."""
        return jax.eval_shape(lambda: self.policy(self.init(root_key(0))))

    def act(self, policy: PolicyState, obs: Observation) -> Array:
        with computing_in(self.agent.compute_dtype):
            return self.agent.act(policy.params, self._prepare(obs, policy.normalizer))

    def explore(self, policy: PolicyState, obs: Observation, key: Key, env_steps: Array) -> Array:
        with computing_in(self.agent.compute_dtype):
            return self.agent.explore(policy.params, self._prepare(obs, policy.normalizer), key, env_steps)

    @cached_property
    def compiled_act(self) -> Any:
        return backend.current().jit(self.act)

    @property
    def learns_statistics(self) -> bool:
        return self.agent.normalize_obs and self.track_statistics

    def update(
        self, state: AgentState, batch: Batch, key: Key, step: Array, reduce: Reduce, typical: Observation = None
    ) -> tuple[AgentState, UpdateInfo]:
        """`typical` are uniformly drawn observations for the normaliser, where the batch's are not."""
        normalizer = state.normalizer
        if normalizer and self.track_statistics:
            # From batches rather than from collecting: one rule then serves every source of data.
            raw = self._prepare(batch.obs if typical is None else typical, None)
            normalizer = normalizer.updated(self.spec.observation.split(raw)[VECTOR], reduce)
        batch = batch._replace(
            obs=self._prepare(batch.obs, normalizer), next_obs=self._prepare(batch.next_obs, normalizer)
        )
        with computing_in(self.agent.compute_dtype):
            models, info = self.agent.update(state.models, batch, key, step, reduce)
        return AgentState(models, normalizer), info

    def _prepare(self, obs: Observation, normalizer: Normalizer | None) -> Observation:
        observation = self.spec.observation
        parts = observation.split(observation.network_input(obs))
        return observation.join(parts | {VECTOR: normalizer(parts[VECTOR])} if normalizer else parts)
