"""Advantage-weighted regression, the actor update of AWAC and IQL."""

import math
from dataclasses import dataclass
from typing import Literal

import chex
import jax
import jax.numpy as jnp

from border_jax.agents.actor_critic import ActorCritic
from border_jax.config.base import Positive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce
from border_jax.nn.distributions import bounded_mean_log_prob, bounded_mean_sample
from border_jax.nn.network import Model

_PER_SPREAD = 3.0


@dataclass(frozen=True, kw_only=True)
class AdvantageWeighted(ActorCritic):
    inv_lambda: Literal["auto"] | Positive = "auto"
    exp_adv_max: Positive = 100.0
    adv_softmax: bool = False

    def sample(self, params: PyTree, obs: Observation, key: Key, mask: Array | None = None) -> Array:
        mean, log_std, *logits = self.actor(params, obs)
        amounts = bounded_mean_sample(mean, log_std, jax.random.normal(key, mean.shape, mean.dtype))
        if not self.choices:
            return amounts
        chosen = self.choices.sample(self.choices.heads(logits[0], mask), jax.random.fold_in(key, 1))
        return self.spec.action.join(chosen, amounts)

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, mask: Array | None = None) -> Array:
        return self.sample(policy, obs, key, mask)

    def weights(self, advantage: Array, reduce: Reduce) -> Array:
        if self.inv_lambda == "auto":  # beside the return, an advantage is the smaller the longer the horizon
            spread = jnp.sqrt(reduce((advantage**2).mean()))
            logits = _PER_SPREAD * advantage / jnp.where(spread > 0, spread, 1)
        else:
            logits = self.inv_lambda * advantage
        if not self.adv_softmax:
            return jnp.exp(jnp.minimum(logits, math.log(self.exp_adv_max)))
        # A softmax over the batches of all devices, scaled so that the weights average 1.
        weights = jnp.exp(logits - reduce(logits.max(), jax.lax.pmax))
        return weights / reduce(weights.mean())

    def fit_actor(self, actor: Model, batch: Batch, advantage: Array, key: Key, reduce: Reduce) -> tuple[Model, Array]:
        weights = self.weights(advantage, reduce)

        def loss_fn(params: PyTree) -> tuple[Array, None]:
            mean, log_std, *logits = self.actor(params, batch.obs, key=key)
            chosen, amounts = self.spec.action.split(batch.action)
            log_prob = bounded_mean_log_prob(mean, log_std, amounts)
            if self.choices:
                log_chances = self.choices.log_chances(logits[0], batch.extras.get("action_mask"))
                log_prob += self.choices.taken(log_chances, chosen).sum(-1)
            chex.assert_equal_shape([log_prob, weights, batch.reward])
            return -(weights * log_prob).mean(), None

        actor, loss, _ = self.actor.step(actor, loss_fn, reduce)
        return actor, loss
