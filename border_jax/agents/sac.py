"""Soft actor-critic (Haarnoja et al., 2018), with the ensembles of REDQ and DroQ as settings."""

from dataclasses import dataclass

import jax

from border_jax.agents.critic import td_target
from border_jax.agents.soft import SACState, SoftActorCritic
from border_jax.config.base import Count
from border_jax.core.types import Array, Batch, Key, Reduce, UpdateInfo
from border_jax.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class SAC(SoftActorCritic):
    """With `n_min_critics`, targets take the minimum of that many random critics, and the actor the mean of all."""

    _layers = "mlp"

    n_min_critics: Count | None = None

    def validate(self) -> None:
        super().validate()
        if (self.n_min_critics or 0) > self.n_critics:
            raise ConfigError(f"cannot exceed n_critics ({self.n_critics})", "n_min_critics")

    def actor_value(self, outputs: Array) -> Array:
        return outputs.mean(0) if self.n_min_critics else outputs.min(0)

    def update(
        self, state: SACState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[SACState, UpdateInfo]:
        next_key, target_key, subset_key, critic_key, actor_key = jax.random.split(key, 5)
        next_action, next_log_prob = self.sample(state.actor.params, batch.next_obs, next_key)
        next_values = self.critics(state.target, batch.next_obs, next_action, key=target_key)
        if self.n_min_critics not in (None, self.n_critics):
            next_values = next_values[jax.random.permutation(subset_key, self.n_critics)[: self.n_min_critics]]
        target = td_target(batch, next_values.min(0) - self.current_ent_coef(state) * next_log_prob)
        critic, info = self.fit_critics(state.critic, batch, target, critic_key, reduce)
        return self.after_critics(state, critic, info, batch, actor_key, step, reduce)
