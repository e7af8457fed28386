"""Soft actor-critic (Haarnoja et al., 2018), with the ensembles of REDQ and DroQ as settings."""

from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp

from border_jax.agents.critic import td_target
from border_jax.agents.settings import USUAL_GAMMA, USUAL_N_STEP
from border_jax.agents.situation import Defaults, Situation
from border_jax.agents.soft import SACState, SoftActorCritic
from border_jax.agents.usual_defaults import takes_counterfactuals, updates_per_step, with_counterfactuals
from border_jax.agents.value_tail import ValueTail
from border_jax.config.base import Count
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.network import Ensemble
from border_jax.spaces import MIXED
from border_jax.spaces.discrete import DISCRETE_KINDS

_MANY_UPDATES = 8
_ENTROPY_IN_A_LOG = -3.0  # It is for each continuous dimension.


@dataclass(frozen=True, kw_only=True)
class SAC(SoftActorCritic):
    """Soft actor-critic (Haarnoja et al., 2018), for discrete, continuous and mixed actions.

    With `n_min_critics`, targets take the minimum of that many random critics, and the actor the mean of all.
    """

    actions = (*DISCRETE_KINDS, "continuous", MIXED)
    honours_masks = True
    _layers = "mlp"
    _takes_any_horizon = True

    n_min_critics: Count | None = None

    def validate(self) -> None:
        super().validate()
        if (self.n_min_critics or 0) > self.n_critics:
            raise ConfigError(f"cannot exceed n_critics ({self.n_critics})", "n_min_critics")

    def defaults(self, situation: Situation) -> Defaults:
        chosen = super().defaults(situation)
        if self.finds_horizon(situation) and not situation.has_dataset:
            # Over a long horizon, the pessimism of a minimum adds up to more than the differences between actions.
            chosen |= {"agent.n_min_critics": 1, "agent.tau": 0.02, "replay.recency": 2}
            if updates_per_step(self, situation) >= _MANY_UPDATES:
                # Many updates on few steps make values run away, unless all of these hold them down.
                chosen |= {"agent.n_min_critics": min(2, self.n_critics), "agent.max_gamma": USUAL_GAMMA}
                chosen |= {} if situation.has_discrete_states else {"replay.n_step": USUAL_N_STEP}
            chosen |= {} if situation.parent else {"agent.zoom_actions": bool(situation.spec.action.n_continuous)}
        elif takes_counterfactuals(self, situation):
            chosen |= with_counterfactuals(self) | {"agent.n_min_critics": 1}
            if situation.spec.action.n_continuous and self.ent_coef == "auto":
                # There is nothing to explore, and noise pulls actions to the middle of their range.
                chosen["agent.target_entropy"] = _ENTROPY_IN_A_LOG * situation.spec.action.n_continuous
        return chosen

    @cached_property
    def critics(self) -> Ensemble:
        """They take the continuous part of an action, and give a value for each discrete one, if there are any."""
        return self.make_critics(self.head.n_discrete)

    def critic_input(self, action: Array) -> Array:
        return self.spec.action.split(action)[1]

    def values_of(self, params: PyTree, obs: Observation, action: Array, key: Key | None = None) -> Array:
        return self.head.value_of(super().values_of(params, obs, action, key), action)

    def actor_value(self, outputs: Array) -> Array:
        # A minimum's gradient looks for its input again, and is NaN if XLA recomputes that with other rounding.
        return outputs.mean(0) if self.n_min_critics else jax.lax.optimization_barrier(outputs).min(0)

    def update(
        self, state: SACState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[SACState, UpdateInfo]:
        next_key, target_key, subset_key, critic_key, actor_key = jax.random.split(key, 5)
        draw = self.draw_next(state.actor.params, batch, next_key)
        targets = _random_subset(state.target, self.n_min_critics or self.n_critics, subset_key)
        next_values = self.critics(targets, batch.next_obs, draw.continuous, key=target_key)
        next_value = ValueTail.of(batch).value(next_values.min(0))
        target = td_target(batch, draw.soft_value(next_value, self.current_ent_coef(state)))
        critic, info = self.fit_critics(state.critic, batch, target, critic_key, reduce)
        return self.after_critics(state, critic, info, batch, actor_key, step, reduce)


def _random_subset(members: list[PyTree], size: int, key: Key) -> list[PyTree]:
    """Draw so many members of an ensemble without replacement. A sort could not be part of one CPU kernel."""
    if size == len(members):
        return members
    draws, index = jax.random.bits(jax.random.split(key)[1], (len(members),)), jnp.arange(len(members))
    ranks = ((draws < draws[:, None]) | ((draws == draws[:, None]) & (index < index[:, None]))).sum(-1)
    chosen = [(ranks == rank).argmax() for rank in range(size)]
    return [jax.tree.map(partial(jax.lax.select_n, one), *members) for one in chosen]
