"""How often a run says `learned` on a task in which no policy is better than another."""

import argparse
import collections
import tempfile

import gymnasium as gym
import numpy as np

import border_jax as bj


class Lottery(gym.Env):
    """Ten skewed rewards an episode. The actions choose which are drawn, but all are alike."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 3).astype(np.float32), {}

    def step(self, action):
        self.time += 1
        reward = self.np_random.exponential(size=3)[action]
        return self.np_random.uniform(-1, 1, 3).astype(np.float32), reward, self.time == 10, False, {}


def verdict(seed: int) -> str:
    trainer = {"max_opts": 200, "warmup_period": 200, "eval_interval": 20}
    with tempfile.TemporaryDirectory() as out:
        return bj.train("verdicts:Lottery", {"seed": seed, "trainer": trainer}, out=out)["verdict"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    print(dict(collections.Counter(map(verdict, range(100, 100 + parser.parse_args().runs)))))
