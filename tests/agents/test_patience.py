"""Epsilon falls only once there is something to learn."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.tensorboard import tb_extract_log


class Corridor(gym.Env):
    """Every step costs the same, and time limits cut the windows. From step `news` on, the task can also end."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)
    taken = None

    def __init__(self, news, cost):
        self.news, self.cost, Corridor.taken = news, cost, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.taken.append(int(action))
        return np.zeros(1, np.float32), -self.cost, len(self.taken) >= self.news, False, {}


def epsilons(news, cost=1.0, **agent):
    """By env step."""
    env = {"entry_point": f"{__name__}:Corridor", "kwargs": {"news": news, "cost": cost}, "max_episode_steps": 7}
    agent = {"hidden": [4], "final_step": 100, "eps_final": 0, "max_hold": 1} | agent
    trainer = {"max_opts": 401, "warmup_period": 20, "record_interval": 10, "eval_episodes": 0}
    bj.train({"env": env, "agent": agent, "trainer": trainer}, out="run")
    table = tb_extract_log("run/tensorboard").dropna(subset="epsilon")
    assert "exploration_pace" not in table
    return table.set_index("env_steps")["epsilon"]


@pytest.mark.parametrize("cost", [0.0, 3e5])
def test_it_acts_at_random_while_every_step_is_worth_the_same(cost):
    assert set(epsilons(10**6, cost)) == {1}
    assert np.mean(np.diff(Corridor.taken[-200:]) != 0) == pytest.approx(0.5, abs=0.15)


def test_the_schedule_counts_from_the_first_difference():
    found = epsilons(200)
    assert set(found[found.index < 200]) == {1} and set(found[found.index > 320]) == {0}
    assert np.interp(250, found.index, found) == pytest.approx(0.5, abs=0.1)


def test_it_can_be_told_not_to_wait():
    found = epsilons(10**6, await_reward=False)
    assert set(found[found.index >= 100]) == {0}
