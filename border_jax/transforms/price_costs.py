"""Constraints, by Lagrange's method: each cost has a price, which is taken from the reward."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.config.trainer import LONGEST_EPISODE
from border_jax.core.types import Array, Batch, Key
from border_jax.spaces.extra import COUNTING, Extra, episode_step
from border_jax.transforms.base import Link, Transform, Updated
from border_jax.transforms.dependence import running_mean
from border_jax.transforms.horizon_view import FIRST_REWARD

# These extras are for `ShowPrices`, which answers with the extra `MEAN_COST` in its report.
PRICES, DRAWN, COSTS, FIRST_COSTS = "@prices", "@drawn_levels", "@costs", "@first_costs"
COST_DISCOUNT, MEAN_COST = "@cost_discount", "@mean_cost"

HIGHEST_LEVEL = 8.0
SPREAD = 0.5  # Samples are priced up to so many levels above and below the present one.
_LINEAR_BELOW = 0.2  # Below this many units a price grows in proportion to its level, and above it exponentially.
_MOST_LEAD = 0.75  # The level stays so close to its reference, since the agent has learned nothing further away.
_FIRST_GAIN, _GAIN_FALLS_AFTER = 0.004, 5_000
_AIM_BELOW = 0.02
_RECENT, _LONGER, _SETTLED = 100, 1_000, 20_000  # Running means are over so many batches.
_LONGEST_COST_DISCOUNT = 0.99
_SMALLEST_SCALE = 0.02  # A limit near 0 is measured against this share of an episode's typical cost.


class Prices(NamedTuple):
    """One entry for each cost. The agent sees how far a price's `level` is from a `reference` that follows slowly."""

    level: Array
    reference: Array
    unit: Array  # The spread of the rewards over that of the cost.

    def at(self, level: Any) -> Any:
        """Return the reward that one unit of each cost is charged at those levels."""
        return self.unit * _LINEAR_BELOW * jnp.sinh(level)


class PricingState(NamedTuple):
    """The prices, and the running means that they follow from."""

    prices: Prices
    moments: Array  # The mean and the variance of the reward, and of each cost.
    start_rate: Array  # The share of steps that start an episode.
    mean_cost: Array  # That of a step of the deterministic policy.
    n_batches: Array


