"""MuJoCo Playground. It cannot be installed beside the `robotics` extra, so `make test-playground` runs these."""

import jax
import numpy as np
import pytest

import border_jax as bj
from tests.support.envs import probe_spec
from tests.support.runs import saved_arrays, tiny, train_in_two_parts

playground = pytest.importorskip("mujoco_playground")


@pytest.mark.parametrize("impl", ["jax", "warp"])
def test_it_trains_on_true_last_observations_bootstraps_at_the_limit_and_resumes(impl):
    env = {
        "id": "CartpoleBalance",
        "backend": "playground",
        "num_envs": 2,
        "kwargs": {"impl": impl, "episode_length": 5},
    }
    assert 4 < train_in_two_parts(tiny("sac", {"env": env | {"info_keys": ["reward/upright"]}}))["eval_reward"] <= 5
    stored = saved_arrays("run")
    obs, next_obs, first = (stored[f"transitions.{name}"][:80:2] for name in ("obs", "next_obs", "first"))
    assert first.tolist() == [True, *[False] * 4] * 8 and not stored["transitions.terminated"].any()
    assert ((obs[1:] == next_obs[:-1]).all(-1) == ~first[1:]).all() and len(np.unique(obs[first], axis=0)) == 8
    assert np.abs(next_obs - obs)[:, 0].max() < 0.01


def test_repeated_actions_sum_the_rewards_of_playgrounds_own_steps():
    config = bj.EnvConfig("CartpoleBalance", "playground", kwargs={"impl": "jax", "action_repeat": 2})
    envs, keys, action = config.kind(config), jax.random.key(0)[None], np.float32([0.5])
    _, obs, reward, *_ = jax.jit(lambda: envs.step(keys, envs.reset(keys)[0], action[None]))()
    step = jax.jit(envs.env.step)
    first = step(jax.jit(envs.env.reset)(jax.random.PRNGKey(0)), action)
    total, second = float(first.reward), step(first, action)
    np.testing.assert_allclose([*obs[0], reward[0]], [*second.obs, total + second.reward], atol=1e-5)
    assert envs.max_episode_steps == 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "CartpoleBalanse"}, "did you mean 'CartpoleBalance'"),
        ({"id": "CartpoleBalance", "kwargs": {"imple": 1}}, "kwargs: .*imple"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(bj.ConfigError, match=message):
        probe_spec(bj.EnvConfig(backend="playground", **settings))
