"""CartPole and Pendulum in JAX, with the dynamics of Gymnasium's."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from border_jax.core.generator import fused_key
from border_jax.core.types import Array, Key


@dataclass
class CartPole:
    """Barto, Sutton and Anderson (1983). The state is the observation."""

    max_episode_steps: int = 500

    GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, FORCE, DT = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
    MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)

    def __post_init__(self) -> None:
        high = np.array([2 * self.MAX_POSITION, np.inf, 2 * self.MAX_ANGLE, np.inf], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space: spaces.Space[Any] = spaces.Discrete(2)

    def reset(self, key: Key) -> tuple[Array, Array]:
        state = jax.random.uniform(fused_key(key), (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, key: Key, state: Array, action: Array) -> tuple[Any, ...]:
        _, speed, angle, spin = state
        mass, moment = self.CART_MASS + self.POLE_MASS, self.POLE_MASS * self.HALF_LENGTH
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (jnp.where(action == 1, self.FORCE, -self.FORCE) + moment * spin**2 * sin) / mass
        inertia = self.HALF_LENGTH * (4 / 3 - self.POLE_MASS * cos**2 / mass)
        spin_change = (self.GRAVITY * sin - cos * push) / inertia
        state = state + self.DT * jnp.stack([speed, push - moment * spin_change * cos / mass, spin, spin_change])
        fallen = (jnp.abs(state[0]) > self.MAX_POSITION) | (jnp.abs(state[2]) > self.MAX_ANGLE)
        return state, state, 1.0, fallen, False, {}


@dataclass
class Pendulum:
    """A rod of unit mass and length. The state is its angle from upright, and its spin."""

    g: float = 10.0
    max_episode_steps: int = 200

    MAX_SPIN, MAX_TORQUE, DT = 8.0, 2.0, 0.05

    def __post_init__(self) -> None:
        high = np.array([1, 1, self.MAX_SPIN], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-self.MAX_TORQUE, self.MAX_TORQUE, (1,))

    def reset(self, key: Key) -> tuple[Array, Array]:
        state = jax.random.uniform(fused_key(key), (2,), minval=-1, maxval=1) * np.array([math.pi, 1], np.float32)
        return state, self._observe(state)

    def step(self, key: Key, state: Array, action: Array) -> tuple[Any, ...]:
        angle, spin = state
        torque = jnp.clip(action[0], -self.MAX_TORQUE, self.MAX_TORQUE)
        cost = ((angle + math.pi) % math.tau - math.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + self.DT * (1.5 * self.g * jnp.sin(angle) + 3 * torque), -self.MAX_SPIN, self.MAX_SPIN)
        state = jnp.stack([angle + self.DT * spin, spin])
        return state, self._observe(state), -cost, False, False, {}

    def _observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


BUILT_IN = {"CartPole-v1": CartPole, "Pendulum-v1": Pendulum}
