"""An agent as the rest of the library uses it: on stored observations, with its normaliser and its masks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from border_jax import backend
from border_jax.agents.base import Agent
from border_jax.agents.shared_encoder import SharedEncoder
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.augment import shift
from border_jax.nn.layers import computing_in
from border_jax.nn.network import Model
from border_jax.nn.normalizer import Normalizer
from border_jax.spaces import VECTOR, ObservationSpec, Spec

_ENCODER, _AUGMENT = 2**30, 2**30 + 1  # folded into a key, beyond any split of it


class AgentState(NamedTuple):
    models: PyTree
    normalizer: Normalizer | None
    encoder: Model | None = None  # a shared one


class PolicyState(NamedTuple):
    params: PyTree
    normalizer: Normalizer | None
    encoder: PyTree = None


@dataclass(frozen=True, eq=False)
class Learner:
    agent: Any  # bound to what its networks get
    spec: Spec
    encoder: SharedEncoder | None
    track_statistics: bool  # false where they come from a dataset

    @classmethod
    def of(cls, agent: Agent, spec: Spec, track_statistics: bool = True) -> "Learner":
        if agent.normalize_obs and VECTOR not in spec.observation.parts:
            raise ConfigError("does not apply to images, which are scaled already; remove it", "normalize_obs")
        for key in ("encoder", "share_encoder", "augment"):
            if getattr(agent, key, None) and not any(field.image for field in spec.observation.fields):
                raise ConfigError("applies only to images, and the observation has none; remove it", key)
        bound: Any = agent.bind(replace(spec, observation=spec.observation.unmasked))
        if spec.observation.mask and not agent.honours_masks:
            raise ConfigError(f"{agent.name} does not set honours_masks = True, so it cannot use action masks", "name")
        encoder = SharedEncoder(bound) if getattr(agent, "share_encoder", False) else None
        return cls(agent.bind(encoder.spec) if encoder else bound, spec, encoder, track_statistics)

    @property
    def seen(self) -> ObservationSpec:
        """The part of observations that acting needs."""
        keys = getattr(self.agent, "actor_obs_keys", None)
        return self.spec.observation.only(keys) if keys else self.spec.observation

    def init(self, key: Key) -> AgentState:
        normalizer = None
        if self.agent.normalize_obs:
            normalizer = Normalizer.identity(self.spec.observation.split(self.spec.observation.zeros())[VECTOR].size)
        encoder = self.encoder.network.init(jax.random.fold_in(key, _ENCODER)) if self.encoder else None
        return AgentState(self.agent.init(key), normalizer, encoder)

    def policy(self, state: AgentState) -> PolicyState:
        return PolicyState(self.agent.policy(state.models), state.normalizer, state.encoder and state.encoder.params)

    def policy_shape(self) -> PolicyState:
        """Shapes and types alone, for reading a policy into."""
        return jax.eval_shape(lambda: self.policy(self.init(root_key(0))))

    def act(self, policy: PolicyState, obs: Observation) -> Array:
        return self._ask(self.agent.act, policy, obs)

    def explore(self, policy: PolicyState, obs: Observation, key: Key, env_steps: Array) -> Array:
        return self._ask(self.agent.explore, policy, obs, key, env_steps)

    def values(self, policy: PolicyState, obs: Observation) -> Array:
        """Of a `ValueAgent`'s choices, as heads."""
        agent = self.agent
        return self._ask(lambda *args, mask=None: agent.choices.heads(agent.action_values(*args), mask), policy, obs)

    def _ask(self, method: Any, policy: PolicyState, obs: Observation, *more: Any) -> Array:
        with computing_in(self.agent.compute_dtype):
            inputs, mask = self._prepare(obs, policy.normalizer), self.mask(obs)
            inputs = self.encoder(policy.encoder, inputs) if self.encoder else inputs
            return method(policy.params, inputs, *more, **({} if mask is None else {"mask": mask}))

    def mask(self, obs: Observation) -> Array | None:
        """The legal actions, in a run that has masks."""
        return self.spec.observation.without_mask(obs)[1]

    def random_action(self, obs: Observation, key: Key) -> Array:
        """Uniformly, among the legal ones."""
        space, mask = self.spec.action, self.mask(obs)
        draws = jax.random.uniform(key, (len(jax.tree.leaves(obs)[0]), *space.zeros().shape), jnp.float32)
        action = space.from_uniform(draws) if mask is None else self.spec.choices.legal_from_uniform(draws, mask)
        return action.astype(space.zeros().dtype)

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
        models, normalizer, encoder = state
        if normalizer and self.track_statistics:
            # From batches rather than from collecting: one rule then serves every source of data.
            raw = self._prepare(batch.obs if typical is None else typical, None)
            normalizer = normalizer.updated(self.spec.observation.unmasked.split(raw)[VECTOR], reduce)
        both = self._prepare(batch.obs, normalizer), self._prepare(batch.next_obs, normalizer)
        obs, next_obs = shift(both, jax.random.fold_in(key, _AUGMENT)) if self.agent.augment else both
        batch = self._with_masks(batch)._replace(obs=obs, next_obs=next_obs)
        with computing_in(self.agent.compute_dtype):
            if self.encoder and encoder:
                models, encoder, info = self.encoder.update(self.agent, models, encoder, batch, key, step, reduce)
            else:
                models, info = self.agent.update(models, batch, key, step, reduce)
        return AgentState(models, normalizer, encoder), info

    def _with_masks(self, batch: Batch) -> Batch:
        """Nothing follows a state with no legal action. Its mask becomes all true, so that values stay finite."""
        if (next_mask := self.mask(batch.next_obs)) is None:
            return batch
        goes_on = self.spec.choices.has_legal(next_mask)
        masks = {"action_mask": self.mask(batch.obs), "next_action_mask": next_mask | ~goes_on[:, None]}
        return batch._replace(discount=jnp.where(goes_on, batch.discount, 0), extras=batch.extras | masks)

    def _prepare(self, obs: Observation, normalizer: Normalizer | None) -> Observation:
        observation = self.spec.observation.unmasked
        parts = observation.split(observation.network_input(self.spec.observation.without_mask(obs)[0]))
        return observation.join(parts | {VECTOR: normalizer(parts[VECTOR])} if normalizer else parts)
