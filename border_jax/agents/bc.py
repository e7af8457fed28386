"""Behaviour cloning: squared error on continuous actions, cross-entropy on discrete ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from border_jax.agents.base import Agent
from border_jax.agents.choices import Branches, Choices
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.nn.modules import Outputs
from border_jax.nn.network import Model, Network
from border_jax.spaces.choice import CHOICE_KINDS


class BCState(NamedTuple):
    actor: Model


@dataclass(frozen=True, kw_only=True)
class BC(Agent):
    actions = (*CHOICE_KINDS, "continuous")
    takes_raw_rewards = True
    honours_masks = True
    needs_dataset = True
    _layers = "mlp"

    branches: Branches = "auto"

    @cached_property
    def choices(self) -> Choices | None:
        return Choices.of(self.spec.choices, self.branches) if self.spec.action.kind in CHOICE_KINDS else None

    @cached_property
    def actor(self) -> Network:
        return self.make_network(Outputs(self.make_torso(), (self.choices or self.spec.action).size))

    def init(self, key: Key) -> BCState:
        return BCState(self.actor.init(key))

    def policy(self, state: BCState) -> PyTree:
        return state.actor.params

    def act(self, policy: PyTree, obs: Observation, mask: Array | None = None) -> Array:
        output = self.actor(policy, obs)
        return self.choices.best(self.choices.heads(output, mask)) if self.choices else jnp.tanh(output)

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        if self.choices:
            return self.choices.sample(self.choices.heads(self.actor(policy, obs), mask), key)
        return self.act(policy, obs)

    def update(self, state: BCState, batch: Batch, key: Key, step: Array, reduce: Reduce) -> tuple[BCState, UpdateInfo]:
        def loss_fn(params: PyTree) -> tuple[Array, None]:
            output = self.actor(params, batch.obs, key=key)
            if self.choices:
                logits = self.choices.heads(output, batch.extras.get("action_mask"))
                losses = -self.choices.taken(jax.nn.log_softmax(logits), batch.action).sum(-1)
            else:
                losses = ((jnp.tanh(output) - batch.action) ** 2).mean(-1)
            chex.assert_equal_shape([losses, batch.reward])
            return losses.mean(), None

        actor, loss, _ = self.actor.step(state.actor, loss_fn, reduce)
        return BCState(actor), UpdateInfo({"loss_actor": loss})
