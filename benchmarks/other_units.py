"""An env in other units, and the rules of thumb that the inventory tasks are compared with."""

import gymnasium as gym
import numpy as np

_RANDOM_STEPS = 2_000


class OtherUnits(gym.Wrapper):
    """Each feature times a factor between 1e-4 and 1e4, plus up to 100 deviations; the reward times `reward_factor`."""

    def __init__(self, env: gym.Env, seed: int, reward_factor: float):
        super().__init__(env)
        self.reward_factor, self.factor = reward_factor, None
        if isinstance(space := env.observation_space, gym.spaces.Box):
            rng = np.random.default_rng(seed)
            self.factor = 10 ** rng.uniform(-4, 4, space.shape)
            self.offset = rng.uniform(-100, 100, space.shape) * _deviations(env)
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, space.shape, np.float64)

    def _converted(self, observation):
        return observation if self.factor is None else (observation + self.offset) * self.factor

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self._converted(observation), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return self._converted(observation), reward * self.reward_factor, *rest


def _deviations(env: gym.Env) -> np.ndarray:
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0]]
    for _ in range(_RANDOM_STEPS):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(env.reset()[0] if terminated or truncated else observation)
    return np.std(seen, axis=0)


def order_the_mean_demand(observation):
    return observation[4:5]


def order_20_15_10(observation):
    return np.array([20, 15, 10])
