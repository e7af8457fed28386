"""`gamma: auto`, and what comes with it: centred values, shrinkage and an averaged policy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.agents.critic import at_most_possible, td_target
from border_jax.core.types import Batch, UpdateInfo
from border_jax.learner.averaging import Average
from border_jax.learner.learner import Learner
from border_jax.spaces import ActionSpec, ObservationSpec, Spec
from border_jax.spaces.extra import STEP
from border_jax.transforms import horizon_view as names
from border_jax.transforms.base import Link
from tests.support.runs import saved_arrays, tiny
from tests.support.sources import planned

ROWS = 20_000
SPEC = Spec(ObservationSpec.of(spaces.Box(-9, 9, (2,))), ActionSpec.of(spaces.Discrete(2)))
LINK = Link(None, lambda tree, collective=None: tree, 0, None, lambda obs: obs, None, None)


def link_called(name):
    return next(link for link in Learner.of(bj.DQN(hidden=(4,)), SPEC).chain.transforms if link.name == name)


def batch_of(obs, action, reward, next_obs, ends, step=1, earlier=None, gamma=0.99):
    ones = jnp.ones(len(obs))
    extras = {names.FIRST_REWARD: reward, names.TERMINATED: ends, names.N_SUMMED: ones, STEP: step * ones}
    extras |= {names.GAMMA: gamma * ones, names.N_STORED: ROWS * ones, names.EARLIER_OBS: earlier}
    extras |= {names.REWARD_CENTRE: jnp.median(reward) * ones}
    return Batch(obs, action, reward, next_obs, gamma * ~ends, ones, extras)


@jax.jit
def fitted(rows):
    link, samples = link_called("horizon"), np.random.default_rng(1).integers(ROWS, size=(500, 64))

    def fit(state, sample):
        return link.fit(state, batch_of(*(column[sample] for column in rows)), LINK), None

    return jax.lax.scan(fit, link.init(None), samples)[0]


def world(kind):
    """Return the columns of a replay, whose first feature and whose ends are of that kind."""
    rng = np.random.default_rng(0)
    obs, noise, earlier = rng.normal(size=(3, ROWS, 2))
    action, reward, step = rng.integers(2, size=ROWS), rng.normal(size=ROWS), rng.integers(1, 101, ROWS)
    ends, sign = np.zeros(ROWS, bool), 2 * action - 1
    if kind.startswith("slow"):
        noise[:, 0] = 0.95 * obs[:, 0] + np.sqrt(1 - 0.95**2) * noise[:, 0]
    if kind in ("slow, with a deadline", "no future, with a deadline"):
        ends = step == 100
    if kind == "slow":
        step = rng.integers(1, 4_001, ROWS)
    if kind == "slow, with ends that vary":
        step = rng.integers(1, 1_001, ROWS)
        ends = rng.random(ROWS) < 0.05
    if kind in ("a weak effect of the action", "sparse rewards"):
        noise[:, 0] += 0.15 * sign
    if kind == "an effect that only a product shows":
        noise[:, 0] += 0.3 * sign * obs[:, 1]
    if kind == "fixed for an episode":
        noise[:, 0] = earlier[:, 0] = obs[:, 0]
    if kind == "one decision to an episode":
        ends, noise = np.ones(ROWS, bool), obs
    if kind == "the wrong action may end it":
        ends = (sign * obs[:, 0] > 0) & (rng.random(ROWS) < 0.05)
    return obs, action, reward * (reward > 2) if kind == "sparse rewards" else reward, noise, ends, step, earlier


@pytest.mark.parametrize(
    ("kind", "gamma", "several_steps"),
    [
        ("no future", 0, False),
        ("no future, with a deadline", 0, False),
        ("one decision to an episode", 0, False),
        ("a weak effect of the action", 1 - 1 / 80, False),
        ("an effect that only a product shows", 1 - 1 / 80, False),
        ("fixed for an episode", 1 - 1 / 80, False),
        ("the wrong action may end it", 0.99, True),
        ("sparse rewards", 0.99, True),
        ("slow", 1 - 1 / (80 * 20), False),  # It forgets in 1 / (1 - 0.95) steps.
        ("slow, and soon cut off", 1 - 1 / 100, False),
        ("slow, with a deadline", 1 - 1 / (80 * 20), False),
        ("slow, with ends that vary", 1 - 1 / 250, True),
    ],
)
def test_the_horizon_follows_from_how_the_state_moves(kind, gamma, several_steps):
    state = fitted(world(kind))
    assert 1 / (1 - state.gamma) == pytest.approx(1 / (1 - gamma), rel=0.25)
    assert bool(state.takes_several_steps) == several_steps and not state.has_clock


class Season:
    """Each of ten steps pays 1, and the env's time limit ends the episode."""

    action_space, observation_space, max_episode_steps = spaces.Discrete(2), spaces.Box(0, 10, (1,)), 10

    def reset(self, key):
        return jnp.float32(0), jnp.zeros(1)

    def step(self, key, time, action):
        return time + 1, time[None] + 1, 1.0 - 0.5 * action, False, False, {}


