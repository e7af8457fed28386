"""How much to order."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from scipy import stats

from decisions.no_future import Customers
from decisions.task import Task, relative_value_iteration

_MOST_STOCK, _MOST_DEMAND = 60, 40


class LostSales(Task):
    """Orders arrive after two periods, and unmet demand is lost (Zipkin, 2008). Holding a unit costs 1."""

    kind, length = "Many ordered choices", 200

    def setup(self, rng):
        self.solve(rng.uniform(4, 6), rng.uniform(7, 12), pack=1, n_orders=int(rng.integers(20, 31)))

    def solve(self, mean, penalty, pack, n_orders):
        """Demand comes in packs, so the best orders are whole packs."""
        self.penalty, self.pack, self.action_space = penalty, pack, spaces.Discrete(n_orders)
        self.demand = stats.poisson.pmf(demand := np.arange(_MOST_DEMAND), mean)
        stock, orders = np.arange(_MOST_STOCK + 1)[:, None], np.arange((n_orders - 1) // pack + 1)
        left = np.maximum(stock - demand, 0)
        cost = (left + penalty * np.maximum(demand - stock, 0)) @ self.demand
        leaves = ((left[..., None] == stock.T) * self.demand[:, None]).sum(1)

        def backup(values):
            return np.tensordot(leaves, values[np.minimum(stock + orders, _MOST_STOCK)], 1) - cost[:, None, None]

        action_values = relative_value_iteration(backup, np.zeros((len(stock), len(orders))), 1e-5)
        self.plan, values = action_values.argmax(-1), action_values.max(-1)
        self.least_cost = float((values - backup(values).max(-1)).mean())

    def start(self, key):
        return jnp.int32(5 * self.pack), jnp.int32(5 * self.pack)

    def features(self, state):
        return jnp.float32(state)

    def move(self, key, state, order):
        (stock, arriving), demand = state, self.pack * (jax.random.uniform(key) > np.cumsum(self.demand)).sum()
        left = jnp.maximum(stock - demand, 0)
        cost = left + self.penalty * jnp.maximum(demand - stock, 0)
        return (jnp.minimum(left + arriving, _MOST_STOCK * self.pack), jnp.int32(order)), -cost

    def best(self, state):
        return self.pack * jnp.asarray(self.plan)[state[0] // self.pack, state[1] // self.pack]


class LostSalesInHundreds(LostSales):
    """The same, with about 300 sizes of order."""

    def setup(self, rng):
        self.solve(rng.uniform(4, 6), rng.uniform(7, 12), int(rng.integers(18, 24)), int(rng.integers(280, 340)))


class Suppliers(Customers):
    """Choose one of three suppliers, and an amount for a day whose demand is forecast. What is left is thrown away."""

    n_features = 4

    def setup(self, rng):
        self.error, self.most = rng.uniform(0.15, 0.3), rng.uniform(4, 6)
        self.action_space = spaces.Dict(amount=spaces.Box(0, self.most, (1,)), supplier=spaces.Discrete(3))

    def _costs(self, day):
        return 0.5 + 0.25 * jnp.tanh(day[1:])

    def reward(self, key, day, action):
        amount, demand = action["amount"][0], jnp.exp(0.4 * day[0] + self.error * jax.random.normal(key))
        return jnp.minimum(amount, demand) - amount * self._costs(day)[action["supplier"]]

    def best(self, day):
        costs = self._costs(day)
        amount = jnp.exp(0.4 * day[0] + self.error * jax.scipy.special.ndtri(1 - costs.min()))
        return {"amount": jnp.minimum(amount, self.most)[None], "supplier": costs.argmin()}

    def fixed_actions(self):
        return {"amount": np.tile(np.linspace(0.5, 1.5, 21), 3)[:, None], "supplier": np.repeat(np.arange(3), 21)}
