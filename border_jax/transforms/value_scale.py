"""An offset and a scale for the values, so that a network spends its precision on their differences."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from border_jax.agents.critic import HIGHEST_VALUE
from border_jax.agents.value_tail import RUIN
from border_jax.core.types import Array, Batch, Key
from border_jax.transforms.base import Link, Transform, Updated
from border_jax.transforms.dependence import running_mean
from border_jax.transforms.horizon_view import GAMMA, N_SUMMED, REWARD_CENTRE, REWARD_SPREAD, TERMINATED

_MEMORY_IN_BATCHES = 500
_DEVIATIONS = 2.0  # The scale is so many deviations of the centred rewards.
_SPREADS_UNDER_RUIN = 10.0
_CENTRING = 0.2  # The offset takes over this share of the mean value in the time that the target network lags.
_ROUNDING = 2**-16  # Rewards that differ by less than this share of their size are the same.


class ValueScaleState(NamedTuple):
    offset: Array
    scale: Array
    # The target network lags, so its units do too: it has `offset - offset_lead` and `target_scale`.
    offset_lead: Array
    target_scale: Array
    variance: Array
    termination_rate: Array
    gamma: Array
    n_batches: Array
    highest: Array  # The highest return so far of a step that ends its episode, or else repeats for ever.


class ValueScale(Transform):
    """The agent learns f, where a value is `offset + scale * f`. No policy changes by that, even where episodes end.

    The offset follows the mean value, as in reward centring (Naik et al., 2024). Without it, a long horizon or a large
    fee makes all values drift together, and the network's errors in following that hide their differences.
    """

    is_inherited = False  # Another run's rewards may be in other units, and f fits any.

    def init(self, key: Key) -> ValueScaleState:
        return ValueScaleState(*jnp.zeros(len(ValueScaleState._fields), jnp.float32))

    def reward_unit(self, state: ValueScaleState) -> Array:
        return state.scale

    def value_offset(self, state: ValueScaleState) -> Array:
        return state.offset

    def fit(self, state: ValueScaleState, batch: Batch, link: Link) -> ValueScaleState:
        gamma, weight = batch.extras[GAMMA][0], batch.weight / link.reduce(batch.weight.mean())

        def means(*columns: Array) -> Any:
            return link.reduce((weight * jnp.stack(columns)).mean(-1))

        # Values with a future have nothing in common with those without, so such a change starts afresh.
        is_first = (state.n_batches == 0) | ((gamma > 0) != (state.gamma > 0))
        n_batches = jnp.where(is_first, 1, jnp.minimum(state.n_batches + 1, _MEMORY_IN_BATCHES))
        reward, lost, ends = means(batch.reward, 1 - batch.discount, batch.extras[TERMINATED] / batch.extras[N_SUMMED])
        ends = running_mean(state.termination_rate, ends, n_batches)
        # Under another discount, the same mean reward adds up to another value.
        rescaled = state.offset * ((1 - state.gamma + ends * state.gamma) / (1 - gamma + ends * gamma))
        offset = jnp.where(is_first, reward / lost, rescaled)

        centred = batch.reward - (1 - batch.discount) * offset
        (variance,) = means((centred - means(centred)) ** 2)
        variance = jnp.where(is_first, variance, running_mean(state.variance, variance, n_batches))
        scale = _DEVIATIONS * jnp.sqrt(variance)
        if RUIN in batch.extras:  # Ruin would set the deviation, and its values are squashed anyway.
            typical = _SPREADS_UNDER_RUIN * batch.extras[REWARD_SPREAD][0] / batch.extras[RUIN][0]
            scale = jnp.where(typical > 0, jnp.minimum(scale, typical), scale)
        scale = jnp.maximum(scale, _ROUNDING * jnp.abs(batch.extras[REWARD_CENTRE][0]))
        lead, target_scale = jnp.where(is_first, 0, state.offset_lead), jnp.where(is_first, scale, state.target_scale)
        highest = link.reduce((batch.reward / (1 - batch.discount)).max(), jax.lax.pmax)
        highest = jnp.where(is_first, highest, jnp.maximum(state.highest, highest))
        return ValueScaleState(offset, scale, lead, target_scale, variance, ends, gamma, n_batches, highest)

    def update(self, state: ValueScaleState, batch: Batch, link: Link) -> Updated:
        state = self.fit(state, batch, link)
        unit, target_unit = (jnp.where(scale > 0, scale, jnp.inf) for scale in (state.scale, state.target_scale))
        reward = batch.reward - (1 - batch.discount) * state.offset - batch.discount * state.offset_lead
        scaled = batch._replace(reward=reward / unit, discount=batch.discount * (state.target_scale / unit))
        highest = (state.highest - state.offset + state.offset_lead) / target_unit
        extras = batch.extras | {HIGHEST_VALUE: jnp.full_like(reward, highest)}
        states, info = link.call_next(scaled._replace(extras=extras), link.key)

        mean_value = state.scale * link.reduce(jax.lax.stop_gradient(info.metrics["q_value"]))
        unscaled = {name: state.scale * info.metrics[name] for name in ("advantage",) if name in info.metrics}
        info = info._replace(metrics=info.metrics | unscaled | {"q_value": state.offset + mean_value})
        rate = self.agent.target_rate  # type: ignore[attr-defined]
        move = _CENTRING * rate * mean_value
        state = state._replace(
            offset=state.offset + move,
            offset_lead=(1 - rate) * state.offset_lead + move,
            target_scale=state.target_scale + rate * (state.scale - state.target_scale),
        )
        return states | {self.name: state}, info
