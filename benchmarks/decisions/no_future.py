"""Decisions that do not touch the future. The best policy takes the best expected reward."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from decisions.task import Task


class Customers(Task):
    """Each step brings another customer. An episode ends after 100, and nothing shows how many are left."""

    kind, length, has_deadline = "No future, and much noise", 100, True
    n_features: int

    def start(self, key):
        return jax.random.normal(key, (self.n_features,))

    def features(self, customer):
        return customer

    def move(self, key, customer, action):
        next_key, reward_key = jax.random.split(key)
        return self.start(next_key), self.reward(reward_key, customer, action)


class Clicks(Customers):
    """One of three banners is clicked at a rate of a few percent. Three of 50 features matter."""

    n_features = 50

    def setup(self, rng):
        self.action_space, self.weights = spaces.Discrete(3), np.zeros((50, 3), np.float32)
        self.weights[rng.choice(50, 3, replace=False)] = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.uniform(0.7, 1)
        self.bias = rng.uniform(-3.7, -3.3, 3)

    def reward(self, key, customer, banner):
        return jnp.float32(jax.random.bernoulli(key, jax.nn.sigmoid(customer @ self.weights + self.bias)[banner]))

    def best(self, customer):
        return (customer @ self.weights + self.bias).argmax()


class Price(Customers):
    """A customer buys or not, by how far the price is below what the product is worth to them."""

    n_features = 5

    def setup(self, rng):
        self.weights, self.blur = rng.normal(size=5), rng.uniform(0.15, 0.3)
        self.weights *= rng.uniform(0.4, 0.5) / np.linalg.norm(self.weights)
        self.action_space = spaces.Box(0, rng.uniform(3, 5), (1,))

    def _chance(self, customer, price):
        return jax.nn.sigmoid((1 - price / jnp.exp(customer @ self.weights)) / self.blur)

    def reward(self, key, customer, action):
        return action[0] * jax.random.bernoulli(key, self._chance(customer, action[0]))

    def best(self, customer):
        prices = jnp.linspace(0, self.action_space.high[0], 200)
        return prices[(prices * self._chance(customer, prices)).argmax()][None]


class Vouchers(Customers):
    """A voucher pays for customers whose past spending is in a middle band. That spending has a heavy tail."""

    kind, n_features = "Wild readings", 4

    def setup(self, rng):
        self.action_space, self.tail, self.middle = spaces.Discrete(2), rng.uniform(2, 3), rng.uniform(-0.4, 0.4)

    def features(self, customer):
        return customer.at[0].set(jnp.exp(self.tail * customer[0]))

    def _uplift(self, customer):
        return 2 * jnp.exp(-((customer[0] - self.middle) ** 2)) - 1.2 + 0.2 * customer[1]

    def reward(self, key, customer, sends):
        return sends * self._uplift(customer) + jax.random.normal(key)

    def best(self, customer):
        return jnp.int32(self._uplift(customer) > 0)
