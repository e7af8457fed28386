"""`check` finds a newcomer's mistakes in an env before any training."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from border_jax.cli import main
from tests.support.runs import tiny, write_config


class Sound(gym.Env):
    observation_space = spaces.Dict(goal=spaces.Discrete(2), position=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), 0, False, False, {}

    def observe(self):
        return {"goal": 0, "position": self.np_random.random(2)}


class ForgetsItsSeed(Sound):
    def reset(self, *, seed=None, options=None):
        return self.observe(), {}


class DrawsRewardsElsewhere(Sound):
    def step(self, action):
        return self.observe(), np.random.default_rng().random(), False, False, {}


class TakesNoSeed(Sound):
    def reset(self):
        return self.observe(), {}


class ResetsWithoutInfo(Sound):
    def reset(self, *, seed=None, options=None):
        return self.observe()


class StepsLikeOldGym(Sound):
    def step(self, action):
        return self.observe(), 0, False, {}


class LeavesOutAKey(Sound):
    def observe(self):
        return {"position": np.zeros(2)}


def check(env, limit=None):
    changes = {"env.id": None, "env.entry_point": f"{__name__}:{env.__name__}", "env.max_episode_steps": limit}
    return main(["check", write_config(tiny(overrides=changes))])


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize(("env", "warns"), [(Sound, False), (ForgetsItsSeed, True), (DrawsRewardsElsewhere, True)])
def test_an_env_that_cannot_resume_exactly_gets_a_warning_with_the_fix(env, warns, limit, caplog):
    assert check(env, limit) == 0
    assert ("super().reset(seed=seed)" in caplog.text) == warns


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (TakesNoSeed, "reset(*, seed=None, options=None)"),
        (ResetsWithoutInfo, "returns (observation, info)"),
        (StepsLikeOldGym, "(observation, reward, terminated, truncated, info)"),
        (LeavesOutAKey, "the observation has no 'goal', but its space has"),
    ],
)
def test_an_env_that_cannot_run_is_refused_with_the_fix(env, message, limit, capsys):
    assert check(env, limit) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert err.startswith("error: ") and message in err
