"""Memory for any agent: a recurrent network in front of it, which its critics' loss alone trains."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.base import Agent, MemoryConfig
from border_jax.agents.transforms import Link, Transform, Updated
from border_jax.config.target import Target
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree
from border_jax.core.windows import NSteps, Window
from border_jax.errors import ConfigError
from border_jax.nn.network import Model, Network
from border_jax.nn.recurrent import Recurrent
from border_jax.spaces import Field, ObservationSpec, Spec
from border_jax.spaces.extra import STEP

_INIT = 2**30 + 2  # folded into a key, beyond any split of it
_OF_THE_LARGEST = 0.9  # the share of a sequence's priority that is its largest error (Kapturowski et al., 2019)
_COUNT, _BURNT, _AHEAD, _REWARD = "@n_steps", "@n_burnt", "@ahead", "@own_reward"


@dataclass(frozen=True)
class Stretches:
    """Replay's view: the stretch of its episode that each sample lies in, with each step's n-step return.

    An episode's first stretch starts with it, and each later one with a burn-in. A short one repeats its steps.
    """

    memory: MemoryConfig
    steps: NSteps

    def __call__(self, window: Window) -> Batch:
        length, burn_in, gamma = self.memory.length, self.memory.burn_in, self.steps.gamma
        step = window.at(0).extras[STEP] - 1
        back = jnp.minimum(step - jnp.maximum(step - burn_in, 0) // length * length, window.n_older)
        window = window.earlier(back)
        count = window.leading(burn_in + length)[1][:, None]
        time = jnp.arange(burn_in + length) % count
        later = time[..., None] + np.arange(self.steps.n)
        ahead = (later < count[..., None]).sum(-1, dtype=jnp.int32)
        own, last = window.at(time), window.at(time + ahead - 1)
        rewards = own.reward[np.arange(len(time))[:, None, None], jnp.minimum(later, count[..., None] - 1)]
        reward = jnp.where(later < count[..., None], gamma ** np.arange(self.steps.n) * rewards, 0).sum(-1)

        extras = {name: (last if name in window.from_last else own).extras[name] for name in own.extras}
        if self.steps.next_action:
            after = window.at(time + ahead)
            has_next = (time + ahead <= window.n_newer[:, None]) & ~after.first
            extras |= {"next_action": after.action, "has_next_action": has_next}
        burnt = jnp.where(own.first[:, :1], 0, jnp.minimum(burn_in, count - 1))
        each = {_COUNT: count, _BURNT: burnt, _AHEAD: ahead, _REWARD: own.reward}
        extras |= {name: jnp.broadcast_to(x, time.shape) for name, x in each.items()}
        discount = jnp.where(last.terminated, 0, gamma**ahead).astype(jnp.float32)
        weight = jnp.broadcast_to(window.weight[:, None], time.shape)
        return Batch(own.obs, own.action, reward.astype(jnp.float32), last.next_obs, discount, weight, extras)


class MemoryState(NamedTuple):
    model: Any  # in a policy, its params alone
    largest_reward: Array  # the unit in which it sees rewards


@dataclass(frozen=True, eq=False)
class Remember(Transform):
    """What it keeps between steps is the cell's carry, the last action, and the last reward if it sees that."""

    name = "recurrent"

    agent: Agent  # bound to what comes before this link
    config: MemoryConfig

    def __post_init__(self) -> None:
        if not self.agent.takes_memory or self.agent.memory_size:
            raise ConfigError(f"does not combine with {self.agent.name}", "memory")
        for key in ("share_encoder", "actor_obs_keys"):
            if getattr(self.agent, key, None):
                raise ConfigError(f"does not combine with {key}, since all networks read the one memory", "memory")

    @cached_property
    def _n_before(self) -> int:
        action = self.agent.spec.action
        return action.as_input(action.zeros()[None]).size + self.config.sees_reward

    @cached_property
    def network(self) -> Network:
        config, agent = self.config, self.agent
        cell = config.cell(features=config.size) if isinstance(config.cell, Target) else config.cell
        if not isinstance(cell, str | nn.RNNCellBase):
            raise ConfigError(f"should be gru, lstm or a Flax RNNCellBase, got {cell!r}", "memory.cell")
        module = Recurrent(cell, config.size, config.length, agent._own_encoder)
        example = (agent.example_obs, np.zeros((1, 1, self._n_before), np.float32), None)
        return Network(module, agent.make_optimizer(getattr(agent, "critic_learning_rate", None)), example)

    @cached_property
    def _shapes(self) -> Any:
        network = self.network
        return jax.eval_shape(lambda: network(network.init(root_key(0)).params, *network.example_inputs))

    @property
    def spec(self) -> Spec:
        return replace(self.agent.spec, observation=ObservationSpec((Field((), self._shapes[0].shape[2:], "float32"),)))

    @property
    def size(self) -> int:
        return self._shapes[1].shape[1] + self._n_before

    def init(self, key: Key) -> MemoryState:
        return MemoryState(self.network.init(jax.random.fold_in(key, _INIT)), jnp.zeros((), jnp.float32))

    def for_policy(self, state: MemoryState) -> MemoryState:
        return state._replace(model=Model(state.model.params, None))

    def recall(self, part: MemoryState, obs: Observation, memory: Array) -> tuple[Array, Array]:
        """The features to act on, and the next carry."""
        carry, before = memory[:, : -self._n_before], memory[:, -self._n_before :]
        if self.config.sees_reward:
            reward = self.agent.shape_reward(before[:, -1]) * (carry != 0).any(-1)
            before = jnp.concatenate([before[:, :-1], _in_units(reward, part.largest_reward)[:, None]], axis=-1)
        features, carry = self.network(part.model.params, obs, before[:, None], carry)
        return features[:, 0], carry

    def kept(self, carry: Array, action: Array) -> Array:
        reward = jnp.zeros((len(carry), int(self.config.sees_reward)), carry.dtype)
        return jnp.concatenate([carry, self.agent.spec.action.as_input(action), reward], axis=-1)

    def update(self, state: MemoryState, batch: Batch, link: Link) -> Updated:
        own_key, pick_key, onward_key = jax.random.split(link.key, 3)
        span = self.config.burn_in + self.config.length
        before, largest = self.agent.spec.action.as_input(batch.action), state.largest_reward
        if self.config.sees_reward:
            largest = jnp.maximum(largest, link.reduce(jnp.abs(batch.extras[_REWARD]).max(), jax.lax.pmax))
            before = jnp.concatenate([before, _in_units(batch.extras[_REWARD], largest)[:, None]], axis=-1)
        batch, before = jax.tree.map(lambda x: x.reshape(-1, span, *x.shape[1:]), (batch, before))
        before, row = jnp.pad(before, [(0, 0), (1, 0), (0, 0)]), np.arange(len(before))[:, None]
        count, burnt = batch.extras[_COUNT][:, :1], batch.extras[_BURNT][:, :1]

        def with_last_successor(obs: Array, next_obs: Array) -> Array:
            at_end = (np.arange(span + 1) >= count).reshape(-1, span + 1, *[1] * (obs.ndim - 2))
            both = jnp.where(at_end, next_obs[row, count - 1], jnp.concatenate([obs, obs[:, :1]], axis=1))
            return both.reshape(-1, *obs.shape[2:])

        seen = jax.tree.map(with_last_successor, batch.obs, batch.next_obs)
        # Real steps alone, each as often as another, so that no loss needs to know of padding or of burn-in.
        steps = jax.random.randint(pick_key, count.shape, 0, span) + np.arange(self.config.length)
        time = burnt + steps % (count - burnt)
        next_time = time + batch.extras[_AHEAD][row, time]
        rows = jax.tree.map(
            lambda x: x[row, time].reshape(time.size, *x.shape[2:]), batch._replace(obs=None, next_obs=None)
        )

        def loss_fn(params: PyTree) -> tuple[Array, Updated]:
            features, _ = self.network(params, seen, before, None, key=own_key)
            obs, next_obs = (features[row, at].reshape(time.size, -1) for at in (time, next_time))
            states, info = link.onward(rows._replace(obs=obs, next_obs=jax.lax.stop_gradient(next_obs)), onward_key)
            if (loss := info.metrics.get("loss_critic", info.metrics.get("loss_actor"))) is None:
                raise ConfigError(
                    f"needs the metric loss_critic, which {self.agent.name} does not give", "agent.memory"
                )
            return loss, (states, info)

        model, _, (states, info) = self.network.step(state.model, loss_fn, link.reduce)
        if info.td_error is not None:
            errors = jnp.abs(info.td_error).reshape(time.shape)
            info = info._replace(td_error=_OF_THE_LARGEST * errors.max(-1) + (1 - _OF_THE_LARGEST) * errors.mean(-1))
        return states | {self.name: MemoryState(model, largest)}, info


def _in_units(reward: Array, largest: Array) -> Array:
    return jnp.clip(reward / jnp.where(largest > 0, largest, jnp.inf), -1, 1)
