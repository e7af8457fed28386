"""Tasks with mixed actions, hidden state, or a reward that is hard to find."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def platform():
    return gym.make("gym_platform:Platform-v0")


def pendulum_velocity():
    env = gym.make("Pendulum-v1")
    return gym.wrappers.TransformObservation(env, lambda observation: observation[2:], spaces.Box(-8, 8, (1,)))


def repeat_previous():
    from popgym.envs.repeat_previous import RepeatPreviousEasy

    return RepeatPreviousEasy()


class TMaze(gym.Env):
    """The passive T-maze of Ni et al. (2023). The first observation says which way to turn at the corridor's end.

    Falling behind costs 1 / length at each step, and the right turn pays 1. So an episode that succeeds returns 1.
    """

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(4)
    _MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))

    def __init__(self, length=50):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.x, self.y, self.time = self.np_random.choice([-1, 1]), 0, 0, 0
        return np.float32([0, self.goal]), {}

    def step(self, action):
        (dx, dy), self.time = self._MOVES[action], self.time + 1
        if self.y == 0 and 0 <= self.x + dx <= self.length and (not dy or self.x == self.length):
            self.x, self.y = self.x + dx, dy
        ended = self.time > self.length
        reward = float(self.y == self.goal) if ended else -(self.x < self.time) / self.length
        return np.float32([self.x == self.length, self.y]), reward, ended, False, {}


class DeepSea(gym.Env):
    """From bsuite (Osband et al., 2020). Each step goes down, and left or right. Only going right throughout pays.

    Going right costs a little, and which action does so is drawn for each cell. The best return is 0.99.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, size=10):
        self.size, self.observation_space = size, spaces.Box(0, 1, (size * size,))
        self.rightward = np.random.default_rng(42).integers(2, size=(size, size))

    def _seen(self):
        return np.float32(np.arange(self.size**2) == self.row * self.size + self.column)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = 0
        return self._seen(), {}

    def step(self, action):
        right = action == self.rightward[self.row, self.column]
        reward = right * ((self.column == self.size - 1) - 0.01 / self.size)
        self.row, self.column = self.row + 1, int(np.clip(self.column + 2 * right - 1, 0, self.size - 1))
        return self._seen(), float(reward), self.row == self.size, False, {}


class DiscountingChain(gym.Env):
    """From bsuite. The first action picks one of five delays. Each pays 1, and the longest 1.1."""

    observation_space, action_space = spaces.Box(-1, 4, (2,)), spaces.Discrete(5)
    _DELAYS = (1, 3, 10, 30, 100)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arm, self.time = -1, 0
        return np.float32([-1, 0]), {}

    def step(self, action):
        self.arm, self.time = int(action) if self.time == 0 else self.arm, self.time + 1
        reward = (self.time == self._DELAYS[self.arm]) * (1.1 if self.arm == 4 else 1.0)
        return np.float32([self.arm, self.time / 100]), reward, self.time == 100, False, {}


class Depot(gym.Env):
    """Choose a supplier and an amount. The dear one delivers at once, and the cheap one a step later, unseen."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Dict({"supplier": spaces.Discrete(2), "amount": spaces.Box(0, 10, (1,))})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.coming, self.time = 0.0, 0.0, 0
        return np.float32([0]), {}

    def step(self, action):
        amount, dear = float(action["amount"][0]), int(action["supplier"])
        self.stock, self.coming, self.time = (
            self.stock + self.coming + amount * dear,
            amount * (1 - dear),
            self.time + 1,
        )
        sold = min(self.stock, self.np_random.poisson(4))
        self.stock -= sold
        return np.float32([self.stock]), 3 * sold - (1 + dear) * amount - 0.1 * self.stock, False, self.time == 30, {}


class SpeedLimit(gym.Wrapper):
    """Each step above that forward speed costs 1, as in Safety-Gymnasium's velocity tasks."""

    def __init__(self, env, speed=0.7402):
        super().__init__(env)
        self.speed = speed

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(info["x_velocity"] > self.speed)}
