"""Advantage-weighted regression, the actor update of AWAC and IQL."""

import math
from dataclasses import dataclass
from typing import Literal

import chex
import jax
import jax.numpy as jnp

from border_jax.agents.actor_critic import ActorCritic
from border_jax.agents.distributions import ClippedGaussian
from border_jax.config.base import Positive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce
from border_jax.nn.network import Model

_PER_SPREAD = 3.0
_BOLDNESS_WITHOUT_A_FUTURE = 5  # Where nothing follows a step, no backup makes an error grow.


@dataclass(frozen=True, kw_only=True)
class AdvantageWeighted(ActorCritic):
    """The actor imitates the batch's actions, each with a weight that grows with its advantage."""

    continuous_distribution = ClippedGaussian

    inv_lambda: Literal["auto"] | Positive = "auto"
    exp_adv_max: Positive = 100.0
    adv_softmax: bool = False

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        return self.head.distribution(self.actor(policy, obs), mask).sample(key)

    def weights(self, advantage: Array, reduce: Reduce, boldness: Array | int = 1) -> Array:
        """Return the weight of each action. `boldness` multiplies an `inv_lambda` that is `auto`."""
        if self.inv_lambda == "auto":
            # The longer the horizon, the smaller an advantage is beside the return.
            spread = jnp.sqrt(reduce((advantage**2).mean()))
            logits = _PER_SPREAD * boldness * advantage / jnp.where(spread > 0, spread, 1)
        else:
            logits = self.inv_lambda * advantage
        if not self.adv_softmax:
            return jnp.exp(jnp.minimum(logits, math.log(self.exp_adv_max)))
        # A softmax over the batches of all devices, scaled so that the weights average 1.
        weights = jnp.exp(logits - reduce(logits.max(), jax.lax.pmax))
        return weights / reduce(weights.mean())

    def fit_actor(self, actor: Model, batch: Batch, advantage: Array, key: Key, reduce: Reduce) -> tuple[Model, Array]:
        boldness = jnp.where(batch.discount > 0, 1, _BOLDNESS_WITHOUT_A_FUTURE) if self.gamma == "auto" else 1
        weights = self.weights(advantage, reduce, boldness)

        def loss_fn(params: PyTree) -> tuple[Array, None]:
            log_prob = self.head.at_obs(self.actor(params, batch.obs, key=key), batch).log_prob(batch.action)
            chex.assert_equal_shape([log_prob, weights, batch.reward])
            return -(weights * log_prob).mean(), None

        actor, loss, _ = self.actor.step(actor, loss_fn, reduce)
        return actor, loss
