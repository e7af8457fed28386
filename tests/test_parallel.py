"""Several seeds and several devices."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.checkpoint.format import name_leaves
from border_jax.cli import main
from border_jax.core.generator import root_key
from border_jax.core.types import Batch
from border_jax.learner.learner import Learner
from border_jax.parallel.layout import Layout
from border_jax.spaces import ActionSpec, ObservationSpec, Spec
from tests.support.runs import assert_same_bits, command, logged, saved_arrays, slow_but, tiny, write_config

PLAIN = {"hidden": (8,), "optimizer": optax.sgd(1.0), "normalize_obs": True, "reward_scale": 1}
SEEDS = [3, 5]


@pytest.mark.parametrize(
    "agent",
    [
        bj.DQN(**PLAIN, max_grad_norm=0.5),
        bj.IQL(**PLAIN, adv_softmax=True),
        bj.TD3(**PLAIN, bc_alpha=2.5, target_noise=0, policy_delay=1),
    ],
    ids=lambda agent: agent.name,
)
def test_the_raw_gradient_and_statistics_on_four_devices_equal_those_on_one(agent):
    """With plain gradient descent a step is the gradient, where Adam would hide its scale."""
    rng, discrete = np.random.default_rng(0), agent.name == "dqn"
    action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (2,))
    learner = Learner.of(agent, Spec(ObservationSpec.of(spaces.Box(-9, 9, (3,))), ActionSpec.of(action_space)))
    obs, next_obs = rng.normal(2, 3, (2, 16, 3))
    action = rng.integers(2, size=16) if discrete else rng.uniform(-1, 1, (16, 2))
    batch = Batch(obs, action, rng.normal(size=16), next_obs, np.full(16, 0.9), np.ones(16))
    before = jax.device_get(jax.jit(lambda: learner.init(root_key(0)))())

    def updated(layout):
        def update(state, share):
            return learner.update(state, share, root_key(1), np.uint32(0), layout.reduce)[0]

        shares = jax.tree.map(lambda x: x.reshape(*layout.device_axis, -1, *x.shape[1:]), batch)
        return name_leaves(layout.compile(update)(layout.replicate(before), layout.put(shares)))

    one, four = updated(Layout.of((0,), 1)), updated(Layout.of((0,), 4))
    assert max(np.abs(one[name] - old).max() for name, old in name_leaves(before).items() if "critic" in name) > 0.01
    for name, replicas in four.items():
        assert np.allclose(replicas, one[name], rtol=1e-4, atol=1e-5), name


@pytest.fixture(scope="module", params=["jax", "gymnasium", "dataset"])
def split(request, tmp_path_factory):
    """Two seeds on two devices, with priorities, n-step returns and a normaliser."""
    folder, rng = tmp_path_factory.mktemp(request.param), np.random.default_rng(0)
    overrides = {
        "seed": SEEDS,
        "devices": 2,
        "agent.gamma": "auto",
        "agent.normalize_obs": True,
        "replay": {"n_step": 3, "per_config": {}},
        "trainer.opt_interval": 3,
        "env": {"num_envs": 4, "backend": request.param},
    }
    if request.param == "dataset":
        path = str(folder / "data.npz")
        columns = {"observations": rng.normal(size=(99, 4)), "actions": rng.integers(2, size=99)}
        np.savez(path, **columns, rewards=rng.normal(size=99), terminals=np.arange(99) % 9 == 8)
        overrides |= {"env": {"backend": "gymnasium"}, "dataset": path}
    config = tiny("dqn", overrides)
    summary = bj.train(config, out=folder / "run")
    return SimpleNamespace(config=config, run=folder / "run", summary=summary)


@pytest.mark.slow_but_first
def test_resuming_with_seeds_and_devices_is_exact(split):
    """The stop falls between two optimization steps that one step of the envs made due."""
    bj.train(split.config, {"trainer.max_opts": 21}, out="run")
    assert bj.train(split.config, out="run")["exact"]
    assert_same_bits(saved_arrays("run"), saved_arrays(split.run))


def test_each_seed_has_its_own_curves_best_policy_and_results(split, caplog):
    caplog.set_level("INFO", "border_jax")
    assert split.summary["devices"] == 2
    losses = set()
    for index, seed in enumerate(SEEDS):
        curve = logged(split.run, "eval_reward", f"tensorboard/seed_{seed}")
        best_step, best = max(reversed(curve), key=lambda point: point[1])
        assert (split.summary["eval_reward"][index], split.summary["best_eval_reward"][index]) == (curve[-1][1], best)
        assert bj.load_policy(split.run, seed_index=index).opt_steps == best_step
        assert f"Seed {seed}, one of this run's {len(SEEDS)}" in caplog.text
        losses.add(logged(split.run, "loss_critic", f"tensorboard/seed_{seed}")[-1])
    assert len(losses) == len(SEEDS)


def test_each_device_and_seed_draws_its_own_experience(split):
    priorities = saved_arrays(split.run)["priorities.priority"]
    assert priorities.shape[:2] == (2, 2) and len(np.unique(priorities.reshape(4, -1), axis=0)) == 4


def train_live(seed, devices=1, backend="jax", evaluator=None, **settings):
    config = bj.TrainerConfig(**{"max_opts": 20, "warmup_period": 40, "eval_episodes": 0} | settings)
    env, replay = bj.EnvConfig("CartPole-v1", backend, num_envs=4), bj.ReplayBufferConfig(capacity=100)
    trainer = bj.Trainer.build(config, env, replay_buffer_config=replay, devices=devices)
    agent = bj.DQN(hidden=(8,), batch_size=8, normalize_obs=True, gamma=0.99)
    return jax.device_get(trainer.train(agent, seed=seed, evaluator=evaluator))


def of_seed(state, index):
    return jax.tree.map(lambda leaf: leaf[index], state._replace(clock=None))


@pytest.mark.parametrize("backend", slow_but(["jax", "gymnasium"], "jax"))
def test_a_seed_in_a_list_trains_as_it_does_alone_whatever_the_other_seeds(backend):
    beside_3, beside_4, alone = (train_live(seed, backend=backend) for seed in ([3, 5], [4, 5], 5))
    assert_same_bits(of_seed(beside_3, 1), of_seed(beside_4, 1))
    assert not np.array_equal(beside_3.replay.ring.rows[0][0], beside_3.replay.ring.rows[0][1])
    # Batched products round differently, but other weights or draws would show at once.
    for name, leaf in name_leaves(of_seed(beside_3, 1)).items():
        assert np.allclose(leaf, name_leaves(alone)[name], rtol=1e-3, atol=1e-5), name


@dataclass
class PeaksAtItsSeed:
    def evaluate(self, policy, seed):
        return {"eval_reward": -abs(policy.opt_steps - seed)}


def test_best_keeps_each_seeds_policy_from_its_own_step():
    settings = {"eval_interval": 1, "save_interval": 1, "keep_checkpoints": 6, "max_opts": 6, "model_dir": "run"}
    train_live(SEEDS, evaluator=PeaksAtItsSeed(), **settings)
    for index, seed in enumerate(SEEDS):
        assert_same_bits(*(bj.load_policy("run", which, seed_index=index).state for which in ("best", seed)))


@pytest.fixture(scope="module")
def four_devices(tmp_path_factory):
    run = tmp_path_factory.mktemp("four")
    return SimpleNamespace(run=run, state=train_live(0, "all", model_dir=run))


def test_replicas_agree_after_training_on_different_data(four_devices):
    agent, rows = four_devices.state.agent, four_devices.state.replay.ring.rows[0]
    assert len(np.unique(rows.reshape(4, -1), axis=0)) == 4
    assert agent.normalizer.n_batches.tolist() == [20] * 4
    for device in range(1, 4):
        assert_same_bits(*(jax.tree.map(lambda leaf, index=index: leaf[index], agent) for index in (0, device)))


def test_another_device_count_is_refused_on_resuming(four_devices):
    with pytest.raises(bj.ConfigError, match='devices was "all" and is now 2'):
        train_live(0, 2, model_dir=four_devices.run)


@pytest.mark.slow
def test_on_one_cpu_the_policy_of_four_devices_plays_but_its_run_does_not_resume(four_devices, capsys):
    one_cpu = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    there = json.loads(command("eval", four_devices.run, "--json", env=one_cpu).stdout)
    assert main(["eval", str(four_devices.run), "--json"]) == 0
    assert there == json.loads(capsys.readouterr().out) and len(set(there["returns"])) > 1
    refusal = command("train", four_devices.run / "config.yaml", status=2, env=one_cpu)
    assert "devices was 4 and is now 1" in refusal.stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("devices=8", "devices: is 8, but JAX sees 4 (cpu); use at most that, or set JAX_NUM_CPU_DEVICES=8"),
        ("devices=3", "agent.batch_size: is 8, which 3 devices cannot share; use a multiple, such as 9"),
        ("devices=all env.num_envs=6", "env.num_envs: is 6, which 4 devices cannot share; use a multiple, such as 8"),
        ("seed=[1,1]", "seed: should list one or more different seeds"),
    ],
)
def test_a_layout_that_cannot_work_exits_2_with_the_fix(overrides, message, capsys):
    assert main(["train", write_config(tiny()), *overrides.split(), "--out", "run"]) == 2
    assert message in capsys.readouterr().err and not Path("run").exists()
