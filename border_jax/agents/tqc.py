"""Truncated quantile critics (Kuznetsov et al., 2020)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.critic import td_target
from border_jax.agents.soft import SACState, SoftActorCritic
from border_jax.config.base import Count, Natural
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.network import Ensemble
from border_jax.nn.returns import quantile_losses


@dataclass(frozen=True, kw_only=True)
class TQC(SoftActorCritic):
    """Truncated quantile critics (Kuznetsov et al., 2020), for continuous actions.

    SAC whose critics give quantiles. Dropping the highest of them takes the place of the minimum over critics.
    """

    _layers = "quantile mlp"

    critic_loss: Literal["mse", "huber"] = "huber"
    n_quantiles: Count = 25
    n_dropped: Natural = 2  # So many are dropped for each critic.

    def validate(self) -> None:
        super().validate()
        if self.n_dropped >= self.n_quantiles:
            raise ConfigError(f"must be less than n_quantiles ({self.n_quantiles})", "n_dropped")

    @cached_property
    def critics(self) -> Ensemble:
        """The critics give `[critic, batch, quantile]`."""
        return self.make_critics(self.n_quantiles)

    def actor_value(self, outputs: Array) -> Array:
        return outputs.mean((0, 2))

    def truncated(self, quantiles: Array) -> Array:
        """Pool the quantiles of all critics and drop the highest, which leaves `[kept, batch]`."""
        pooled = jnp.sort(quantiles.transpose(1, 0, 2).reshape(quantiles.shape[1], -1), stable=False)
        return pooled[:, : self.n_critics * (self.n_quantiles - self.n_dropped)].T

    def update(
        self, state: SACState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[SACState, UpdateInfo]:
        next_key, target_key, critic_key, actor_key = jax.random.split(key, 4)
        next_action, next_log_prob = self.sample(state.actor.params, batch.next_obs, next_key)
        kept = self.truncated(self.critics(state.target, batch.next_obs, next_action, key=target_key))
        target = td_target(batch, kept - self.current_ent_coef(state) * next_log_prob).T
        fractions = (np.arange(self.n_quantiles, dtype=np.float32) + 0.5) / self.n_quantiles

        def loss_fn(params: PyTree, obs: Observation) -> tuple[Array, tuple[Array, Array]]:
            quantiles = self.critics(params, obs, batch.action, key=critic_key)
            kappa = 1.0 if self.critic_loss == "huber" else None
            losses = quantile_losses(target[:, None] - quantiles[..., None], jnp.asarray(fractions), kappa)
            return (batch.weight * losses.mean(-1)).mean(), (quantiles.mean(-1), target.mean(-1))

        critic, info = self.step_critics(state.critic, batch, loss_fn, reduce)
        return self.after_critics(state, critic, info, batch, actor_key, step, reduce)