class PriceCosts(Transform):
    """Raises a cost's price while the deterministic policy is over its limit, and lowers it to 0 while it is under.

    Replay keeps rewards and costs apart, so each sample is charged today's price. Each gets a slightly different one,
    which `ShowPrices` lets the agent see. The policy so learns how to answer to a price, and follows a change at once,
    where a plain Lagrangian lags and swings. The price of a finished policy can then still be set, by playing it.
    """

    @cached_property
    def _limits(self) -> np.ndarray:
        return np.array(list(self.agent.spec.limits.values()), np.float32)

    def declare_extras(self) -> Mapping[str, Extra]:
        names = self.agent.spec.limits
        own = {f"@first {name}": Extra(info=name) for name in names}
        return {name: Extra(info=name, at="sum") for name in names} | own | COUNTING

    def init(self, key: Key) -> PricingState:
        zeros, one = jnp.zeros_like(self._limits), jnp.ones((), jnp.float32)
        return PricingState(
            Prices(zeros, zeros, zeros), jnp.zeros((2, 1 + len(zeros)), jnp.float32), one, zeros, 0 * one
        )

    def for_policy(self, state: PricingState) -> None:
        return None

    def update(self, state: PricingState, batch: Batch, link: Link) -> Updated:
        names, (own_key, next_key) = self.agent.spec.limits, jax.random.split(link.key)
        costs, first = (jnp.stack([batch.extras[prefix + name] for name in names], -1) for prefix in ("", "@first "))
        state = self._with_statistics(state, batch, costs, link)
        prices = state.prices
        # A limit that does not bind leaves the agent's task almost as it was.
        spread = jnp.minimum(SPREAD, prices.level + SPREAD / 5)
        drawn = jnp.maximum(prices.level + spread * jax.random.uniform(own_key, costs.shape, jnp.float32, -1, 1), 0)
        price, surcharge = prices.at(prices.level), prices.at(drawn) - prices.at(prices.level)
        # The surcharge is on the cost less its mean, or the values would mostly tell the drawn price.
        reward = batch.reward - (price * costs + surcharge * (costs - state.moments[0, 1:])).sum(-1)
        extras = batch.extras | {
            PRICES: jnp.broadcast_to(jnp.stack(prices), (len(costs), len(prices), len(names))),
            DRAWN: drawn,
            COSTS: costs,
            FIRST_COSTS: first,
            COST_DISCOUNT: jnp.minimum(batch.discount, _LONGEST_COST_DISCOUNT),
        }
        if FIRST_REWARD in extras:
            extras[FIRST_REWARD] -= (price * first).sum(-1)
        states, info = link.call_next(batch._replace(reward=reward, extras=extras), next_key)

        mean_cost = running_mean(state.mean_cost, info.extras[MEAN_COST], jnp.minimum(state.n_batches, _RECENT))
        state = self._with_new_levels(state._replace(mean_cost=mean_cost))
        metrics = {f"price_{name}": price[index] for index, name in enumerate(names)}
        metrics |= {f"expected_{name}": (mean_cost / state.start_rate)[index] for index, name in enumerate(names)}
        return states | {self.name: state}, info._replace(metrics=info.metrics | metrics)

    def _with_statistics(self, state: PricingState, batch: Batch, costs: Array, link: Link) -> PricingState:
        n_batches, weight = jnp.minimum(state.n_batches + 1, 2**23), batch.weight / link.reduce(batch.weight.mean())
        values = jnp.concatenate([batch.reward[:, None], costs], -1)
        mean = link.reduce(weight @ values / len(values))
        seen = jnp.stack([mean, link.reduce(weight @ (values - mean) ** 2 / len(values))])
        moments = running_mean(state.moments, seen, jnp.minimum(n_batches, np.array([[_LONGER], [_SETTLED]])))
        spreads = _spread(*moments)
        unit = jnp.where(spreads[1:] > 0, spreads[0] / spreads[1:], 0)

        # Few samples start a long episode, so its first quarter is counted, with weights that undo the fall in between.
        early = jnp.ceil(0.25 / state.start_rate)
        share = (episode_step(batch.extras) - 0.5) / early
        weights = jnp.where(share < 1, (4 - 6 * share) / early, 0)
        rate = running_mean(state.start_rate, link.reduce((weight * weights).mean()), jnp.minimum(n_batches, _LONGER))
        rate = jnp.clip(rate, 1 / (self.agent.spec.time_limit or LONGEST_EPISODE), 1)
        return PricingState(state.prices._replace(unit=unit), moments, rate, state.mean_cost, n_batches)

    def _with_new_levels(self, state: PricingState) -> PricingState:
        """The error is taken relative to the limit, so one gain serves any units."""
        level, reference, unit = state.prices
        typical = _spread(*state.moments)[1:] / state.start_rate
        scale = jnp.maximum(np.abs(self._limits), _SMALLEST_SCALE * typical)
        error = (state.mean_cost / state.start_rate - self._limits) / jnp.where(scale > 0, scale, jnp.inf)
        error += _AIM_BELOW * (self._limits != 0)
        gain = _FIRST_GAIN / jnp.sqrt(1 + jnp.minimum(state.n_batches / _GAIN_FALLS_AFTER, 10) ** 1.5)
        lowest, highest = jnp.maximum(reference - _MOST_LEAD, 0), jnp.minimum(reference + _MOST_LEAD, HIGHEST_LEVEL)
        level = jnp.clip(level + gain * jnp.clip(error, -1, 1), lowest, highest)
        return state._replace(prices=Prices(level, reference + gain * (level - reference), unit))


def _spread(mean: Array, variance: Array) -> Array:
    """Return the deviation, or the size of what hardly varies."""
    return jnp.where(jnp.sqrt(variance) > 2**-16 * jnp.abs(mean), jnp.sqrt(variance), jnp.abs(mean))
