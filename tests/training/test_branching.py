"""Going on from another run's replay, and what people from Stable-Baselines3 expect of Python."""

import shlex
import shutil

import gymnasium as gym
import numpy as np
import optax
import pytest

import border_jax as bj
from border_jax import numpy_policy
from border_jax.cli import main
from tests.support.envs import Counter
from tests.support.runs import assert_same_bits, logged, saved_arrays, tiny, write_config

BRANCH = {"init_from": {"run": "parent", "replay": True}}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Its ring of 100 has wrapped: it has taken 139 steps."""
    bj.train(tiny(overrides={"trainer.max_opts": 120}), out=(folder := tmp_path_factory.mktemp("parent")))
    return folder


@pytest.fixture
def parent(original):
    return saved_arrays(shutil.copytree(original, "parent"))


def test_a_branch_has_the_replay_optimizer_and_schedules_and_outlives_its_parent(parent):
    changes = {
        "replay": {"capacity": 80, "n_step": 2, "per_config": {}},
        "agent": {"gamma": 0.5, "learning_rate": 0.01, "batch_size": 4},
    }
    config = tiny(overrides=BRANCH | changes)
    assert bj.train(config, out="unbroken")["env_steps"] == 60
    bj.train(config, {"trainer.max_opts": 10}, out="run")
    branch = saved_arrays("run")
    np.testing.assert_array_equal(branch["transitions.obs"][10:], np.roll(parent["transitions.obs"], -39, 0)[30:])
    assert (
        branch["models.critic.opt_state.0.count"] == 130 and branch["transitions.extras/discounted_return"].max() <= 2
    )
    assert logged("run", "epsilon")[0][1] == pytest.approx(bj.DQN().epsilon(149))
    assert_same_bits(saved_arrays("parent"), parent)
    shutil.rmtree("parent")
    assert bj.train(config, out="run")["exact"]
    assert_same_bits(saved_arrays("run"), saved_arrays("unbroken"))


def test_the_refusal_of_a_changed_setting_gives_a_command_that_works(parent, capsys):
    assert main(["train", write_config(tiny()), "agent.learning_rate=1e-4", "--out", "parent"]) == 2
    assert main(shlex.split(capsys.readouterr().err.splitlines()[-1])[1:]) == 0
    assert saved_arrays("parent-2")["models.critic.opt_state.0.count"] == 180


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.num_envs": 2}, "env.num_envs"),
        ({"env.frame_stack": 2}, "that run has"),
        ({"init_from.checkpoint": "best"}, "keeps no replay"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(parent, changes, message):
    with pytest.raises(bj.ConfigError, match=message):
        bj.train(tiny(overrides=BRANCH | changes), out="run")


def test_frames_come_along_for_each_seed_and_device():
    config = tiny(
        overrides={"env": {"frame_stack": 2, "num_envs": 2}, "seed": [0, 1], "devices": 2, "replay.capacity": 200}
    )
    bj.train(config, out="parent")
    bj.train(config, BRANCH | {"trainer.max_opts": 2}, out="run")
    old, new = (saved_arrays(run)["frames.obs"] for run in ("parent", "run"))
    assert old[:, :, :40].any(-1).all()
    np.testing.assert_array_equal(new[:, :, :40], old[:, :, :40])


def test_an_env_object_an_optax_schedule_and_a_live_policy():
    class Watched(Counter):
        def close(self):
            raise AssertionError("it is the user's to close")

    config = bj.TrainerConfig(max_opts=40, warmup_period=10, save_interval=20, model_dir="run")
    agent = bj.DQN(hidden=(8,), learning_rate=optax.piecewise_constant_schedule(0.01, {20: 0}))
    trainer = bj.Trainer.build(config, gym.Wrapper(Watched()))
    policy, name = trainer.policy(agent, trainer.train(agent)), "models.critic.params.output.kernel"
    assert np.array_equal(saved_arrays("run", 20)[name], saved_arrays("run", 40)[name])
    policy.export("policy.npz")
    rows = np.random.default_rng(0).normal(size=(20, 3))
    assert (
        numpy_policy.load("policy.npz")(rows).tolist()
        == policy(rows).tolist()
        == bj.load_policy("run", "last")(rows).tolist()
    )
