"""Plants whose bounds are far wider than any good action."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from scipy import linalg

from decisions.task import Task


class LinearQuadratic(Task):
    """An unstable linear plant with quadratic costs. Its bounds are 30 times the deviation of the best action."""

    kind, length, fixed_is_ruinous = "Bounds far too wide", 200, True

    def setup(self, rng):
        drift = np.eye(3) + 0.2 * rng.normal(size=(3, 3))
        self.drift, self.gain = 1.02 * drift / np.abs(np.linalg.eigvals(drift)).max(), rng.normal(size=(3, 2))
        self.effort = rng.uniform(0.3, 1)
        to_go = linalg.solve_discrete_are(self.drift, self.gain, np.eye(3), self.effort * np.eye(2))
        curvature = self.effort * np.eye(2) + self.gain.T @ to_go @ self.gain
        self.feedback = np.linalg.solve(curvature, self.gain.T @ to_go @ self.drift)
        spread = linalg.solve_discrete_lyapunov(self.drift - self.gain @ self.feedback, np.eye(3))
        bound = np.float32(30 * np.sqrt(np.diag(self.feedback @ spread @ self.feedback.T)))
        self.action_space = spaces.Box(-bound, bound)

    def start(self, key):
        return jax.random.normal(key, (3,))

    def features(self, state):
        return state

    def move(self, key, state, action):
        after = self.drift @ state + self.gain @ action + jax.random.normal(key, (3,))
        return jnp.clip(after, -1000, 1000), -(state @ state + self.effort * action @ action)

    def best(self, state):
        return -self.feedback @ state


class Tank(Task):
    """Keep a level while users draw water. The pump can bring some twenty times what they take."""

    kind, length, fixed_is_ruinous = "Bounds far too wide", 200, True

    def setup(self, rng):
        self.target, self.noise = rng.uniform(8, 15), rng.uniform(0.2, 0.3)
        self.action_space = spaces.Box(0, rng.uniform(15, 25), (1,))

    def start(self, key):
        level, use = jax.random.normal(key, (2,))
        return self.target + 0.3 * level, 1 + 0.2 * use

    def features(self, state):
        return jnp.float32(state)

    def move(self, key, state, action):
        (level, use), (surprise, change) = state, jax.random.normal(key, (2,))
        level = jnp.clip(level + action[0] - use + self.noise * surprise, 0, 2 * self.target)
        return (level, 1 + 0.9 * (use - 1) + 0.09 * change), -jnp.abs(level - self.target)

    def best(self, state):
        return jnp.maximum(self.target - state[0] + state[1], 0)[None]
