"""Decisions with rare large losses."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from decisions.no_future import Customers
from decisions.task import Task, relative_value_iteration


class Insurance(Customers):
    """A shipment is lost in about one case of 100, which costs as much as a hundred premiums."""

    kind, n_features = "Rare large losses", 3

    def setup(self, rng):
        self.action_space, self.loss = spaces.Discrete(2), rng.uniform(70, 150)
        self.weights = rng.normal(size=3)
        self.weights *= rng.uniform(1, 1.3) / np.linalg.norm(self.weights)

    def _risk(self, shipment):
        return jnp.exp(shipment @ self.weights) / self.loss

    def reward(self, key, shipment, insures):
        return jnp.where(insures, -1, -self.loss * jax.random.bernoulli(key, self._risk(shipment)))

    def best(self, shipment):
        return jnp.int32(self._risk(shipment) * self.loss > 1)


class Queue(Task):
    """Admit a job for its pay, or turn it away. Urgent jobs come in bursts, and an overflow is fined."""

    kind, length = "Rare large losses", 500
    pays, burst, burst_rate = np.array([0.3, 1.0, 2.0]), 6, 0.01

    def setup(self, rng):
        self.room, self.service, self.fine = int(rng.integers(14, 22)), rng.uniform(0.45, 0.6), rng.uniform(100, 200)
        self.action_space, waiting = spaces.Discrete(2), np.arange(self.room + 1)

        def backup(values):
            later, after = values.mean(1), np.zeros(self.room + 2)
            for extra, chance in ((0, 1 - self.burst_rate), (self.burst, self.burst_rate)):
                full = np.arange(self.room + 2) + extra
                kept = np.minimum(full, self.room)
                served = self.service * later[np.maximum(kept - 1, 0)] + (1 - self.service) * later[kept]
                after += chance * (served - self.fine * (full > self.room))
            return np.stack([after[waiting, None] + 0 * self.pays, after[waiting + 1, None] + self.pays], -1)

        self._backup = backup
        self.plan = relative_value_iteration(backup, np.zeros((self.room + 1, 3))).argmax(-1)

    def start(self, key):
        return jnp.int32(0), jax.random.randint(key, (), 0, 3)

    def features(self, state):
        return jnp.float32([state[0], jnp.asarray(self.pays)[state[1]]])

    def move(self, key, state, admits):
        (waiting, job), (burst_key, service_key, job_key) = state, jax.random.split(key, 3)
        waiting += admits + self.burst * jax.random.bernoulli(burst_key, self.burst_rate)
        reward = admits * jnp.asarray(self.pays)[job] - self.fine * (waiting > self.room)
        waiting = jnp.maximum(jnp.minimum(waiting, self.room) - jax.random.bernoulli(service_key, self.service), 0)
        return (waiting, self.start(job_key)[1]), reward

    def best(self, state):
        return jnp.asarray(self.plan)[state]
