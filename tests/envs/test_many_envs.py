"""Thousands of JAX envs, and JAX's own settings."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.envs.jax_episodes import JaxEpisodes
from border_jax.training.experiment import make_source
from border_jax.training.running.metrics import Metrics
from border_jax.training.stepping.state import Carry
from tests.support.envs import probe_spec
from tests.support.runs import command, tiny, write_config
from tests.support.sources import planned


class CountsResets:
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.n_resets = 0

    def _count(self, obs):
        self.n_resets += obs.size
        return obs

    def reset(self, key):
        obs = jax.random.uniform(key, (1,))
        obs = jax.pure_callback(self._count, obs, obs, vmap_method="expand_dims")
        return {"obs": obs, "key": key}, obs

    def step(self, key, state, action):
        return state, state["obs"], 0.0, False, False, {}


@pytest.mark.parametrize(("n_ended", "n_resets"), [(0, 0), (1, 256), (256, 256), (257, 4096)])
def test_a_costly_reset_is_paid_for_by_how_many_ended_and_gives_the_same_episodes(n_ended, n_resets):
    config = bj.EnvConfig(entry_point=(env := CountsResets()), backend="jax")
    envs = JaxEpisodes(config, probe_spec(config))
    old_keys, keys = jax.random.split(jax.random.key(0), (2, 4096))
    old, fresh = jax.jit(envs.begin)(old_keys), jax.jit(envs.begin)(keys)
    old = old._replace(length=jnp.full(4096, 5))
    ended = np.random.default_rng(0).permutation(4096) < n_ended
    jax.block_until_ready(fresh)
    env.n_resets = 0
    new = jax.block_until_ready(jax.jit(envs.restart)(keys, old, ended))
    assert env.n_resets == n_resets
    assert np.array_equal(new.obs, np.where(ended[:, None], fresh.obs, old.obs))
    assert np.array_equal(new.env_state["obs"], new.obs) and np.array_equal(new.length, 5 * ~ended)


@pytest.mark.slow_but_first
def test_work_and_memory_grow_no_faster_than_envs_and_batch(either_path):
    def cost(envs):
        sizes = {"env.num_envs": envs, "agent.batch_size": 2 * envs, "trainer.opt_interval": envs // 8}
        plan = planned(sizes | {"env.backend": "jax", "replay": {"capacity": 8 * envs, "per_config": {}}})
        source = make_source(plan)
        carry = Carry(source.state_shape(), Metrics(plan).sums())
        compiled = source.chunks.program.lower(carry, None, np.zeros(3, np.uint32)).compile()
        return np.array([compiled.cost_analysis()["flops"], compiled.memory_analysis().temp_size_in_bytes])

    assert (cost(16384) / cost(2048) < 8 * 1.5).all()  # sorting and searching add a logarithm


@pytest.mark.parametrize("backend", ["gymnasium", "jax"])
@pytest.mark.slow_but_first
def test_all_seeds_evaluate_as_one_batch_and_score_as_they_do_alone(backend, monkeypatch):
    plays, play = [], bj.Evaluator.play_policy
    monkeypatch.setattr(bj.Evaluator, "play_policy", lambda *arguments: plays.append(arguments[3]) or play(*arguments))
    overrides = {"env": {"backend": backend, "max_episode_steps": 9}, "seed": [3, 4, 5], "trainer.eval_episodes": 7}
    scores = bj.train(tiny("td3", overrides | {"trainer.max_opts": 1}), out="run")["eval_reward"]
    assert plays == [(3, 4, 5)]
    evaluator = bj.Evaluator(bj.EnvConfig("Pendulum-v1", backend, max_episode_steps=9), 7)
    alone = [evaluator.evaluate(bj.load_policy("run", seed_index=i), 3 + i)["eval_reward"] for i in (0, 2)]
    assert scores[::2] == pytest.approx(alone, rel=1e-5) and len(set(scores)) == 3


@pytest.mark.parametrize(
    ("agent", "overrides"),
    [
        *((agent, {}) for agent in ("iqn", "td3", "tqc", "flashsac")),
        ("sac", {"env.id": None, "env.entry_point": "tests.test_mixed_actions:JaxShop", "agent.memory.length": 4}),
    ],
)
def test_with_64_bits_on_agents_stay_in_32(agent, overrides):
    with jax.enable_x64(True):
        source = make_source(plan := planned({"env.backend": "jax"} | overrides, agent))
        carry = Carry(source.state_shape(), Metrics(plan).sums())
        after = source.chunks.program.trace(carry, source.data, np.zeros(3, np.uint32)).out_info
    assert {leaf.dtype.itemsize for leaf in jax.tree.leaves(after.state.agent)} == {4}


@pytest.mark.parametrize(
    ("variables", "agent"),
    [
        ({"JAX_ENABLE_X64": "1"}, "sac"),
        ({"JAX_ENABLE_X64": "1", "JAX_DEFAULT_PRNG_IMPL": "rbg", "BORDER_JAX_BACKEND": "accelerator"}, "dqn"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_jaxs_own_settings_break_nothing(variables, agent):
    options = {"env.backend": "jax", "replay.per_config": {}, "replay.n_step": 2, "agent.normalize_obs": True}
    path, env = write_config(tiny(agent, options | {"trainer.opt_interval": 8})), os.environ | variables
    command("train", path, "trainer.max_opts=20", "--out", "run", env=env)
    assert "Step 60: eval_reward" in command("train", path, "--out", "run", env=env).stderr
    command("collect", "run", "--episodes", 2, "--out", "data.npz", env=env)
    data = np.load("data.npz")
    assert (data["terminals"] | data["timeouts"]).sum() == 2
