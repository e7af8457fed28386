"""Envs that keep count of every command that they are sent, as a real device would."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def commands():
    """Every action that any instance in any process has been sent, in order."""
    return [int(digit) for digit in Path("commands.txt").read_text()] if Path("commands.txt").exists() else []


class Plant(gym.Env):
    """It repeats from its seed. Its episodes last `length` steps, which it does not declare, or never end."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, length=None, bonus=0.0):
        self.length, self.bonus = length, bonus

    def read(self):
        return self.np_random.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.level = 0, self.read()
        return np.float32([self.level]), {}

    def step(self, action):
        with Path("commands.txt").open("a") as file:
            file.write(str(action))
            if file.tell() == int(os.environ.get("KILL_AT_COMMAND", 0)):
                os.kill(os.getpid(), signal.SIGKILL)
        reward = float(action == (self.level > 0.5)) + self.bonus
        self.time, self.level = self.time + 1, self.read()
        return np.float32([self.level]), reward, False, self.time == self.length, {}


class Device(Plant):
    """Its readings come from the world, and no seed brings them back."""

    def read(self):
        return np.random.default_rng().random()


class Drifts(Plant):
    """It repeats, until the file `drift.txt` names a step from which it reads otherwise."""

    def read(self):
        drift = Path("drift.txt")
        return super().read() + (drift.exists() and getattr(self, "time", 0) + 1 >= int(drift.read_text()))


class Global(Plant):
    def read(self):
        return np.random.random()


class Reseeds(Global):
    """The common way to misuse the global generator."""

    def __init__(self, length=None):
        super().__init__(length)
        np.random.seed(5)


class DropsItsLink(Plant):
    """Every policy earns 1. It fails once, in a run on a search's fresh seeds."""

    def step(self, action):
        if Path("search/start_seed_1/config.yaml").exists() and not Path("dropped").exists():
            Path("dropped").touch()
            raise ConnectionError("link dropped")
        return np.float32([0.5]), 1.0, True, False, {}


def three_rigs(num_envs, length=20):
    assert num_envs == 3, "the lab has three rigs"
    return gym.vector.SyncVectorEnv([lambda: Plant(length)] * 3)


def the_lab():
    return three_rigs(3)