@pytest.mark.optimized
def test_a_time_limit_that_the_observation_shows_is_a_deadline():
    env = {"entry_point": f"{__name__}:Season", "backend": "jax"}
    summary = bj.train({"env": env, "trainer": {"max_env_steps": 5_000, "eval_episodes": 0}}, out="run")
    to_go = np.cumsum(summary["gamma"] ** np.arange(10))[::-1]
    values = bj.load_policy("run", "last").values(np.arange(10.0)[:, None]).max(-1)
    np.testing.assert_allclose(values, to_go, atol=0.5)


@pytest.mark.optimized
@pytest.mark.parametrize("ends", [False, True], ids=["endless", "with an end"])
def test_centred_values_are_those_of_the_bellman_equation(ends):
    """A table stands in for the network, on a ring of four states."""
    link, gamma = link_called("value_scale"), 0.99
    rewards, last = np.float32([1003, 998, 1000, 1001]), np.array([False, False, False, ends])
    batch = batch_of(np.zeros((4, 2)), np.zeros(4), rewards, np.zeros((4, 2)), last, gamma=gamma)

    def update(carry, _):
        state, target = carry

        def agent(scaled, key):
            table = scaled.reward + scaled.discount * jnp.roll(target, -1)
            return {"table": table}, UpdateInfo({"q_value": table.mean()})

        states, info = link.update(state, batch, LINK._replace(call_next=agent))
        return (states["value_scale"], target + link.agent.tau * (states["table"] - target)), info.metrics["q_value"]

    (state, table), means = jax.lax.scan(update, (link.init(None), jnp.zeros(4)), length=20_000)
    expected = np.linalg.solve(np.eye(4) - gamma * np.roll(np.eye(4), 1, 1) * ~last[:, None], rewards)
    values = np.float64(state.scale * table)
    np.testing.assert_allclose(values - values.mean(), expected - expected.mean(), atol=0.1)
    assert means[-1] == pytest.approx(expected.mean(), rel=1e-3) and abs(table.mean()) < 1


@pytest.mark.parametrize(("ends", "highest"), [(False, -100), (True, 20)], ids=["endless", "with a prize at the end"])
def test_values_that_are_always_overestimated_stay_below_what_the_rewards_could_add_up_to(ends, highest):
    link, last = link_called("value_scale"), np.array([False, False, False, ends])
    batch = batch_of(np.zeros((4, 2)), np.zeros(4), np.where(last, 20.0, [-1, -10, -1, -1]), np.zeros((4, 2)), last)

    def update(carry, _):
        state, target = carry

        def agent(scaled, key):
            table = td_target(scaled, at_most_possible(scaled, jnp.full(4, target.max() + 3)))
            return {"table": table}, UpdateInfo({"q_value": table.mean()})

        states, info = link.update(state, batch, LINK._replace(call_next=agent))
        return (states["value_scale"], target + link.agent.tau * (states["table"] - target)), info.metrics["q_value"]

    means = jax.lax.scan(update, (link.init(None), jnp.zeros(4)), length=2_000)[1]
    assert means[-1] == pytest.approx((batch.reward + batch.discount * highest).mean(), abs=0.01)


