"""The last link of a run with constraints. The agent sees the prices, and a critic finds what its policy costs."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from border_jax.agents.base import Agent
from border_jax.agents.critic import every, polyak_update, td_target
from border_jax.core.types import Array, Batch, Key, Observation, PyTree
from border_jax.nn.modules import MLP, ActionValue
from border_jax.nn.network import Model, Network
from border_jax.spaces import Field, ObservationSpec
from border_jax.transforms.base import Carry, Link, Transform, Updated
from border_jax.transforms.dependence import running_mean
from border_jax.transforms.price_costs import (
    COST_DISCOUNT,
    COSTS,
    DRAWN,
    FIRST_COSTS,
    MEAN_COST,
    PRICES,
    SPREAD,
    Prices,
)

NAME = "prices"  # A policy has its `Prices` under this name.
_INIT = 2**30 + 3  # It is folded into a key, and lies beyond any split of that.
_HIDDEN, _LEARNING_RATE, _TAU, _PERIOD = (64, 64), 1e-3, 0.05, 2
_MEMORY_IN_BATCHES = 500


class CostCritic(NamedTuple):
    """It learns f, where the discounted cost of the deterministic policy is `offset + scale * f`."""

    model: Model
    target: PyTree
    means: Array  # Those of each cost, of one less the discount, and of the square of each centred cost.
    n_batches: Array
    mean_cost: Array  # The latest batch's estimate for a step of that policy.


class ShownState(NamedTuple):
    prices: Prices
    critic: CostCritic


def as_features(prices: Prices, level: Any) -> Any:
    """Return what the agent sees of those levels."""
    return (level - prices.reference) / SPREAD


class ShowPrices(Transform):
    """Appends a feature for each price to the observation.

    Replay holds the costs of exploring, and of older policies. By the performance difference lemma (Kakade and
    Langford, 2002), the deterministic policy's own are those less the cost critic's advantage of each action taken.
    So only that correction rests on the critic, and it is small where replay is close to the policy.
    """

    name = NAME

    @cached_property
    def output(self) -> ObservationSpec:
        field = Field((PRICES,), (len(self.agent.spec.limits),), "float32")
        return replace(self.observation, fields=(*self.observation.fields, field))

    @cached_property
    def next_agent(self) -> Agent:
        keys = self.agent.acts_on_keys
        agent = self.agent.replace(actor_obs_keys=(*keys, PRICES)) if keys else self.agent
        return agent.bind(replace(agent.spec, observation=self.output))

    @cached_property
    def _critic(self) -> Network:
        module = ActionValue(MLP(_HIDDEN, "silu", layer_norm=True), len(self.agent.spec.limits))
        action = self.agent.spec.action
        return Network(
            module, optax.adam(_LEARNING_RATE), (self.agent.example_obs, action.as_input(action.zeros()[None]))
        )

    def init(self, key: Key) -> ShownState:
        model, zeros = self._critic.init(jax.random.fold_in(key, _INIT)), jnp.zeros(len(self.agent.spec.limits), "f")
        critic = CostCritic(model, model.params, jnp.stack([zeros] * 3), zeros[0], zeros)
        return ShownState(Prices(zeros, zeros, zeros), critic)

    def for_policy(self, state: ShownState) -> Prices:
        return state.prices

    def apply(self, state: Prices, carry: Carry, obs: Observation) -> tuple[Observation, Carry]:
        return self._with(obs, as_features(state, state.level)), carry

    def _with(self, obs: Observation, features: Array) -> Observation:
        shape = len(jax.tree.leaves(obs)[0]), features.shape[-1]
        frames = jnp.concatenate([jnp.broadcast_to(features, shape)] * self.observation.frame_stack, -1)
        return self.output.from_parts(self.observation.parts_of(obs) | {PRICES: frames})

    def update(self, state: ShownState, batch: Batch, link: Link) -> Updated:
        prices = Prices(*batch.extras[PRICES][0])
        features = as_features(prices, batch.extras[DRAWN])
        shown = batch._replace(obs=self._with(batch.obs, features), next_obs=self._with(batch.next_obs, features))
        states, info = link.call_next(shown, link.key)

        # A memory in front learns from the agent's loss alone.
        policy, batch = jax.lax.stop_gradient((self.next_agent.policy(states["models"]), batch))
        critic = every(_PERIOD, link.step + 1, lambda old: self._fit(old, policy, prices, batch, link), state.critic)
        info = info._replace(extras=info.extras | {MEAN_COST: critic.mean_cost})
        return states | {self.name: ShownState(prices, critic)}, info

    def _fit(self, critic: CostCritic, policy: PyTree, prices: Prices, batch: Batch, link: Link) -> CostCritic:
        as_input, extras, weight = self.agent.spec.action.as_input, batch.extras, batch.weight[:, None]
        costs, lost = extras[COSTS], jnp.broadcast_to(1 - extras[COST_DISCOUNT][:, None], extras[COSTS].shape)

        def mean(values: Array) -> Array:
            return link.reduce((weight * values).mean(-2)) / link.reduce(weight.mean())

        def own_action(obs: Observation, mask: Array | None) -> Array:
            masks = {} if mask is None else {"mask": mask}
            return as_input(self.next_agent.act(policy, self.apply(prices, None, obs)[0], **masks))

        n_batches = jnp.minimum(critic.n_batches + 1, _MEMORY_IN_BATCHES)
        cost, ends = running_mean(critic.means[:2], mean(jnp.stack([costs, lost])), n_batches)
        centred = costs - lost * cost / ends
        square = running_mean(critic.means[2], mean(centred**2), n_batches)
        scale = 2 * jnp.sqrt(square)
        later = self._critic(critic.target, batch.next_obs, own_action(batch.next_obs, extras.get("next_action_mask")))
        scaled = batch._replace(
            reward=(centred / jnp.where(scale > 0, scale, jnp.inf)).T, discount=extras[COST_DISCOUNT]
        )
        target = td_target(scaled, later.T).T

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            values = self._critic(params, batch.obs, as_input(batch.action))
            return (weight * (values - target) ** 2).mean(), values

        model, _, taken = self._critic.step(critic.model, loss_fn, link.reduce)
        own = self._critic(critic.model.params, batch.obs, own_action(batch.obs, extras.get("action_mask")))
        mean_cost = mean(extras[FIRST_COSTS] - scale * (taken - own))
        means = jnp.stack([cost, ends, square])
        return CostCritic(model, polyak_update(model.params, critic.target, _TAU), means, n_batches, mean_cost)


def without_prices(arrays: dict[str, Any], layer: str, first_row: int, prices: Prices) -> dict[str, Any]:
    """Return the arrays of a first layer that acts as it did at those prices, and no longer has inputs for them."""
    kernel, rows = arrays[f"{layer}.kernel"], np.arange(first_row, first_row + prices.level.shape[-1])
    shift = (np.asarray(as_features(prices, prices.level))[..., None] * np.take(kernel, rows, -2)).sum(-2)
    return {f"{layer}.kernel": np.delete(kernel, rows, -2), f"{layer}.bias": arrays[f"{layer}.bias"] + shift}
