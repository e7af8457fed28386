import gymnasium as gym
import jax
import numpy as np
import pytest

import border_jax as bj
from border_jax.envs.make import make_jax_env


@pytest.mark.parametrize(("name", "kwargs"), [("CartPole-v1", {}), ("Pendulum-v1", {}), ("Pendulum-v1", {"g": 4.0})])
def test_each_step_equals_gymnasiums(name, kwargs):
    theirs, ours = gym.make(name, **kwargs), make_jax_env(bj.EnvConfig(name, "jax", kwargs=kwargs))
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    step, key, rng = jax.jit(ours.step), jax.random.key(0), np.random.default_rng(0)
    theirs, outcomes = theirs.unwrapped, []
    for episode in range(20):
        theirs.reset(seed=episode)
        if name == "CartPole-v1" and episode % 2:
            theirs.state[:2] = rng.choice([-1, 1]) * np.array([2.3, 2])  # about to leave the track
        for _ in range(60):
            state = np.float32(theirs.state)
            action = rng.integers(2) if name == "CartPole-v1" else np.float32(rng.uniform(-1, 3, 1))
            expected = theirs.step(action)
            state, *found, _ = jax.device_get(step(key, state, action))
            np.testing.assert_allclose(np.hstack([state, *found]), np.hstack([theirs.state, *expected[:4]]), atol=2e-5)
            outcomes.append(expected[0])
            if expected[2]:
                break
    reached = np.abs(outcomes).max(0)
    assert (reached[0] > 2.4 and reached[2] > 0.21) if name == "CartPole-v1" else reached[2] == 8


@pytest.mark.parametrize(("name", "bounds"), [("CartPole-v1", [0.05] * 4), ("Pendulum-v1", [np.pi, 1])])
def test_resets_cover_gymnasiums_range(name, bounds):
    env = make_jax_env(bj.EnvConfig(name, "jax"))
    states, _ = jax.jit(lambda: jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 5000)))()
    np.testing.assert_allclose(
        np.quantile(states, [0, 0.5, 1], axis=0).T / np.c_[bounds], [[-1, 0, 1]] * len(bounds), atol=0.05
    )
