"""A stock to ration before a deadline. The best policies come from backward induction."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from scipy import stats

from decisions.task import Task


class PerishableStock(Task):
    """Price a stock that is worthless after the season (Gallego and van Ryzin, 1994)."""

    kind, length, has_deadline = "A stock to ration", 100, True

    def setup(self, rng):
        self.most, self.action_space = int(rng.integers(45, 65)), spaces.Discrete(8)
        self.prices = np.linspace(0.6, rng.uniform(3, 4), 8)
        self.demand = rng.uniform(0.8, 0.95) * np.exp(self.prices[0] - self.prices)
        values, self.plan = np.zeros(self.most + 1), []
        for _ in range(self.length):
            gain = self.demand * (self.prices - np.diff(values, prepend=0)[:, None])
            gain[0] = 0
            values, self.plan = values + gain.max(1), [*self.plan, gain.argmax(1)]

    def start(self, key):
        return jax.random.randint(key, (), 3, self.most + 1), jnp.int32(self.length)

    def features(self, state):
        return jnp.float32(state)

    def move(self, key, state, action):
        stock, days_left = state
        sold = jax.random.bernoulli(key, jnp.asarray(self.demand)[action]) & (stock > 0)
        return (stock - sold, days_left - 1), sold * jnp.asarray(self.prices)[action]

    def best(self, state):
        return jnp.asarray(np.array(self.plan))[state[1] - 1, state[0]]


class Auctions(Task):
    """Spend a day's budget on lots whose value and price are shown. A mask forbids those that cost too much."""

    kind, length, has_deadline, action_mask = "A stock to ration", 200, True, "info.legal"

    def setup(self, rng):
        self.budget, self.spread = int(rng.integers(80, 160)), rng.uniform(0.4, 0.8)
        self.action_space = spaces.Discrete(2)
        worth = np.exp(self.spread * stats.norm.ppf((np.arange(400) + 0.5) / 400))
        left, self.values = np.arange(self.budget + 1)[:, None] - np.arange(1, 9), [np.zeros(self.budget + 1)]
        for _ in range(self.length):
            forgone = np.where(left >= 0, self.values[-1][:, None] - self.values[-1][left], np.inf)
            self.values.append(self.values[-1] + np.maximum(worth - forgone[..., None], 0).mean((1, 2)))

    def _lot(self, key):
        value_key, price_key = jax.random.split(key)
        return jnp.exp(self.spread * jax.random.normal(value_key)), jax.random.randint(price_key, (), 1, 9)

    def start(self, key):
        return jnp.int32(self.budget), jnp.int32(self.length), *self._lot(key)

    def features(self, state):
        return jnp.float32(state)

    def info(self, state):
        return {"legal": jnp.array([True, state[3] <= state[0]])}

    def move(self, key, state, action):
        budget, lots_left, value, price = state
        buys = (action == 1) & (price <= budget)
        return (budget - buys * price, lots_left - 1, *self._lot(key)), buys * value

    def best(self, state):
        budget, lots_left, value, price = state
        later = jnp.asarray(np.array(self.values))[lots_left - 1]
        return jnp.int32((price <= budget) & (value > later[budget] - later[budget - price]))


class WildAuctions(Auctions):
    """The same, but each reading is 9999 in one step of 200. The best policy is not misled, so 1 is out of reach."""

    kind = "Wild readings"

    def sense(self, key, state):
        return jnp.where(jax.random.bernoulli(key, 0.005, (4,)), 9999, self.features(state))
