"""The defaults learn the same in any units."""

from functools import cache

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import border_jax as bj
from border_jax import numpy_policy
from border_jax.agents.base import BUILT_IN
from border_jax.learner.learner import Learner
from tests.agents.reference import KEY, make_batch, one_device, spec
from tests.support.runs import saved_arrays, slow_but, tiny

POWERS = st.integers(-20, 20).map(lambda power: 2.0**power)


class Plant(gym.Env):
    """One feature is far from zero and one constant at first. Rewards are zero for long, and then grow."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, factors=(1, 1, 1, 1), discrete=False, taken=None):
        self.factors, self.taken, self.age = np.float32(factors), [] if taken is None else taken, 0
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-1, 1, (1,))

    def _look(self):
        return np.float32([300 + self.heat, self.np_random.normal() * 1e-3, 7 + (self.age > 40)]) * self.factors[:3]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat = self.np_random.normal()
        return self._look(), {}

    def step(self, action):
        self.taken.append(float(np.squeeze(action)))
        self.heat, self.age = 0.9 * self.heat + self.taken[-1] - 0.5, self.age + 1
        reward = np.float32(-abs(self.heat) * (self.age > 30) * 1.1**self.age) * self.factors[3]
        return self._look(), reward, self.age % 9 == 0, False, {}


def actions_taken(name, factors, replay):
    taken = []
    env = bj.EnvConfig(entry_point=lambda: Plant(factors, name == "dqn", taken))
    trainer = bj.Trainer.build(
        bj.TrainerConfig(max_opts=90, warmup_period=20, eval_episodes=0), env, None, None, replay
    )
    agent = bj.DQN(hidden=(8,), batch_size=8, final_step=30) if name == "dqn" else bj.SAC(hidden=(8,), batch_size=8)
    trainer.train(agent)
    return taken[-100:]


@pytest.mark.parametrize(("name", "priorities"), [("dqn", None), ("sac", {})])
def test_a_run_takes_the_same_actions_whatever_powers_of_two_its_units_differ_by(name, priorities):
    replay = bj.ReplayBufferConfig(100, per_config=priorities)
    usual = actions_taken(name, (1, 1, 1, 1), replay)
    assert len(set(usual[-60:])) > 1

    @settings(max_examples=3)
    @given(st.tuples(POWERS, POWERS, POWERS, POWERS).filter(lambda factors: 1 not in factors))
    def check(factors):
        assert actions_taken(name, factors, replay) == usual

    check()


@cache
def updated(name):
    """A function from the units to the policy's actions and values after some updates."""
    discrete = name in ("dqn", "iqn")
    learner = Learner.of(bj.Agent.from_dict({"name": name, "hidden": [8], "gamma": 0.99}), spec(discrete))
    start, batch = jax.jit(learner.init)(KEY), make_batch(discrete)

    @jax.jit
    def learn(features, unit):
        extras = {"discounted_return": 3 * batch.reward * unit, "next_action": batch.action}
        extras["has_next_action"] = batch.reward > 0
        scaled = batch._replace(
            obs=batch.obs * features, next_obs=batch.next_obs * features, reward=batch.reward * unit, extras=extras
        )
        state, values = jax.lax.scan(
            lambda state, step: (
                (own := learner.update(state, scaled, KEY, step, one_device))[0],
                own[1].metrics.get("q_value", unit),
            ),
            start,
            np.arange(4, dtype=np.uint32),
        )
        return learner.actor.act(learner.policy(state), None, scaled.obs)[0], values / unit

    return lambda *units: [own.tolist() for own in learn(np.float32(units[:3]), np.float32(units[3]))]


@pytest.mark.parametrize("name", slow_but(sorted(BUILT_IN.keys() - {"pqn", "dqn", "sac"}), "iqn", "td3", "iql", "bc"))
@given(st.tuples(POWERS, POWERS, POWERS, POWERS))
def test_so_does_every_other_agent_and_its_values_are_in_the_envs_units(name, units):
    assert updated(name)(*units) == updated(name)(1, 1, 1, 1)


class Clock(gym.Env):
    """Pays for knowing the half of a minute in Unix time, which float32 cannot tell."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,), np.float64), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.second = self.np_random.uniform(0, 60)
        return np.array([1.7e9 + self.second]), {}

    def step(self, action):
        return np.array([1.7e9 + self.second]), 1e6 * (action == (self.second > 30)), True, False, {}


def test_a_feature_far_from_zero_keeps_its_variation_also_in_exports_and_on_resume():
    config = {"env": {"entry_point": f"{__name__}:Clock"}, "agent": {"hidden": [16], "learning_rate": 0.01}}
    for budget in (100, 300):
        summary = bj.train(config, {"trainer": {"max_opts": budget, "warmup_period": 200}}, out="run")
    times, policy = 1.7e9 + np.array([[5.0], [20], [40], [55]]), bj.load_policy("run", "last")
    assert summary["exact"] and policy(times).tolist() == [0, 0, 1, 1]
    assert policy.values(times).max(-1) == pytest.approx(1e6, rel=0.5)
    policy.export("policy.npz")
    assert numpy_policy.load("policy.npz")(times).tolist() == [0, 0, 1, 1]
    runtime = pytest.importorskip("onnxruntime")
    policy.export("policy.onnx")
    assert runtime.InferenceSession("policy.onnx").run(None, {"observation": times})[0].tolist() == [0, 0, 1, 1]


def test_replay_stays_raw_and_another_run_starts_from_its_statistics():
    config = tiny("sac", {"env": {"id": None, "entry_point": f"{__name__}:Plant"}, "trainer.eval_episodes": 0})
    bj.train(config, out="parent")
    assert saved_arrays("parent")["transitions.obs"][:70, 0] == pytest.approx(300, abs=20)
    bj.train(config, {"init_from": "parent", "trainer.max_opts": 1}, out="child")
    parent, child = (saved_arrays(run)["normalizer.mean"] for run in ("parent", "child"))
    assert child[0] == pytest.approx(parent[0], abs=0.2)


@pytest.mark.parametrize(("env", "agent"), [("CartPole-v1", "dqn"), ("Pendulum-v1", "sac")])
def test_an_env_is_all_that_a_run_needs(env, agent, capsys, caplog):
    from border_jax.cli import main

    assert main(["check", env]) == 0
    shown = capsys.readouterr().out
    assert f"name: {agent}" in shown and "max_env_steps: 100000" in shown and f"The agent is {agent}" in caplog.text
