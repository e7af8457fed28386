"""Exploration that walks to untried actions finds what random ones cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.transforms.seek_untried import SeekUntried
from tests.support.runs import tiny, train_in_two_parts


class Lock:
    """It pays 1 for the right one of three keys at each of 12 doors. One in 531,441 random tries gets there."""

    keys = np.random.default_rng(0).integers(3, size=12)
    observation_space, action_space = spaces.Box(0, 5, (16,)), spaces.Discrete(3)

    def reset(self, key):
        return jnp.int32(0), 5 * jax.nn.one_hot(0, 16)

    def step(self, key, door, action):
        opens = action == jnp.asarray(self.keys)[door]
        is_through = opens & (door == 11)
        return door + 1, 5 * jax.nn.one_hot(door + 1, 16), jnp.float32(is_through), is_through | ~opens, False, {}


LOCK = {"entry_point": f"{__name__}:Lock", "backend": "jax"}


def test_by_default_it_opens_a_lock_of_twelve_doors():
    config = {"env": LOCK, "agent": {"hidden": [16], "batch_size": 32, "learning_rate": 5e-3}}
    summary = bj.train(config, {"trainer.max_env_steps": 6_000, "trainer.warmup_period": 100}, out="run")
    assert summary["best_eval_reward"] == 1


def test_a_stop_changes_no_bit():
    train_in_two_parts(tiny("dqn", {"env.id": "FrozenLake-v1", "agent.seek_untried": True}))


def test_it_leaves_other_features_alone_and_a_code_may_have_any_units():
    seeker, actions = SeekUntried().bind(bj.DQN().bind(Lock())), jnp.zeros(16, jnp.int32)
    table, codes = jnp.zeros_like(seeker.init(None)).at[:, 2].set(1), np.eye(16, dtype=np.float32)
    assert (seeker.steer(table, codes, actions, 0) == 2).all()
    assert not seeker.steer(table, codes + 0.5, actions, 0).any()
    assert np.mean([seeker.steer(table, codes, actions, step).any() for step in range(0, 1024, 64)]) == 0.25
    assert len(set(places := seeker.place_of(codes).tolist())) == 16
    assert seeker.place_of(codes * np.logspace(-6, 6, 16)).tolist() == places


def test_it_is_refused_where_a_table_cannot_hold_the_actions():
    config = tiny("dqn", {"env.id": "Taxi-v4", "env.action_mask": "info.action_mask", "agent.seek_untried": True})
    with pytest.raises(bj.ConfigError, match="seek_untried: needs up to 32 Discrete actions, with no mask"):
        bj.train(config, out="run")
