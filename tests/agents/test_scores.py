"""Each built-in agent learns a task in which the good action pays off one step later."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.agents.base import BUILT_IN


class Aim:
    """Sees a target and aims; the next step pays 1 for a hit. At random that is about 0.3, and at best 1."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, discrete):
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, key):
        obs = jnp.array([0.75 * jax.random.randint(key, (), -1, 2), 0])
        return obs, obs

    def step(self, key, state, action):
        hit = jnp.maximum(1 - 1.5 * jnp.abs(0.75 * action.reshape(()) - state[0]), 0)
        obs = jnp.array([hit, 1])
        return obs, obs, state[0] * state[1], state[1] == 1, False, {}


def write_dataset(expert):
    rng = np.random.default_rng(0)
    target, action = rng.integers(-1, 2, 2000), rng.uniform(-1, 1, 2000)
    action = 0.999 * target if expert else action
    hit, zeros = np.maximum(1 - 1.125 * np.abs(action - target), 0), np.zeros(2000)
    columns = {
        "observations": np.stack([0.75 * target, zeros, hit, zeros + 1], -1).reshape(-1, 2),
        "actions": np.stack([action, rng.uniform(-1, 1, 2000)], -1).reshape(-1, 1),
        "rewards": np.stack([zeros, hit], -1).ravel(),
    }
    np.savez("data.npz", **columns, terminals=np.arange(4000) % 2)


@pytest.mark.parametrize("name", BUILT_IN)
def test_it_learns(name):
    config = {
        "env": {
            "entry_point": f"{__name__}:Aim",
            "backend": "jax",
            "kwargs": {"discrete": name in ("dqn", "iqn", "pqn")},
        },
        "agent": {"name": name, "hidden": [32, 32], "batch_size": 64, "learning_rate": 3e-3},
        "trainer": {"max_opts": 1500, "warmup_period": 500, "eval_episodes": 60},
    }
    if name == "pqn":
        config["trainer"] = {"max_opts": 60, "eval_episodes": 60}
    if name in ("tqc", "iqn"):
        config["agent"] |= {"hidden": [16, 16], "batch_size": 32, "n_quantiles": 5}
    if name == "flashsac":
        config["agent"] |= {"hidden": [16], "critic_hidden": [16], "n_atoms": 21, "expansion": 2}
    if name in ("iql", "rebrac", "bc"):
        write_dataset(expert=name == "bc")
        config["dataset"] = "data.npz"
    assert bj.train(config, out="run")["eval_reward"] > 0.85
