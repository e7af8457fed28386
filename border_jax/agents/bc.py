"""Behaviour cloning: squared error on continuous actions, cross-entropy on discrete ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from border_jax.agents.base import Agent
from border_jax.agents.choices import Branches, Choices
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.nn.modules import Hybrid, Outputs
from border_jax.nn.network import Model, Network
from border_jax.spaces import MIXED
from border_jax.spaces.choice import CHOICE_KINDS


class BCState(NamedTuple):
    actor: Model


@dataclass(frozen=True, kw_only=True)
class BC(Agent):
    actions = (*CHOICE_KINDS, "continuous", MIXED)
    takes_raw_rewards = True
    honours_masks = True
    needs_dataset = True
    _layers = "mlp"

    layer_norm: bool = False  # as in the actors that may start from it
    branches: Branches = "auto"

    @cached_property
    def choices(self) -> Choices | None:
        return Choices.of(self.spec.choices, self.branches) if self.spec.action.choices else None

    @cached_property
    def actor(self) -> Network:
        torso, action = self.make_torso(), self.spec.action
        if self.choices and action.n_amounts:
            return self.make_network(Hybrid(torso, self.choices.size, action.n_amounts, gaussian=False))
        return self.make_network(Outputs(torso, (self.choices or action).size))

    def _outputs(self, params: PyTree, obs: Observation, mask: Array | None, key: Key | None = None) -> tuple[Any, Any]:
        """The heads of the choices, and the amounts."""
        output = self.actor(params, obs, key=key)
        logits, mean = (output[2], output[0]) if isinstance(output, tuple) else (output, output)
        return self.choices and self.choices.heads(logits, mask), jnp.tanh(mean)

    def init(self, key: Key) -> BCState:
        return BCState(self.actor.init(key))

    def policy(self, state: BCState) -> PyTree:
        return state.actor.params

    def act(self, policy: PyTree, obs: Observation, mask: Array | None = None) -> Array:
        heads, amounts = self._outputs(policy, obs, mask)
        return self.spec.action.join(self.choices and self.choices.best(heads), amounts)

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        heads, amounts = self._outputs(policy, obs, mask)
        return self.spec.action.join(self.choices and self.choices.sample(heads, key), amounts)

    def update(self, state: BCState, batch: Batch, key: Key, step: Array, reduce: Reduce) -> tuple[BCState, UpdateInfo]:
        def loss_fn(params: PyTree) -> tuple[Array, None]:
            heads, amounts = self._outputs(params, batch.obs, batch.extras.get("action_mask"), key)
            chosen, logged = self.spec.action.split(batch.action)
            losses = ((amounts - logged) ** 2).mean(-1) if self.spec.action.n_amounts else jnp.zeros_like(batch.reward)
            if self.choices:
                losses -= self.choices.taken(jax.nn.log_softmax(heads), chosen).sum(-1)
            chex.assert_equal_shape([losses, batch.reward])
            return losses.mean(), None

        actor, loss, _ = self.actor.step(state.actor, loss_fn, reduce)
        return BCState(actor), UpdateInfo({"loss_actor": loss})
