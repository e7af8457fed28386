"""Soft actor-critic (Haarnoja et al., 2018), with the ensembles of REDQ and DroQ as settings."""

from dataclasses import dataclass
from functools import cached_property

import jax

from border_jax.agents.critic import td_target
from border_jax.agents.soft import SACState, SoftActorCritic
from border_jax.config.base import Count
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.network import Ensemble
from border_jax.spaces import MIXED
from border_jax.spaces.choice import CHOICE_KINDS


@dataclass(frozen=True, kw_only=True)
class SAC(SoftActorCritic):
    """With `n_min_critics`, targets take the minimum of that many random critics, and the actor the mean of all."""

    actions = (*CHOICE_KINDS, "continuous", MIXED)
    honours_masks = True
    _layers = "mlp"

    n_min_critics: Count | None = None

    def validate(self) -> None:
        super().validate()
        if (self.n_min_critics or 0) > self.n_critics:
            raise ConfigError(f"cannot exceed n_critics ({self.n_critics})", "n_min_critics")

    @cached_property
    def critics(self) -> Ensemble:
        """They take the amounts, and give a value for each choice, if there are any."""
        return self.make_critics(self.choices.size if self.choices else None)

    def critic_input(self, action: Array) -> Array:
        return self.spec.action.split(action)[1]

    def values_of(self, params: PyTree, obs: Observation, action: Array, key: Key | None = None) -> Array:
        values = super().values_of(params, obs, action, key)
        if not self.choices:
            return values
        heads = self.choices.heads(values.swapaxes(0, 1))
        return self.choices.taken(heads, self.spec.action.split(action)[0]).transpose(1, 2, 0)

    def actor_value(self, outputs: Array) -> Array:
        # A minimum's gradient looks for its input again, and is NaN if XLA recomputes that with other rounding.
        return outputs.mean(0) if self.n_min_critics else jax.lax.optimization_barrier(outputs).min(0)

    def update(
        self, state: SACState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[SACState, UpdateInfo]:
        next_key, target_key, subset_key, critic_key, actor_key = jax.random.split(key, 5)
        draw = self.draw(state.actor.params, batch.next_obs, next_key, batch.extras.get("next_action_mask"))
        next_values = self.critics(state.target, batch.next_obs, draw.amounts, key=target_key)
        if self.n_min_critics not in (None, self.n_critics):
            next_values = next_values[jax.random.permutation(subset_key, self.n_critics)[: self.n_min_critics]]
        target = td_target(batch, draw.soft_value(next_values.min(0), self.current_ent_coef(state)))
        critic, info = self.fit_critics(state.critic, batch, target, critic_key, reduce)
        return self.after_critics(state, critic, info, batch, actor_key, step, reduce)
