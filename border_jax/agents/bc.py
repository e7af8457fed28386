"""Behaviour cloning: squared error on continuous actions, cross-entropy on discrete ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import chex

from border_jax.agents.action_head import ActionHead
from border_jax.agents.base import Agent
from border_jax.agents.choices import Branches
from border_jax.agents.distributions import Deterministic
from border_jax.agents.situation import Defaults, Situation
from border_jax.agents.usual_defaults import decay_for_imitation
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.nn.network import Model, Network
from border_jax.spaces import MIXED
from border_jax.spaces.discrete import DISCRETE_KINDS


class BCState(NamedTuple):
    actor: Model


@dataclass(frozen=True, kw_only=True)
class BC(Agent):
    """Behaviour cloning, for any actions.

    It imitates the dataset's actions, and ignores the rewards.
    """

    actions = (*DISCRETE_KINDS, "continuous", MIXED)
    takes_raw_rewards = True
    honours_masks = True
    needs_dataset = True
    _layers = "mlp"

    layer_norm: bool = False  # The actors that may start from it have none either.
    branches: Branches = "auto"

    def defaults(self, situation: Situation) -> Defaults:
        chosen = super().defaults(situation) | decay_for_imitation(self, situation)
        if situation.spec.action.n_continuous and not (situation.parent or self.memory):
            chosen["agent.zoom_actions"] = True  # A rule often uses a small part of the range.
        return chosen

    @cached_property
    def head(self) -> ActionHead:
        return ActionHead.of(self.spec.action, Deterministic, self.branches)

    @cached_property
    def actor(self) -> Network:
        return self.make_network(self.head.on(self.make_torso()))

    def init(self, key: Key) -> BCState:
        return BCState(self.actor.init(key))

    def policy(self, state: BCState) -> PyTree:
        return state.actor.params

    def act(self, policy: PyTree, obs: Observation, mask: Array | None = None) -> Array:
        return self.head.distribution(self.actor(policy, obs), mask).mode()

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        return self.head.distribution(self.actor(policy, obs), mask).sample(key, discrete_key=key)

    def update(self, state: BCState, batch: Batch, key: Key, step: Array, reduce: Reduce) -> tuple[BCState, UpdateInfo]:
        def loss_fn(params: PyTree) -> tuple[Array, None]:
            losses = -self.head.at_obs(self.actor(params, batch.obs, key=key), batch).log_prob(batch.action)
            chex.assert_equal_shape([losses, batch.reward])
            return losses.mean(), None

        actor, loss, _ = self.actor.step(state.actor, loss_fn, reduce)
        return BCState(actor), UpdateInfo({"loss_actor": loss})