class Customers:
    """The right action is the sign of the first feature. Episodes end after ten steps, and nothing shows when."""

    action_space = spaces.Discrete(2)

    def __init__(self, fee=0.0, wild=0.0, tail=0.0, noise=0.0, n_features=2):
        self.fee, self.wild, self.tail, self.noise = fee, wild, tail, noise
        self.observation_space = spaces.Box(-np.inf, np.inf, (n_features,))

    def shown(self, x):
        return jnp.exp(self.tail * x) if self.tail else x

    def reset(self, key, time=0):
        value_key, wild_key = jax.random.split(key)
        x = jax.random.normal(value_key, self.observation_space.shape)
        return (x[0], jnp.int32(time)), jnp.where(jax.random.bernoulli(wild_key, self.wild), 9999, self.shown(x))

    def step(self, key, state, action):
        (x, time), (next_key, noise_key) = state, jax.random.split(key)
        reward = self.fee + ((x > 0) == action) + self.noise * jax.random.normal(noise_key)
        return *self.reset(next_key, time + 1), reward, time == 9, False, {}


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("kwargs", "least_right"),
    [({"fee": 1000, "wild": 0.005, "tail": 3}, 0.97), ({"noise": 2, "n_features": 30}, 0.9)],
    ids=["a large fee, wild readings and a heavy tail", "much noise, and features that do not matter"],
)
def test_a_trivial_task_is_learned_with_default_settings(kwargs, least_right):
    env = {"entry_point": f"{__name__}:Customers", "backend": "jax", "kwargs": kwargs}
    summary = bj.train({"env": env, "trainer": {"max_env_steps": 10_000, "eval_episodes": 0}}, out="run")
    x = np.random.default_rng(0).normal(size=(2_000, kwargs.get("n_features", 2)))
    policy, obs = bj.load_policy("run", "last"), np.asarray(Customers(**kwargs).shown(x))
    assert summary["gamma"] == 0 and (policy(obs) == (x[:, 0] > 0)).mean() > least_right
    assert np.mean(policy.values(obs)) == pytest.approx(kwargs.get("fee", 0) + 0.5, abs=0.15)
    policy.export("policy.npz")
    assert (bj.numpy_policy.load("policy.npz")(obs) == policy(obs)).mean() > 0.995


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=12))
def test_with_a_share_of_1_the_average_is_the_plain_mean(values):
    average = Average.of(jnp.float32(100))
    for value in values:
        average = average.including(jnp.float32(value), 1.0)
    assert average.policy == pytest.approx(np.mean(values), abs=1e-4)


def test_the_average_is_what_is_saved_and_what_another_run_starts_from():
    bj.train(config := tiny(overrides={"agent.gamma": "auto"}), out="run")
    stored, name = saved_arrays("run"), "params.output.kernel"
    average = stored[f"average.policy.{name}"]
    assert not np.array_equal(average, stored[f"models.critic.{name}"])
    np.testing.assert_array_equal(bj.load_policy("run", "last").state.params["output"]["kernel"], average)
    bj.train(config, {"init_from": {"run": "run", "checkpoint": "last"}, "trainer.max_opts": 0}, out="next")
    assert stored["value_scale.scale"] > saved_arrays("next")["value_scale.scale"] == 0
    for part in ("models.critic", "average.policy"):
        np.testing.assert_array_equal(saved_arrays("next")[f"{part}.{name}"], average)


class OwnUpdate(bj.DQN):
    def update(self, state, batch, key, step, reduce):
        return super().update(state, batch._replace(reward=batch.reward * self.gamma), key, step, reduce)


@pytest.mark.parametrize(
    "overrides",
    [{"agent.name": f"{__name__}:OwnUpdate"}, {"agent.memory": {}}, {"agent.reward_scale": 1}, {"agent.name": "iqn"}],
    ids=["an update of the user's", "memory", "raw rewards", "another agent"],
)
def test_where_no_horizon_can_be_found_it_is_the_usual_one(overrides):
    plan = planned({"agent.gamma": "auto"} | overrides)
    assert plan.config.agent.gamma == 0.99 and "horizon" not in plan.steps.agent_shape()
