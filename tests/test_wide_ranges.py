"""Rewards, values and actions that span orders of magnitude, and choices that have an order."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.agents.choices import Choices
from border_jax.agents.value_tail import ValueTail
from border_jax.config.experiment import ExperimentConfig
from border_jax.nn.ordered import bumps
from border_jax.spaces import ActionSpec
from border_jax.training.planning.plan import make_plan
from border_jax.transforms.horizon_view import SLOT
from border_jax.transforms.zoom_actions import Zoom
from tests.test_horizon import LINK, ROWS, batch_of, link_called


@jax.jit
def as_they_count(obs, action, reward):
    """Return the rewards of a replay as the agent gets them, once that replay has been drawn from for a while."""
    link, samples = link_called("reward_outliers"), np.random.default_rng(1).integers(ROWS, size=(1_000, 120))

    def batch(rows):
        drawn = batch_of(obs[rows], action[rows], reward[rows], obs[rows], jnp.zeros(len(rows), bool))
        return drawn._replace(extras=drawn.extras | {SLOT: jnp.int32(rows)})

    state = jax.lax.scan(lambda state, rows: (link.fit(state, batch(rows), LINK), None), link.init(None), samples)[0]
    passing_on = LINK._replace(step=1, call_next=lambda batch, key: ({}, batch.reward))
    return link.update(state, batch(np.arange(ROWS)), passing_on)[1]


def fined(where):
    rng = np.random.default_rng(0)
    obs, action, noise = rng.normal(size=(ROWS, 2)), rng.integers(2, size=ROWS), rng.normal(size=ROWS)
    reward = noise - 1e4 * ((rng.random(ROWS) < 0.004) & where(obs, action))
    return reward, np.asarray(as_they_count(obs, action, reward))


@pytest.mark.parametrize(
    "where",
    [
        lambda obs, action: action == 1,
        lambda obs, action: (obs[:, 0] > 0) == action,
        lambda obs, action: abs(obs[:, 1]) > 1,
    ],
    ids=["an action", "an action in a state", "a state far out"],
)
def test_a_rare_loss_that_can_be_avoided_counts_in_full(where):
    reward, counted = fined(where)
    assert reward.min() < -9_000
    np.testing.assert_allclose(counted, reward, atol=3)


def test_a_rare_loss_that_strikes_blindly_is_shared_by_all():
    reward, counted = fined(lambda obs, action: True)
    assert reward.std() > 500 and counted.std() < 1.1
    assert counted.mean() == pytest.approx(reward.mean(), rel=0.2)


def test_a_loss_that_came_once_is_an_accident():
    rng = np.random.default_rng(0)
    reward = np.where(np.arange(ROWS) == 50, -1e6, rng.normal(size=ROWS))
    counted = as_they_count(rng.normal(size=(ROWS, 2)), rng.integers(2, size=ROWS), reward)
    assert counted[50] == pytest.approx(-30, rel=0.1)
    np.testing.assert_allclose(counted[51:], reward[51:], atol=1e-6)


@given(st.floats(-1, 1), st.floats(0, 1))
def test_the_zoom_keeps_every_action_within_reach_and_in_order(centre, deviation):
    zoom, actions = Zoom(*np.float32([centre, deviation**2, 1])), np.linspace(-1, 1, 41, dtype=np.float32)
    zoomed = np.asarray(zoom.zoomed(actions))
    assert (np.diff(zoomed) > 0).all() and zoomed[[0, -1]] == pytest.approx([-1, 1], abs=1e-4)
    np.testing.assert_allclose(zoom.unzoomed(zoomed), actions, atol=1e-4)


@pytest.mark.parametrize("curvature", [1e-4, 0.3, 1])
def test_a_squashed_value_is_at_rest_at_the_mean_of_its_targets(curvature):
    tail, targets = ValueTail(jnp.float32(curvature)), np.float32([-1] * 99 + [-900])
    output = jnp.arcsinh(curvature * targets.mean()) / curvature
    gradient = jax.grad(lambda output: (tail.error(targets, output) ** 2).mean())
    assert tail.value(output) == pytest.approx(targets.mean(), rel=1e-4)
    assert gradient(output - 0.1) < -0.05 and abs(gradient(output)) < 1e-3 and gradient(output + 0.1) > 0.05


class Drifting:
    """The best action is -0.62 times the state, and its deviation is under a fortieth of the bounds."""

    action_space, observation_space, max_episode_steps = (
        spaces.Box(-30, 30, (1,)),
        spaces.Box(-np.inf, np.inf, (1,)),
        50,
    )

    def reset(self, key):
        return (x := jax.random.normal(key, (1,))), x

    def step(self, key, x, action):
        after = x + action + jax.random.normal(key, (1,))
        return after, after, -(x**2 + action**2)[0], False, False, {}


@pytest.mark.optimized
def test_a_plant_with_bounds_far_too_wide_is_controlled_near_its_best():
    env = {"entry_point": f"{__name__}:Drifting", "backend": "jax"}
    config = {"env": env, "trainer": {"max_env_steps": 20_000, "eval_episodes": 0}, "agent": {"random_steps": 1_000}}
    bj.train(config, out="run")
    policy, states = bj.load_policy("run", "last"), np.linspace(-2, 2, 9)[:, None]
    np.testing.assert_allclose(policy(states), -(5**0.5 - 1) / 2 * states, atol=0.4)
    policy.export("policy.npz")
    np.testing.assert_allclose(bj.numpy_policy.load("policy.npz")(states), policy(states), atol=1e-3)
    policy.export("policy.onnx")  # It refuses a file that acts otherwise.


@pytest.mark.parametrize("branches", [False, True])
def test_each_width_of_bump_covers_each_dimension_evenly(branches):
    choices = Choices.of(ActionSpec.of(spaces.MultiDiscrete([8, 4])), branches)
    basis = bumps(choices.digits)
    assert basis.shape == (3 + 6 + 3, choices.size)
    expected = [2] * 8 + [1] * 4 + [0] * 4 if branches else [3] * 32
    np.testing.assert_allclose(basis.sum(0), expected, atol=1e-5)


class Sizes:
    """Of 200 sizes, the best grows with the observation. The noise hides the difference between neighbours."""

    action_space, observation_space = spaces.Discrete(200), spaces.Box(0, 1, (1,))

    def reset(self, key):
        return (x := jax.random.uniform(key, (1,))), x

    def step(self, key, x, size):
        noise = 0.1 * jax.random.normal(jax.random.fold_in(key, 1))
        return *self.reset(key), noise - (size / 200 - 0.2 - 0.6 * x[0]) ** 2, True, False, {}


@pytest.mark.optimized
def test_neighbouring_choices_share_what_they_learn():
    env = {"entry_point": f"{__name__}:Sizes", "backend": "jax"}
    bj.train({"env": env, "trainer": {"max_env_steps": 5_000, "eval_episodes": 0}}, out="run")
    policy, x = bj.load_policy("run", "last"), np.linspace(0, 1, 200)[:, None]
    assert np.sqrt(np.mean((policy(x) - 40 - 120 * x[:, 0]) ** 2)) < 18  # A fixed size has 35.
    policy.export("policy.npz")
    assert (bj.numpy_policy.load("policy.npz")(x) == policy(x)).mean() > 0.98


def test_more_updates_for_each_step_shorten_the_phases_that_count_steps():
    def phases(**settings):
        config = ExperimentConfig.from_dict({"env": "Pendulum-v1", **settings})
        config = make_plan(config).config
        return config.trainer.warmup_period, config.agent.random_steps, config.trainer.eval_interval

    assert phases(agent={"n_updates_per_opt": 4}) == (250, 1_000, 1_250)
    assert phases(agent={"n_updates_per_opt": 4}, trainer={"opt_interval": 4}) == (1_000, 4_000, 5_000)


class Epoch(gym.Env):
    """Shows a Unix time that is fixed for an episode, and a large count that has not moved yet."""

    observation_space, action_space = spaces.Box(0, np.inf, (2,), np.float64), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.array([1.7e9 + self.np_random.uniform(-60, 60), 3e9])
        return self.shown, {}

    def step(self, action):
        return self.shown, 0.0, False, False, {}


def test_a_feature_far_from_zero_gets_an_offset_although_no_step_moves_it():
    observation = make_plan(ExperimentConfig.from_dict({"env": {"entry_point": Epoch}})).spec.observation
    earlier, later = (observation.encode(np.array([1.7e9, 3e9]) + change) for change in (0, 1))
    np.testing.assert_allclose(later - earlier, [1, 1], atol=1e-4)
