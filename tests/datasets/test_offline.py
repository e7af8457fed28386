"""Recording a dataset with `collect`, and training on one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import border_jax as bj
from border_jax.checkpoint.lookup import read_run
from border_jax.cli import main
from border_jax.datasets.dataset import load_dataset
from tests.support.runs import assert_same_bits, logged, saved_arrays, tiny

pytestmark = pytest.mark.optimized


def dict_cartpole():
    env = gym.make("CartPole-v1")
    half = gym.spaces.Box(-np.inf, np.inf, (2,))
    space = gym.spaces.Dict(cart=half, pole=half)
    return gym.wrappers.TransformObservation(env, lambda obs: {"cart": obs[:2], "pole": obs[2:]}, space)


def collect(run, path, *options):
    assert main(["collect", str(run), "--episodes", "3", "--out", path, *options]) == 0
    return dict(np.load(path))


def test_collected_dict_observations_teach_a_clone_the_policys_actions():
    env = {"id": None, "entry_point": f"{__name__}:dict_cartpole"}
    bj.train(tiny("dqn", {"env": env, "trainer.max_opts": 0}), out="teacher")
    teacher, data = bj.load_policy("teacher"), collect("teacher", "data.npz")
    observations = {key: data[f"observations/{key}"] for key in ("cart", "pole")}
    assert np.array_equal(teacher(observations), data["actions"]) and data["terminals"].sum() == 3
    noisy = collect("teacher", "noisy.npz", "--noise", "1")
    chosen = teacher({key: noisy[f"observations/{key}"] for key in observations})
    assert 0.2 < np.mean(chosen != noisy["actions"]) < 0.8

    learning = {"agent.learning_rate": 0.03, "agent.normalize_obs": True, "trainer.max_opts": 300}
    bj.train(tiny("bc", {"env": env, "dataset": "data.npz", "trainer.eval_interval": None, **learning}), out="clone")
    assert np.mean(bj.load_policy("clone")(observations) == data["actions"]) > 0.9


def test_a_jax_env_is_collected_in_its_own_scale_with_noise_that_the_seed_fixes():
    overrides = {"env.backend": "jax", "env.max_episode_steps": 50, "trainer.max_opts": 0, "trainer.eval_episodes": 0}
    bj.train(tiny("td3", overrides), out="run")
    data = collect("run", "data.npz", "--noise", "0.1")
    assert np.flatnonzero(data["timeouts"]).tolist() == [49, 99, 149] and not data["terminals"].any()
    assert np.array_equal(data["next_observations"][:49], data["observations"][1:50])
    policy = bj.load_policy("run")
    assert np.std(data["actions"] - policy(data["observations"])) == pytest.approx(0.2, rel=0.25)
    assert_same_bits(data, collect("run", "again.npz", "--noise", "0.1"))
    loaded = load_dataset(bj.DatasetConfig("data.npz"), policy.learner.spec).transitions()
    assert np.allclose(2 * loaded.action, data["actions"]) and np.flatnonzero(loaded.first).tolist() == [0, 50, 100]


@pytest.fixture(scope="module")
def without_env(tmp_path_factory):
    """A config, the columns of its dataset, and its finished run."""
    folder, rng = tmp_path_factory.mktemp("offline"), np.random.default_rng(0)
    observations = rng.normal([10, 0, -5], [2, 1, 0], (501, 3))
    data = {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "actions": rng.uniform(-1, 1, (500, 2)),
        "rewards": rng.normal(size=500),
        "terminals": np.arange(500) % 50 == 49,
    }
    np.savez(folder / "data.npz", **data)
    config = tiny("iql", {"env": None, "dataset": str(folder / "data.npz"), "agent.normalize_obs": True})
    bj.train(config, out=folder / "run")
    return config, data, folder / "run"


def test_without_an_env_training_reports_its_losses_and_leaves_a_policy(without_env):
    *_, run = without_env
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["opt_steps"], summary["env_steps"], summary["eval_reward"]) == (60, 0, None)
    for name in ("loss_actor", "loss_critic", "loss_value"):
        assert [step for step, _ in logged(run, name)] == list(range(10, 61, 10))
    assert bj.load_policy(run)(np.zeros(3)).shape == (2,)


def test_the_normaliser_keeps_the_statistics_of_the_dataset(without_env):
    _, data, run = without_env
    arrays = saved_arrays(run)
    assert np.allclose(arrays["normalizer.mean"], data["observations"].mean(0), atol=1e-5)
    assert np.allclose(arrays["normalizer.variance"], data["observations"].var(0), atol=1e-5)


def test_a_checkpoint_holds_no_copy_of_the_dataset(without_env):
    tables = read_run(without_env[2], "last", lambda checkpoint: set(checkpoint.tables[0]))
    assert "state" in tables and tables <= {"state", "priorities"}


def test_resuming_is_exact_and_refuses_changed_content(without_env):
    config, data, whole = without_env
    config = config | {"dataset": shutil.copy(config["dataset"], "data.npz")}
    bj.train(config, {"trainer.max_opts": 23}, out="run")
    np.savez("data.npz", **data | {"rewards": data["rewards"] + (np.arange(500) == 499)})
    with pytest.raises(bj.ConfigError, match="the content of dataset has changed"):
        bj.train(config, out="run")
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["23"]

    np.savez_compressed("data.npz", **data)  # other bytes, and the same content
    assert bj.train(config, out="run")["exact"]
    assert_same_bits(saved_arrays("run"), saved_arrays(whole))


@pytest.mark.slow
def test_the_example_trains_collects_learns_offline_and_fine_tunes():
    example = Path(__file__).parents[2] / "examples/offline_then_online.py"
    output = subprocess.check_output([sys.executable, example, "--steps", "5", "--episodes", "1"], text=True)
    stages = [(line.split(":")[0], line.split()[-3]) for line in output.splitlines()]
    assert stages == [("teacher", "1,004"), ("offline", "0"), ("online", "1,004")]
