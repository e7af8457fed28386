"""Starting from another run's agent, and learning online with a dataset."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import border_jax as bj
from border_jax.checkpoint.format import name_leaves
from border_jax.config.experiment import ExperimentConfig
from border_jax.core.types import UpdateInfo
from border_jax.training.planning.plan import make_plan
from border_jax.training.running.initial import given_arrays
from tests.support.runs import assert_same_bits, saved_arrays, tiny

FROM_THE_DATASET = 7.0  # no reward of Pendulum's


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("dataset") / "data.npz", np.random.default_rng(0)
    np.savez(
        path,
        observations=rng.normal(3, 1, (2000, 3)),
        actions=rng.uniform(-2, 2, (2000, 1)),
        rewards=np.full(2000, FROM_THE_DATASET),
        terminals=np.zeros(2000),
    )
    return str(path)


class FirstIsBest:
    def evaluate(self, policy, seed):
        return {"eval_reward": -policy.opt_steps}


@pytest.fixture(scope="module")
def offline(dataset, tmp_path_factory):
    """Two seeds of IQL, whose best policy is that of step 20."""
    run = tmp_path_factory.mktemp("iql")
    config = bj.TrainerConfig(max_opts=60, eval_interval=20, model_dir=run)
    trainer = bj.Trainer.build(config, "Pendulum-v1", dataset_config=bj.DatasetConfig(dataset))
    agent = bj.IQL(hidden=(8, 8), batch_size=8, normalize_obs=True, gamma=0.99)
    trainer.train(agent, seed=[0, 1], evaluator=FirstIsBest())
    return run


def from_run(run, agent, overrides=None):
    settings = {"agent": {"hidden": [8, 8], "normalize_obs": True}, "init_from": {"run": str(run), "seed_index": 1}}
    return tiny(agent, settings | (overrides or {}))


def inherited(config):
    return given_arrays(make_plan(ExperimentConfig.from_dict(config))).arrays


def networks(arrays):
    return {name.split(".")[1] for name in arrays if name.startswith("models.")}


@pytest.mark.parametrize("checkpoint", ["last", "best"])
def test_the_same_agent_inherits_every_weight_seed_by_seed_and_no_optimizer(offline, dataset, checkpoint):
    overrides = {"dataset": dataset, "seed": [5, 6], "init_from.checkpoint": checkpoint, "init_from.seed_index": None}
    stored = {name: array for name, array in saved_arrays(offline, checkpoint).items() if "opt_state" not in name}
    stored = {name: array for name, array in stored.items() if not name.startswith("state.")}
    assert_same_bits(inherited(from_run(offline, "iql", overrides)), stored)
    assert bj.load_policy(offline, checkpoint).opt_steps == {"last": 60, "best": 20}[checkpoint]


def test_td3_starts_its_target_actor_as_the_inherited_actor(offline):
    arrays = inherited(from_run(offline, "td3"))
    assert networks(arrays) == {"actor", "target_actor", "critic", "target"}
    kernel = saved_arrays(offline)["models.actor.params.output.kernel"][1]
    assert np.array_equal(arrays["models.target_actor.output.kernel"], kernel)


@pytest.mark.parametrize("critics", [{"agent.n_critics": 3}, {"agent.layer_norm": False}])
def test_critics_of_another_shape_start_fresh_as_a_whole(offline, critics):
    assert networks(inherited(from_run(offline, "sac", critics))) == {"actor"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"agent.hidden": [8, 16]}, "use its network settings"),
        ({"agent.hidden": [8]}, "use its network settings"),
        ({"agent.activation": "tanh"}, 'that run has agent.activation "relu"'),
        ({"agent.normalize_obs": False}, "that run has agent.normalize_obs true"),
        ({"env.id": "MountainCarContinuous-v0"}, "but this one has observations"),
        ({"init_from.seed_index": None}, "seed_index: should choose one of that run's 2 seeds"),
        ({"init_from.seed_index": 2}, "seed_index: should choose one of that run's 2 seeds"),
        ({"init_from.checkpoint": 7}, "has no checkpoint 7"),
        ({"init_from.run": "absent"}, "no such run folder"),
    ],
)
def test_a_run_whose_policy_would_not_act_the_same_is_refused(offline, overrides, message, tmp_path):
    with pytest.raises(bj.ConfigError, match=f"init_from.*{message}"):
        bj.train(from_run(offline, "sac", overrides), out="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_warm_up_acts_with_the_inherited_policy_and_learning_keeps_its_statistics(offline):
    overrides = {"agent.exploration_noise": 0, "trainer.max_opts": 1, "trainer.eval_episodes": 0}
    bj.train(from_run(offline, "td3", overrides), out="run")
    arrays = saved_arrays("run")
    obs, actions = arrays["transitions.obs"][:20], arrays["transitions.action"][:20]
    assert np.allclose(2 * actions, bj.load_policy(offline, "last", seed_index=1)(obs), atol=1e-5)
    assert np.allclose(arrays["normalizer.mean"], saved_arrays(offline)["normalizer.mean"][1], atol=0.05)


def test_a_run_resumes_after_the_run_that_it_started_from_has_gone(offline, tmp_path):
    (tmp_path / "source").symlink_to(offline)
    config = from_run("source", "td3", {"agent.exploration_noise": 0, "trainer.eval_episodes": 0})
    bj.train(config, {"trainer.max_opts": 1}, out="run")
    (tmp_path / "source").unlink()
    assert bj.train(config, out="run")["opt_steps"] == 60


@dataclass(frozen=True, kw_only=True)
class Sorter(bj.Agent):
    """Counts the samples that came from the dataset, and gives a TD error to those alone."""

    def init(self, key):
        return jnp.zeros(())

    def policy(self, state):
        return state

    def act(self, policy, obs):
        return jnp.zeros((len(obs), 1))

    def update(self, state, batch, key, step, reduce):
        given = batch.reward == FROM_THE_DATASET
        return state, UpdateInfo({"share": given.mean()}, td_error=100.0 * given)


@pytest.mark.parametrize(("fraction", "backend"), [(0.25, "gymnasium"), (0, "jax"), (1, "jax")])
def test_online_training_draws_that_fraction_of_each_batch_from_the_dataset(dataset, fraction, backend):
    trainer = bj.Trainer.build(
        bj.TrainerConfig(max_opts=10, warmup_period=5, record_interval=1, eval_episodes=0),
        bj.EnvConfig("Pendulum-v1", backend),
        replay_buffer_config=bj.ReplayBufferConfig(capacity=16, per_config=bj.PerConfig()),
        dataset_config=bj.DatasetConfig(dataset, online=True, fraction=fraction),
    )
    recorder = bj.MemoryRecorder()
    state = trainer.train(Sorter(batch_size=8, reward_scale=1), recorder)
    assert recorder.series("share") == [(step, fraction) for step in range(1, 11)]
    assert recorder.series("env_steps")[-1] == (10, 14)
    assert name_leaves(state.replay)["priorities.largest"] == 1  # no error of the dataset's went to replay
