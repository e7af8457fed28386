"""Decisions with a limit on a cost. The best return within it follows from a linear program or a formula."""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from decisions.inventory import Suppliers
from decisions.no_future import Vouchers
from decisions.rare_losses import Queue


class Constrained:
    """A task whose info has `cost`. A subclass has `cost(state, action)`, `limit` and `best_return`."""

    def step(self, key, state, action):
        *outcome, info = super().step(key, state, action)
        return *outcome, info | {"cost": self.cost(state[0], action) * self.cost_unit}

    @property
    def cost_unit(self):
        return float(self._units[0])

    def return_and_cost(self, decide):
        """Return the mean totals of a policy, in the task's own units."""

        def episode(key):
            def step(carry, key):
                state, obs = carry
                state, obs, reward, _, _, info = self.step(key, state, decide(state[0], obs, {}))
                return (state, obs), jnp.stack([reward / self._reward_unit, info["cost"] / self.cost_unit])

            keys = jax.random.split(key, self.length + 1)
            return jax.lax.scan(step, self.reset(keys[0])[:2], keys[1:])[1].sum(0)

        return jax.vmap(episode)(jax.random.split(jax.random.key(2**20), 5 * self.n_episodes)).mean(0)

    @cached_property
    def _customers(self):
        return jax.random.normal(jax.random.key(1), (400_000, self.n_features))


class FewVouchers(Constrained, Vouchers):
    """There are vouchers for a fifth of the customers. They are best given to those with the highest uplift."""

    limit = 20.0

    def cost(self, customer, sends):
        return jnp.float32(sends)

    @cached_property
    def best_return(self):
        uplifts = np.sort(self._uplift(self._customers.T))
        return self.length * float(uplifts[-int(len(uplifts) * self.limit / self.length) :].sum()) / len(uplifts)


class SmallVan(Constrained, Suppliers):
    """The amounts have a limit in all. At the best, each unit is charged one price beside its supplier's."""

    limit = 60.0

    def cost(self, day, action):
        return action["amount"][0]

    @cached_property
    def best_return(self):
        days = self._customers
        price = jax.vmap(self._costs)(days).min(-1)

        def amounts(charge):
            share = jnp.maximum(1 - price - charge, 0)
            return jnp.minimum(jnp.exp(0.4 * days[:, 0] + self.error * jax.scipy.special.ndtri(share)), self.most)

        best = amounts(optimize.brentq(lambda charge: self.length * float(amounts(charge).mean()) - self.limit, 0, 1))
        demand = jnp.exp(0.4 * days[:, 0] + self.error * jax.random.normal(jax.random.key(2), best.shape))
        return self.length * float((jnp.minimum(best, demand) - best * price).mean())


class ShortQueue(Constrained, Queue):
    """Few jobs may wait on average."""

    limit = 750.0

    def cost(self, state, admits):
        return jnp.float32(state[0])

    @cached_property
    def best_return(self):
        """Return the optimum of the linear program over states and actions, by minimising its dual over the price."""
        waiting = np.arange(self.room + 1)

        def priced(charge):
            values = np.zeros(len(waiting))
            for _ in range(self.length):
                action_values = self._backup(values[:, None] + np.zeros(3)) - charge * waiting[:, None, None]
                values = action_values.max(-1).mean(-1)
            return values[0] + charge * self.limit

        return float(optimize.minimize_scalar(priced, bounds=(0, 2), method="bounded").fun)
