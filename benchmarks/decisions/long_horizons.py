"""Decisions that pay off much later."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from scipy import stats

from decisions.task import Task


class Machine(Task):
    """A machine yields 1 less its wear, and an overhaul makes it new. The best threshold balances the two costs."""

    kind, length = "A payoff far away", 2_000

    def setup(self, rng):
        self.rate, self.cost = rng.uniform(0.0008, 0.0015), rng.uniform(50, 110)
        self.action_space = spaces.Discrete(2)

    def start(self, key):
        return jax.random.uniform(key, maxval=0.3)

    def features(self, wear):
        return wear[None]

    def move(self, key, wear, overhaul):
        worn = jnp.minimum(wear + self.rate * jax.random.uniform(key, minval=0.5, maxval=1.5), 1)
        return jnp.where(overhaul, 0, worn), 1 - wear - self.cost * overhaul

    def best(self, wear):
        return jnp.int32(wear > np.sqrt(2 * self.cost * self.rate))


class Herd(Task):
    """A herd regrows logistically. It is best to take what is above half of its capacity (Reed, 1979)."""

    kind, length = "A payoff far away", 1_000

    def setup(self, rng):
        self.growth = rng.uniform(0.015, 0.03)
        self.most = self.growth * rng.uniform(0.6, 1)
        self.action_space = spaces.Box(0, self.most, (1,))

    def start(self, key):
        return jax.random.uniform(key, minval=0.05, maxval=0.6)

    def features(self, herd):
        return herd[None]

    def move(self, key, herd, action):
        left = jnp.maximum(herd - action[0], jnp.minimum(herd, 0.01))
        grown = (left + self.growth * left * (1 - left)) * (1 + 0.01 * jax.random.normal(key))
        return grown, herd - left

    def best(self, herd):
        return jnp.clip(herd - 0.5, 0, self.most)[None]


class Reservoir(Task):
    """Water comes in spring, and sells best half a year later. What the reservoir cannot hold is lost."""

    kind, length, has_deadline = "A payoff far away", 365, True

    def setup(self, rng):
        self.capacity, self.action_space = int(rng.integers(120, 200)), spaces.Discrete(4)
        season = np.cos(2 * np.pi * (np.arange(self.length + 1) - rng.uniform(60, 110)) / self.length)
        self.rain, self.price = 0.3 * (1 + 0.9 * season), 1 - rng.uniform(0.4, 0.7) * season
        level, values, self.plan = np.arange(self.capacity + 1)[:, None], np.zeros(self.capacity + 1), []
        for day in reversed(range(self.length)):
            released = np.minimum(np.arange(4), level)
            wet, dry = values[np.minimum(level - released + 3, self.capacity)], values[level - released]
            action_values = self._revenue(self.price[day], released) + dry + self.rain[day] * (wet - dry)
            values, self.plan = action_values.max(1), [action_values.argmax(1), *self.plan]

    def _revenue(self, price, released):
        return price * released * (1 - 0.08 * released)

    def start(self, key):
        return jax.random.randint(key, (), 0, self.capacity // 2), jnp.int32(0)

    def features(self, state):
        level, day = state
        return jnp.float32([level, day, jnp.asarray(self.price)[day]])

    def move(self, key, state, action):
        level, day = state
        released, rain = jnp.minimum(action, level), jax.random.bernoulli(key, jnp.asarray(self.rain)[day])
        level = jnp.minimum(level - released + 3 * rain, self.capacity)
        return (level, day + 1), self._revenue(jnp.asarray(self.price)[day], released)

    def best(self, state):
        return jnp.asarray(np.array(self.plan))[state[1], state[0]]


class JobSearch(Task):
    """Take a wage until the job ends, or wait for another offer (McCall, 1970). Each step also pays a large fee."""

    kind, length = "Small differences between large values", 500

    def setup(self, rng):
        self.spread, self.layoff, self.benefit = rng.uniform(0.2, 0.4), rng.uniform(0.02, 0.05), rng.uniform(0.3, 0.6)
        self.fee, self.action_space = rng.uniform(100, 300), spaces.Discrete(2)
        # A cycle is a search and then a job. The best reservation wage gives the highest mean reward over it.
        lowest = np.linspace(-2, 3, 1001)
        share = stats.norm.sf(lowest)
        wage = np.exp(self.spread**2 / 2) * stats.norm.sf(lowest - self.spread) / share
        searching, working = 1 / share - 1, 1 / self.layoff
        self.reservation = np.exp(
            self.spread * lowest[np.argmax((searching * self.benefit + working * wage) / (searching + working))]
        )

    def start(self, key):
        return jnp.exp(self.spread * jax.random.normal(key)), jnp.bool_(False)

    def features(self, state):
        return jnp.float32(state)

    def move(self, key, state, accepts):
        (wage, employed), (offer_key, layoff_key) = state, jax.random.split(key)
        works = employed | (accepts == 1)
        stays = works & ~jax.random.bernoulli(layoff_key, self.layoff)
        return (jnp.where(stays, wage, self.start(offer_key)[0]), stays), jnp.where(works, wage, self.benefit)

    def best(self, state):
        return jnp.int32(state[0] > self.reservation)
