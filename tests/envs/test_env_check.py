"""Mistakes that would give a wrong score in silence get an error or a warning, and a correct env gets none."""

import random
from contextlib import closing

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.envs.host_episodes import HostEpisodes
from border_jax.envs.trial import try_env
from border_jax.training.planning.env_check import env_check
from border_jax.training.running.evaluation import choose_evaluator
from tests.support.envs import Counter, Random, probe_spec
from tests.support.runs import tiny
from tests.support.sources import planned
from tests.support.versions import skip_if_taxi_is_older


def look(env, agent="dqn", **settings):
    source = {"id": env} if isinstance(env, str) else {"id": None, "entry_point": env}
    plan = planned({f"env.{key}": value for key, value in (source | settings).items()}, agent)
    env_check(plan, choose_evaluator(plan))


class Gives(Counter):
    def __init__(self, space, obs, terminated=False):
        self.observation_space, self._given, self._terminated = space, obs, terminated

    def reset(self, *, seed=None, options=None):
        return self._given, {}

    def step(self, action):
        return self._given, 0.0, self._terminated, False, {}


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "Acrobot-v1",
        "MountainCar-v0",
        "Pendulum-v1",
        "Blackjack-v1",
        "FrozenLake-v1",
        "Taxi-v4",
        "LunarLander-v3",
        "Hopper-v5",
        "Reacher-v5",
    ],
)
def test_gymnasiums_own_envs_get_no_warning(name, caplog):
    skip_if_taxi_is_older(name)
    config = bj.EnvConfig(name)
    assert try_env(config, probe_spec(config), config, True).repeats
    assert not caplog.records


def test_one_object_for_training_and_evaluation_is_refused():
    env = Counter()
    with pytest.raises(bj.ConfigError, match=r"returns the same object.*single_instance"):
        look(lambda: gym.Wrapper(env))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (
            "CartPole-v1",
            {"wrappers": ["gymnasium.wrappers:NormalizeObservation"]},
            "NormalizeObservation.*agent.normalize_obs",
        ),
        (
            "CartPole-v1",
            {"backend": "vector", "wrappers": ["gymnasium.wrappers.vector:NormalizeReward"]},
            "NormalizeReward",
        ),
    ],
)
def test_refusals_name_the_fix(env, settings, message):
    with pytest.raises(bj.ConfigError, match=message):
        look(env, **settings)


@pytest.mark.parametrize(("name", "draw"), [("np.random", np.random.random), ("random", random.random)])
def test_a_global_generator_is_noticed_even_if_the_env_seeds_it_and_is_left_as_it_was(name, draw, caplog):
    class Seeds(Counter):
        def reset(self, *, seed=None, options=None):
            (np.random if name == "np.random" else random).seed(seed)
            return super().reset(seed=seed)

    np.random.seed(1), random.seed(1)
    expected = draw()
    np.random.seed(1), random.seed(1)
    try_env(config := bj.EnvConfig(entry_point=Seeds), probe_spec(config), None, True)
    assert f"uses the global {name}," in caplog.text and draw() == expected


def test_state_that_outlives_a_reset_is_noticed(caplog):
    pytest.importorskip("Box2D")
    try_env(config := bj.EnvConfig("BipedalWalker-v3"), probe_spec(config), None, True)
    assert "BipedalWalker-v3 does not repeat" in caplog.text


def test_a_slow_env_is_asked_for_few_steps(monkeypatch):
    monkeypatch.setattr("border_jax.envs.trial._SECONDS", 0)
    config = bj.EnvConfig("CartPole-v1")
    assert len(try_env(config, probe_spec(config), config, True).outcomes) == 1


def test_bounds_that_stand_for_infinity_are_refused():
    with pytest.raises(bj.ConfigError, match="in effect has infinite bounds"):
        look(lambda: Random(spaces.Discrete(2), spaces.Box(-3.4e38, 3.4e38, (1,))), "sac")


def play(env):
    config = bj.EnvConfig(entry_point=env)
    with closing(HostEpisodes(config, probe_spec(config), 1)) as envs:
        envs.begin([0], [(0,)], [0])
        return envs.step([0], np.zeros(1, np.int32))[0]


@pytest.mark.parametrize(
    ("space", "good", "bad"),
    [
        (spaces.Box(0, 255, (2,), np.uint8), [1.0, 255.0], [0.25, 0.5]),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([1, 2]), np.array([1, 256])),
        (spaces.Discrete(3), 2.0, 1.5),
        (
            spaces.Dict(a=spaces.Box(0, 1, (1,)), b=spaces.MultiBinary(1)),
            {"a": [0.5], "b": [True]},
            {"a": [0.5], "b": [0.5]},
        ),
    ],
)
def test_a_cast_that_would_change_a_value_is_an_error(space, good, bad):
    play(lambda: Gives(space, good))
    with pytest.raises(bj.EnvError, match="integers of its space cannot hold"):
        play(lambda: Gives(space, bad))


def test_such_a_cast_is_an_error_in_a_jax_env_too():
    class Fractions:
        observation_space, action_space = spaces.Box(0, 255, (1,), np.uint8), spaces.Discrete(2)

        def reset(self, key):
            return jnp.zeros(1), jnp.zeros(1)

        def step(self, key, state, action):
            return state + 1, jnp.where(state < 3, state, 0.5), 0.0, False, False, {}

    with pytest.raises(bj.EnvError, match=r"Fractions failed at env step 3: .*cannot hold"):
        bj.train(tiny(overrides={"env": {"id": None, "entry_point": Fractions, "backend": "jax"}}), out="run")


def test_a_flag_may_be_an_array_of_one():
    assert play(lambda: Gives(spaces.Discrete(2), 0, np.array([True]))).terminated is True


def test_an_envs_own_error_gets_no_hint_about_signatures():
    class Breaks(Counter):
        def step(self, action):
            return len(5)

    with pytest.raises(bj.EnvError, match="has no len") as error:
        play(Breaks)
    assert "In Gymnasium" not in str(error.value)
