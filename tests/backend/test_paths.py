"""The accelerator's path, run on a CPU: it resumes exactly, agrees with the CPU's, and learns."""

import shutil

import jax
import numpy as np
import pytest

import border_jax as bj
from tests.support.runs import assert_same_bits, saved_arrays, tiny

PRIORITIES = {"replay.per_config": {}, "replay.n_step": 3}
SHOP = {"id": None, "entry_point": "tests.test_constraints:Shop", "backend": "jax"}
RUNS = {
    "JAX env": tiny("dqn", PRIORITIES | {"env.backend": "jax", "env.num_envs": 5, "trainer.opt_interval": 2}),
    "long rounds on devices": tiny(
        "dqn", {"env.backend": "jax", "env.num_envs": 40, "env.frame_stack": 2, "devices": 2, "seed": [0, 1]}
    ),
    "host env, clipped critics": tiny(
        "td3", {"env.num_envs": 3, "trainer.opt_interval": 2, "agent.max_grad_norm": 0.1, "agent.n_critics": 3}
    ),
    "dataset": tiny("dqn", PRIORITIES | {"dataset": "../data.npz", "agent.n_updates_per_opt": 3}),
    "a constraint, and the horizon": tiny("dqn", {"env": SHOP, "constraints.vouchers": 2, "agent.gamma": "auto"}),
    "self-play": tiny("dqn", {"env": {"id": "classic/tictactoe-v3", "backend": "pettingzoo"}}),
}


@pytest.mark.optimized
@pytest.mark.parametrize("config", RUNS.values(), ids=RUNS)
@pytest.mark.slow_but_first
def test_a_stop_inside_a_period_changes_no_bit_and_the_other_path_continues_it(config, monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    columns = {"observations": rng.normal(size=(99, 4)), "actions": rng.integers(2, size=99)}
    np.savez("data.npz", **columns, rewards=rng.normal(size=99), terminals=np.arange(99) % 9 == 8)
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir("runs")
    config = config | {"trainer": config["trainer"] | {"eval_episodes": 0}}

    def train(path, out, max_opts, **trainer):
        monkeypatch.setenv("BORDER_JAX_BACKEND", path)
        return bj.train(config, {"trainer": {"max_opts": max_opts, **trainer}}, out=out)

    train("accelerator", "unbroken", 46, record_interval=None)
    train("accelerator", "stopped", 23, record_interval=7)
    shutil.copytree("stopped", "moved")
    assert train("accelerator", "stopped", 46)["exact"]
    assert_same_bits(saved_arrays("stopped"), expected := saved_arrays("unbroken"))

    assert not train("cpu", "moved", 34)["exact"]
    train("accelerator", "moved", 46)
    for name, array in saved_arrays("moved").items():
        np.testing.assert_allclose(array, expected[name], rtol=2e-3, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.slow_but_first
def test_programs_are_compiled_to_repeat_unless_the_summary_says_otherwise(
    accelerator_path, monkeypatch, deterministic, devices, caplog
):
    asked, compile = [], jax._src.compiler.compile_or_get_cached

    def spy(client, module, *arguments):
        if "dynamic_update_slice" in str(module):  # the program that stores and learns
            (options,) = [each.env_option_overrides for each in arguments if hasattr(each, "env_option_overrides")]
            asked.append(dict(options).get("xla_gpu_deterministic_ops", False))
        return compile(client, module, *arguments)

    monkeypatch.setattr(jax._src.compiler, "compile_or_get_cached", spy)
    config = tiny("dqn", {"devices": devices, "env.num_envs": 2, "trainer.eval_episodes": 0})
    assert bj.train(config, {"trainer.max_opts": 1, "trainer.deterministic": deterministic}, out="run")["exact"]
    assert bj.train(config, {"trainer.max_opts": 2}, out="run")["exact"] == deterministic
    assert asked == [deterministic, True]
    assert ("trainer.deterministic is or was false" in caplog.text) != deterministic


def test_an_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setenv("BORDER_JAX_BACKEND", "gpu")
    with pytest.raises(bj.ConfigError, match="BORDER_JAX_BACKEND"):
        bj.train(tiny(), out="run")


@pytest.mark.optimized
def test_it_learns_cartpole_in_bfloat16(accelerator_path):
    overrides = {"env.backend": "jax", "agent.compute_dtype": "bfloat16", "trainer.eval_interval": 1000}
    summary = bj.train("dqn_cartpole", overrides | {"trainer.eval_threshold": 300, "trainer.max_opts": 25_000}, "run")
    assert summary["eval_reward"] >= 300  # a random policy scores 22
