import itertools
from contextlib import closing

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.learner.learner import Learner
from border_jax.policies.collecting import collect
from border_jax.policies.players import trained
from tests.agents.reference import KEY, random_like
from tests.support.envs import Counter, JaxCounter, probe_spec


class Lasts(gym.Env):
    """Gives reward 1 for as many steps as `lengths` says next."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(2)

    def __init__(self, lengths):
        self._lengths = lengths

    def reset(self, *, seed=None, options=None):
        self._left = self._length = next(self._lengths)
        return np.zeros(4), {}

    def step(self, action):
        self._left -= 1
        return np.zeros(4), 1, self._left == 0, False, {"is_success": self._left == 0 and self._length > 5}


def lasting(lengths, **settings):
    return bj.EnvConfig(entry_point=Lasts, kwargs={"lengths": itertools.cycle(lengths)}, **settings)


def untrained(env, agent=None):
    learner = Learner.of(agent or bj.DQN(hidden=(4,)), probe_spec(env))
    return bj.Policy(learner, random_like(jax.eval_shape(lambda: learner.policy(learner.init(KEY)))), lambda: env, 0)


def evaluate(env, *arguments):
    with closing(bj.Evaluator(env, *arguments)) as evaluator:
        return evaluator.evaluate(untrained(env), 0)


@pytest.mark.parametrize("episodes", [2, 18])
def test_short_episodes_count_no_more_than_long_ones(episodes):
    assert evaluate(lasting([1, 10], info_keys=["is_success"]), episodes) == {
        "eval_reward": 5.5,
        "eval_is_success": 0.5,
    }


class JaxEndless(JaxCounter):
    def step(self, key, state, action):
        return state, state, 1.0, False, False, {}


@pytest.mark.parametrize("env", [lasting([-1]), bj.EnvConfig(entry_point=JaxEndless, backend="jax")])
def test_an_episode_that_never_ends_stops_at_the_cap_and_says_so(env, caplog):
    assert evaluate(env, 2, 25) == {"eval_reward": 25}
    assert "2 evaluation episodes did not end within trainer.eval_max_steps (25)" in caplog.text


@pytest.mark.parametrize(("limit", "n_notices"), [(None, 1), (5_001, 0)])
def test_a_long_episode_without_a_time_limit_is_reported_while_it_lasts(limit, n_notices, caplog):
    caplog.set_level("INFO", "border_jax")
    evaluate(lasting([5_001], max_episode_steps=limit), 2)
    assert caplog.text.count("Still at step") == n_notices


@pytest.mark.parametrize("backend", ["gymnasium", "jax"])
def test_episodes_differ_from_each_other_and_by_seed_but_repeat(backend):
    env = bj.EnvConfig("Pendulum-v1", backend, max_episode_steps=5)
    policy = untrained(env, bj.SAC(hidden=(4,)))
    with closing(bj.Evaluator(env, 3)) as evaluator, closing(bj.Evaluator(env, 1)) as single:
        first, other, again = (evaluator.evaluate(policy, seed) for seed in (0, 1, 0))
        assert first == again != other
        assert first["eval_reward"] != pytest.approx(single.evaluate(policy, 0)["eval_reward"])


@pytest.mark.parametrize(("entry_point", "backend"), [(Counter, "gymnasium"), (JaxCounter, "jax")])
@pytest.mark.parametrize("choice", [0, 2])
def test_evaluation_and_datasets_use_the_envs_own_action_numbers(entry_point, backend, choice):
    class Reporting(entry_point):
        def step(self, *arguments):
            return *super().step(*arguments)[:-1], {"action": arguments[-1]}

    env = bj.EnvConfig(entry_point=Reporting, backend=backend, info_keys=["action"])
    learner = Learner.of(bj.DQN(hidden=()), probe_spec(env))
    always = {"output": {"kernel": np.zeros((3, 3), np.float32), "bias": np.eye(3, dtype=np.float32)[choice]}}
    policy = bj.Policy(learner, untrained(env).state._replace(params=always), lambda: env, 0)
    assert bj.Evaluator(env, 2).evaluate(policy, 0) == {"eval_reward": 2, "eval_action": choice - 1}
    data = collect(trained(policy.actor, policy.state), env, policy.spec, episodes=2, max_steps=100, noise=0, seed=0)
    assert data["actions"].tolist() == [choice - 1] * 4
    assert (data["observations"][:, 0].tolist(), data["next_observations"][:, 0].tolist()) == ([0, 1] * 2, [1, 2] * 2)


def test_one_observation_gives_one_action_also_when_every_action_is_random():
    policy = untrained(lasting([1]), bj.DQN(hidden=(4,), eps_final=1))
    actions = [policy(np.zeros(4), deterministic=False) for _ in range(20)]
    assert {np.shape(action) for action in actions} == {()} and set(actions) == {0, 1}
    batch = np.zeros((40, 4))
    assert policy(batch).tolist() == [policy(batch[0])] * 40
    one, again, other = (policy(batch, deterministic=False, seed=seed).tolist() for seed in (1, 1, 2))
    assert one == again != other


@pytest.mark.parametrize("observation", [np.zeros(3), np.zeros((2, 2, 4)), {"x": 1}, (np.zeros(4), {}), "text"])
def test_a_policy_refuses_what_is_not_its_observation(observation):
    with pytest.raises(bj.ConfigError, match="the policy"):
        untrained(lasting([1]))(observation)
