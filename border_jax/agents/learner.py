"""An agent as the rest of the library uses it: on stored observations, behind its chain of transforms."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from border_jax import backend
from border_jax.agents.base import Agent
from border_jax.agents.memory import MemoryState, Remember, Stretches
from border_jax.agents.patience import AwaitReward, Patience
from border_jax.agents.reward_scale import RewardScale
from border_jax.agents.shared_encoder import SharedEncoder
from border_jax.agents.transforms import Link, OneHots, ScaleRewards, ShiftImages, Standardise, Transform, Updated
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.core.windows import NSteps, View
from border_jax.errors import ConfigError
from border_jax.nn.layers import computing_in
from border_jax.nn.network import Model
from border_jax.nn.normalizer import Normalizer
from border_jax.spaces import VECTOR, ObservationSpec, Spec

Memory = Array | None  # `[batch, agent.memory_size]`, and zeros at an episode's start. None for an agent that has none


class AgentState(NamedTuple):
    models: PyTree
    normalizer: Normalizer | None = None
    encoder: Model | None = None  # a shared one
    reward_scale: RewardScale | None = None
    recurrent: MemoryState | None = None
    patience: Patience | None = None


class PolicyState(NamedTuple):
    params: PyTree
    normalizer: Normalizer | None = None
    encoder: PyTree = None
    reward_scale: RewardScale | None = None
    recurrent: MemoryState | None = None
    patience: Patience | None = None
    memory: Memory = None  # only on its way through a sampler, which need not know of it


@dataclass(frozen=True, eq=False)
class Learner:
    given: Agent
    agent: Any  # bound to what its networks get
    spec: Spec
    chain: tuple[Transform, ...]

    @classmethod
    def of(cls, agent: Agent, spec: Spec, fixed_statistics: bool = False) -> "Learner":
        observation = spec.observation.unmasked
        if agent.normalize_obs is True and VECTOR not in observation.parts:
            raise ConfigError("does not apply to images, which are scaled already; remove it", "normalize_obs")
        for key in ("encoder", "share_encoder", "augment"):
            if getattr(agent, key, None) and not observation.has_image:
                raise ConfigError("applies only to images, and the observation has none; remove it", key)
        bound: Any = agent.bind(replace(spec, observation=observation))
        if spec.observation.mask and not agent.honours_masks:
            raise ConfigError(f"{agent.name} does not set honours_masks = True, so it cannot use action masks", "name")
        chain: list[Transform] = [ScaleRewards()] if agent.wants_scaled_rewards else []
        if getattr(agent, "await_reward", False):
            chain.insert(0, AwaitReward())
        if agent.normalize_obs is True or (agent.normalize_obs and any(f.is_quantity for f in observation.fields)):
            chain.append(Standardise(observation, agent.normalize_obs is True, not fixed_statistics))
        if any(field.codes for field in observation.fields):
            chain.append(one_hots := OneHots(observation))
            bound = agent.bind(replace(spec, observation=one_hots.expanded))
        if agent.augment:
            chain.append(ShiftImages())
        if agent.memory:
            chain.append(memory := Remember(bound, agent.memory))
            spec = replace(spec, memory_size=memory.size, remembers_reward=agent.memory.sees_reward)
            return cls(agent, agent.bind(memory.spec), spec, tuple(chain))
        if getattr(agent, "share_encoder", False):
            chain.append(encoder := SharedEncoder(bound))
            bound = agent.bind(encoder.spec)
        return cls(agent, bound, replace(spec, memory_size=bound.memory_size), tuple(chain))

    @property
    def standardise(self) -> Standardise | None:
        return next((link for link in self.chain if isinstance(link, Standardise)), None)

    @property
    def recurrent(self) -> Remember | None:
        return next((link for link in self.chain if isinstance(link, Remember)), None)

    def replay_view(self, n_step: int) -> View:
        view = self.agent.replay_view(n_step)
        if not self.recurrent:
            return view
        if not isinstance(view, NSteps):
            raise ConfigError(
                f"does not combine with {self.agent.name}, which has its own view of replay", "agent.memory"
            )
        return Stretches(self.recurrent.config, view)

    @property
    def seen(self) -> ObservationSpec:
        """The part of observations that acting needs."""
        keys = getattr(self.agent, "actor_obs_keys", None)
        return self.spec.observation.only(keys) if keys else self.spec.observation

    def init(self, key: Key) -> AgentState:
        states = {link.name: state for link in self.chain if (state := link.init(key)) is not None}
        return AgentState(self.agent.init(key), **states)

    def policy(self, state: AgentState) -> PolicyState:
        parts = {link.name: link.for_policy(own) for link in self.chain if (own := getattr(state, link.name, None))}
        return PolicyState(self.agent.policy(state.models), **parts)

    def policy_shape(self) -> PolicyState:
        """Shapes and types alone, for reading a policy into."""
        return jax.eval_shape(lambda: self.policy(self.init(root_key(0))))

    def step(self, policy: PolicyState, memory: Memory, obs: Observation) -> tuple[Array, Memory]:
        """The deterministic action, and the next memory."""
        action = self.act(policy := policy._replace(memory=memory), obs)
        return action, self.remember(policy, obs, action)

    def act(self, policy: PolicyState, obs: Observation) -> Array:
        return self._ask(self.agent.act, policy, obs)

    def explore(self, policy: PolicyState, obs: Observation, key: Key, env_steps: Array) -> Array:
        clock = env_steps * policy.patience.pace if policy.patience else env_steps
        return self._ask(self.agent.explore, policy, obs, key, clock)

    def remember(self, policy: PolicyState, obs: Observation, action: Array) -> Memory:
        if policy.memory is None:
            return None
        if self.recurrent:
            return self.recurrent.kept(self._features(policy, obs)[1], action)
        return self._ask(lambda *args, memory, mask=None: self.agent.remember(*args, memory), policy, obs, action)

    def values(self, policy: PolicyState, obs: Observation) -> Array:
        """Of a `ValueAgent`'s choices, as heads."""
        agent = self.agent
        heads = self._ask(lambda *args, mask=None: agent.choices.heads(agent.action_values(*args), mask), policy, obs)
        return heads * ScaleRewards.divisor(policy.reward_scale) if policy.reward_scale else heads

    def _ask(self, method: Any, policy: PolicyState, obs: Observation, *more: Any) -> Array:
        given = {"mask": self.mask(obs), "memory": None if self.recurrent else policy.memory}
        inputs, given = self._features(policy, obs)[0], {name: x for name, x in given.items() if x is not None}
        with computing_in(self.agent.compute_dtype, learning=False):
            return method(policy.params, inputs, *more, **given)

    def _features(self, policy: Any, obs: Observation) -> tuple[Observation, Any]:
        """What the agent gets, and the next carry of a recurrent network."""
        with computing_in(self.agent.compute_dtype, learning=False):
            inputs = self.inputs(obs)
            for link in self.chain:
                inputs = link.apply(getattr(policy, link.name, None), inputs)
            return self.recurrent.recall(policy.recurrent, inputs, policy.memory) if self.recurrent else (inputs, None)

    def inputs(self, obs: Observation) -> Observation:
        """A batch as the chain gets it."""
        return self.spec.observation.unmasked.network_input(self.spec.observation.without_mask(obs)[0])

    def mask(self, obs: Observation) -> Array | None:
        """The legal actions, in a run that has masks."""
        return self.spec.observation.without_mask(obs)[1]

    def random_action(self, obs: Observation, key: Key) -> Array:
        """Uniformly, among the legal ones."""
        space = self.spec.action
        draws = jax.random.uniform(key, (len(jax.tree.leaves(obs)[0]), *space.zeros().shape), jnp.float32)
        return space.legal_from_uniform(draws, self.mask(obs)).astype(space.zeros().dtype)

    @cached_property
    def compiled_step(self) -> Any:
        return backend.current().jit(self.step)

    @cached_property
    def compiled_step_of_seeds(self) -> Any:
        return backend.current().jit(jax.vmap(self.step))

    def update(
        self, state: AgentState, batch: Batch, key: Key, step: Array, reduce: Reduce, typical: Observation = None
    ) -> tuple[AgentState, UpdateInfo]:
        """`typical` are uniformly drawn observations, where the batch's are not."""
        axes, typical = batch.reward.shape, None if typical is None else self.inputs(typical)

        def follow(chain: tuple[Transform, ...], batch: Batch, key: Key) -> Updated:
            if chain:
                link = Link(key, reduce, typical, partial(follow, chain[1:]))
                return chain[0].update(getattr(state, chain[0].name, None), batch, link)
            batch = batch if self.recurrent else _reshaped(batch, axes)
            models, info = self.agent.update(state.models, batch, key, step, reduce)
            return {"models": models}, info

        batch = self._with_masks(_reshaped(batch, (batch.reward.size,)))  # the chain sees each step as a row
        batch = batch._replace(obs=self.inputs(batch.obs), next_obs=self.inputs(batch.next_obs))
        with computing_in(self.agent.compute_dtype):
            states, info = follow(self.chain, batch, key)
        return AgentState(**states), info

    def _with_masks(self, batch: Batch) -> Batch:
        """Nothing follows a state with no legal action. Its mask becomes all true, so that values stay finite."""
        if (next_mask := self.mask(batch.next_obs)) is None:
            return batch
        goes_on = self.spec.choices.has_legal(next_mask)
        masks = {"action_mask": self.mask(batch.obs), "next_action_mask": next_mask | ~goes_on[:, None]}
        return batch._replace(discount=jnp.where(goes_on, batch.discount, 0), extras=batch.extras | masks)


def _reshaped(batch: Batch, axes: tuple[int, ...]) -> Batch:
    return jax.tree.map(lambda x: x.reshape(axes + x.shape[batch.reward.ndim :]), batch)
