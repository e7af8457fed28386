"""Memory for any agent: a recurrent network in front of it, which its critics' loss alone trains."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.base import Agent
from border_jax.agents.settings import MemoryConfig
from border_jax.config.base import within
from border_jax.config.target import Target
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree
from border_jax.core.windows import NSteps, View
from border_jax.errors import ConfigError
from border_jax.nn.network import Model, Network
from border_jax.nn.recurrent import Recurrent
from border_jax.spaces import Extra, Field, ObservationSpec
from border_jax.spaces.extra import COUNTING
from border_jax.transforms.base import Carry, Link, Transform, Updated, loss_to_descend
from border_jax.transforms.sequences import N_AHEAD, N_BURNT, N_STEPS, OWN_REWARD, BurnInSequences

_INIT = 2**30 + 2  # It is folded into a key, and lies beyond any split of that.
_OF_THE_LARGEST = 0.9  # The share of a sequence's priority that is its largest error (Kapturowski et al., 2019).
_REMEMBERED, _PRIVILEGED = "remembered", "privileged"


class MemoryState(NamedTuple):
    model: Any  # In a policy it has no optimizer.
    largest_reward: Array  # This is the unit in which the network sees rewards.


@dataclass(frozen=True, eq=False)
class Remember(Transform):
    """Its carry is the cell's state, then the last action, and then the last reward if it sees that.

    With `actor_obs_keys` the cell reads those keys alone, and the others go past it to the critics.
    """

    name = "recurrent"

    config: MemoryConfig

    @cached_property
    def _read(self) -> ObservationSpec:
        """The part of the observation that the cell reads."""
        with within("actor_obs_keys"):
            return self.observation.only(keys) if (keys := self.agent.acts_on_keys) else self.observation

    @cached_property
    def _privileged(self) -> list[Field]:
        fields = [field for field in self.observation.fields if field not in self._read.fields]
        if any(field.image for field in fields):
            raise ConfigError("needs share_encoder, to pass an image outside actor_obs_keys to the critics", "memory")
        return fields

    @cached_property
    def _n_previous(self) -> int:
        """The size of the last action and reward in the carry."""
        action = self.agent.spec.action
        return action.as_input(action.zeros()[None]).size + self.config.sees_reward

    @cached_property
    def network(self) -> Network:
        """It turns observations, and the actions and rewards that led to them, into features and the cell's state."""
        config, agent = self.config, self.agent
        cell = config.cell(features=config.size) if isinstance(config.cell, Target) else config.cell
        if not isinstance(cell, str | nn.RNNCellBase):
            raise ConfigError(f"should be gru, lstm or a Flax RNNCellBase, got {cell!r}", "memory.cell")
        module = Recurrent(cell, config.size, config.length, agent._own_encoder)
        example = (self._pick(agent.example_obs), np.zeros((1, 1, self._n_previous), np.float32), None)
        return Network(module, agent.make_critic_optimizer(), example)

    @cached_property
    def _shapes(self) -> Any:
        network = self.network
        return jax.eval_shape(lambda: network(network.init(root_key(0)).params, *network.example_inputs))

    @cached_property
    def output(self) -> ObservationSpec:
        remembered = Field((_REMEMBERED,) if self.agent.acts_on_keys else (), self._shapes[0].shape[2:], "float32")
        size = sum(field.size for field in self._privileged) * self.observation.frame_stack
        return ObservationSpec((remembered, Field((_PRIVILEGED,), (size,), "float32")) if size else (remembered,))

    @property
    def next_agent(self) -> Agent:
        agent = self.agent.replace(actor_obs_keys=(_REMEMBERED,)) if self.agent.acts_on_keys else self.agent
        return agent.bind(replace(agent.spec, observation=self.output))

    @property
    def carry_size(self) -> int:
        return self._shapes[1].shape[1] + self._n_previous

    @property
    def reads_reward(self) -> bool:
        return self.config.sees_reward

    def declare_extras(self) -> Mapping[str, Extra]:
        return COUNTING

    def replay_view(self, view: View) -> View:
        if not isinstance(view, NSteps):
            problem = f"does not combine with {self.agent.name}, which has its own view of replay"
            raise ConfigError(problem, "agent.memory")
        return BurnInSequences(self.config, view)

    def init(self, key: Key) -> MemoryState:
        return MemoryState(self.network.init(jax.random.fold_in(key, _INIT)), jnp.zeros((), jnp.float32))

    def for_policy(self, state: MemoryState) -> MemoryState:
        return state._replace(model=Model(state.model.params, None))

    def _pick(self, obs: Observation) -> Observation:
        return self._read.from_parts(self.observation.parts_of(obs)) if self._privileged else obs

    def _with_privileged(self, features: Array, obs: Observation) -> Array:
        if not self._privileged:
            return features
        named = self.observation.parts_of(obs)
        return jnp.concatenate([features, *(named[field.name] for field in self._privileged)], axis=-1)

    def apply(self, state: MemoryState, carry: Carry, obs: Observation) -> tuple[Array, Carry]:
        cell, previous = carry[:, : -self._n_previous], carry[:, -self._n_previous :]
        if self.config.sees_reward:
            reward = self.agent.shape_reward(previous[:, -1]) * (cell != 0).any(-1)  # An episode's start has none.
            previous = jnp.concatenate([previous[:, :-1], _in_units(reward, state.largest_reward)[:, None]], axis=-1)
        features, cell = self.network(state.model.params, self._pick(obs), previous[:, None], cell)
        return self._with_privileged(features[:, 0], obs), jnp.pad(cell, [(0, 0), (0, self._n_previous)])

    def after_action(self, carry: Carry, action: Array) -> Carry:
        no_reward = jnp.zeros((len(carry), int(self.config.sees_reward)), carry.dtype)
        return jnp.concatenate([carry[:, : -self._n_previous], self.agent.spec.action.as_input(action), no_reward], -1)

    def after_reward(self, carry: Carry, reward: Any) -> Carry:
        if not self.config.sees_reward:
            return carry
        xp, is_last = carry.__array_namespace__(), np.arange(self.carry_size) == self.carry_size - 1
        return xp.where(is_last, xp.asarray(reward, dtype=np.float32)[..., None], carry)

    def update(self, state: MemoryState, batch: Batch, link: Link) -> Updated:
        own_key, pick_key, next_key = jax.random.split(link.key, 3)
        previous, largest = self.agent.spec.action.as_input(batch.action), state.largest_reward
        if self.config.sees_reward:
            largest = jnp.maximum(largest, link.reduce(jnp.abs(batch.extras[OWN_REWARD]).max(), jax.lax.pmax))
            previous = jnp.concatenate([previous, _in_units(batch.extras[OWN_REWARD], largest)[:, None]], axis=-1)

        # The chain passes each step as a row, so the rows are made sequences again.
        span = self.config.burn_in + self.config.length
        batch, previous = jax.tree.map(lambda x: x.reshape(-1, span, *x.shape[1:]), (batch, previous))
        previous = jnp.pad(previous, [(0, 0), (1, 0), (0, 0)])
        seen = self._pick(_with_last_successor(batch))

        sequence, time = np.arange(len(previous))[:, None], self._steps_to_learn_from(batch, pick_key)
        next_time = time + batch.extras[N_AHEAD][sequence, time]
        rows = jax.tree.map(lambda x: x[sequence, time].reshape(time.size, *x.shape[2:]), batch)

        def loss_fn(params: PyTree) -> tuple[Array, Updated]:
            features, _ = self.network(params, seen, previous, None, key=own_key)
            now, later = (features[sequence, at].reshape(time.size, -1) for at in (time, next_time))
            obs, next_obs = self._with_privileged(now, rows.obs), self._with_privileged(later, rows.next_obs)
            states, info = link.call_next(rows._replace(obs=obs, next_obs=jax.lax.stop_gradient(next_obs)), next_key)
            return loss_to_descend(info, self.agent, "agent.memory"), (states, info)

        model, _, (states, info) = self.network.step(state.model, loss_fn, link.reduce)
        if info.td_error is not None:
            errors = jnp.abs(info.td_error).reshape(time.shape)
            info = info._replace(td_error=_OF_THE_LARGEST * errors.max(-1) + (1 - _OF_THE_LARGEST) * errors.mean(-1))
        return states | {self.name: MemoryState(model, largest)}, info

    def _steps_to_learn_from(self, batch: Batch, key: Key) -> Array:
        """Pick real steps alone, each as often as another, so that no loss needs to know of padding or of burn-in."""
        count, burnt = batch.extras[N_STEPS][:, :1], batch.extras[N_BURNT][:, :1]
        steps = jax.random.randint(key, count.shape, 0, batch.reward.shape[1]) + np.arange(self.config.length)
        return burnt + steps % (count - burnt)


def _with_last_successor(batch: Batch) -> Observation:
    """Return each sequence's observations, followed by the successor of its last real step, as rows."""
    count, (n_sequences, span) = batch.extras[N_STEPS][:, :1], batch.reward.shape

    def extend(obs: Array, next_obs: Array) -> Array:
        at_end = (np.arange(span + 1) >= count).reshape(-1, span + 1, *[1] * (obs.ndim - 2))
        last = next_obs[np.arange(n_sequences)[:, None], count - 1]
        return jnp.where(at_end, last, jnp.concatenate([obs, obs[:, :1]], axis=1)).reshape(-1, *obs.shape[2:])

    return jax.tree.map(extend, batch.obs, batch.next_obs)


def _in_units(reward: Array, largest: Array) -> Array:
    return jnp.clip(reward / jnp.where(largest > 0, largest, jnp.inf), -1, 1)
