"""The same command continues the same run."""

import json
import logging
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.cli import main
from border_jax.config.yaml_io import read_yaml
from tests.support.faulty import Diary
from tests.support.runs import (
    assert_same_bits,
    command,
    flip_a_bit,
    logged,
    piece_of,
    rewrite_last,
    saved_arrays,
    tiny,
    write_config,
)

CONFIG = tiny(overrides={"trainer.save_interval": 20})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "run"
    return folder, bj.train(CONFIG, out=folder)


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "run")


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_the_run_folder(original):
    run, summary = original
    names = {"config.yaml", "train.log", "summary.json", "tensorboard", "checkpoints", "replay", "best"}
    assert {path.name for path in run.iterdir()} - {".lock", ".run-id", ".saved"} == names
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["20", "40", "60"]
    assert "Finished at step 60" in (run / "train.log").read_text()
    assert json.loads((run / "summary.json").read_text()) == summary
    scores = [score for _, score in logged(run, "eval_reward")]
    expected = {
        "status": "finished",
        "opt_steps": 60,
        "env_steps": 79,
        "devices": 1,
        "device_kind": "cpu",
        "exact": True,
    }
    assert summary.items() >= (expected | {"eval_reward": scores[-1], "best_eval_reward": max(scores)}).items()
    assert min(summary[key] for key in ("opt_steps_per_sec", "compile_seconds", "event_seconds")) > 0
    assert {"python", "jax", "gymnasium"} <= summary["versions"].keys()
    for tag in ("env_steps", "fps", "opt_steps_per_sec", "average_opt_time", "average_sample_time", "loss_critic"):
        assert [step for step, _ in logged(run, tag)] == [10, 20, 30, 40, 50, 60]
    assert logged(run, "episode_return") == logged(run, "episode_length")


def test_a_finished_run_says_so_and_a_larger_budget_extends_it(run, caplog):
    path, before = write_config(CONFIG), contents(run / "checkpoints") | contents(run / "tensorboard")
    for budget in (60, 30):
        caplog.clear()
        assert main(["train", path, f"trainer.max_opts={budget}", "--out", "run"]) == 0
        assert "already finished, at step 60" in caplog.text
    assert contents(run / "checkpoints") | contents(run / "tensorboard") == before

    others = ["trainer.max_env_steps=119", "trainer.keep_checkpoints=2", "trainer.eval_episodes=1"]
    assert main(["train", path, "--out", "run", *others]) == 0
    assert list(CheckpointDirectory(run / "checkpoints").steps()) == [100, 80]
    assert read_yaml(run / "config.yaml")["trainer"]["max_env_steps"] == 119
    assert bj.train(run / "config.yaml", out="again")["env_steps"] == 119
    assert_same_bits(saved_arrays("run"), saved_arrays("again"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.gamma=0.9", "agent.gamma was 0.99 and is now 0.9"),
        ("seed=1", "seed was 0 and is now 1"),
        ("trainer.warmup_period=30", "trainer.warmup_period was 20 and is now 30"),
        ("replay.per_config={}", "replay.per_config was null and is now {"),
    ],
)
def test_changed_learning_settings_are_refused_by_key(run, capsys, override, message):
    before = contents(run)
    assert main(["train", write_config(CONFIG), override, "--out", "run"]) == 2
    assert message in capsys.readouterr().err
    assert contents(run) == before


def test_the_default_folder_is_named_after_the_file_and_its_learning_settings():
    path = write_config(CONFIG, "my rün.yaml")
    bj.train(path, {"trainer.max_opts": 5})
    summary = bj.train(path, {"trainer.max_opts": 10, "agent.gamma": 0.99, "trainer.eval_interval": 3})
    assert [folder.name[:-8] for folder in Path("runs").iterdir()] == ["my rün-"]
    assert bj.load_policy(summary["model_dir"], 5).opt_steps == 5
    assert "Resuming from step 5" in Path(summary["model_dir"], "train.log").read_text()


def test_two_trainers_never_share_a_folder():
    refusals = []

    def start_another(step, record):
        refusals.append(command("train", write_config(CONFIG), "--out", "run", status=2).stderr)
        return True

    bj.train(CONFIG, out="run", on_eval=start_another)
    assert len(refusals) == 1
    assert "in use by another trainer" in refusals[0]


def test_the_time_limit_saves_exits_75_and_always_gets_somewhere():
    config = tiny(overrides={"trainer.max_opts": 10**9, "trainer.eval_interval": None, "trainer.record_interval": 0})
    reached = [0]
    for _ in range(2):
        assert main(["train", write_config(config), "--out", "run", "--time-limit", "0"]) == 75
        summary = json.loads(Path("run/summary.json").read_text())
        assert (summary["status"], summary["opt_steps"]) == ("time_limit", bj.load_policy("run").opt_steps)
        assert summary["env_steps"] > reached[-1]
        reached.append(summary["env_steps"])


def test_save_minutes_saves_between_the_intervals_even_in_warm_up(original):
    overrides = {"trainer.save_minutes": 1e-9, "trainer.save_interval": None, "trainer.keep_checkpoints": 99}
    bj.train(CONFIG, overrides, out="run")
    assert {0, 10, 20, 30, 40, 50, 60} <= CheckpointDirectory(Path("run/checkpoints")).steps().keys()
    assert_same_bits(saved_arrays("run"), saved_arrays(original[0]))


def test_the_threshold_ends_the_run_until_it_is_raised():
    seen = []
    for threshold, opt_steps in [(1, 20), (1, 20), (1000, 60)]:
        summary = bj.train(CONFIG, {"trainer.eval_threshold": threshold}, "run", lambda *call: seen.append(call))
        assert (summary["status"], summary["opt_steps"]) == ("finished", opt_steps)
    assert [(step, record["eval_reward"]) for step, record in seen] == logged("run", "eval_reward")
    with pytest.raises(bj.ConfigError, match="eval_threshold: needs evaluations"):
        bj.train(CONFIG, {"trainer.eval_threshold": 1, "trainer.eval_interval": None})


def test_a_damaged_checkpoint_falls_back_to_the_one_before_and_is_kept(run, original, caplog):
    flip_a_bit(piece_of(run, 60))
    shutil.rmtree(run / "checkpoints/40/manifest")
    bj.train(CONFIG, out="run")
    assert "60 is damaged" in caplog.text
    assert "kept as 40.damaged, and the run falls back to step 20" in caplog.text
    assert (run / "checkpoints/60.damaged/agent").is_dir()
    assert_same_bits(saved_arrays("run"), saved_arrays(original[0]))
    assert logged(run, "loss_critic") == logged(original[0], "loss_critic")


def test_a_damaged_best_policy_is_kept_aside_and_replaced(run, caplog):
    (best,) = (run / "best").iterdir()
    flip_a_bit(best / "policy")
    with pytest.raises(bj.CheckpointError, match="is damaged"):
        bj.load_policy("run")
    bj.train(CONFIG, {"trainer.max_opts": 61}, out="run")
    assert "The next evaluation takes its place" in caplog.text
    assert {path.name for path in (run / "best").iterdir()} == {f"{best.name}.damaged", "61"}


def test_other_versions_make_a_run_inexact_only_if_it_trains_on(run, original, caplog):
    rewrite_last(run, 60, machine={"jax": "0.0.1"})
    assert bj.train(CONFIG, out="run").items() >= {"exact": True, "versions": original[1]["versions"]}.items()
    assert not bj.train(CONFIG, {"trainer.max_opts": 61}, out="run")["exact"]
    assert caplog.text.count("may round differently: jax was 0.0.1") == 1


def test_a_run_with_no_whole_checkpoint_does_not_start_over(run):
    for step in (20, 40, 60):
        flip_a_bit(run / f"checkpoints/{step}/manifest")
    before = contents(run / "checkpoints")
    with pytest.raises(bj.CheckpointError, match="no earlier checkpoint is whole"):
        bj.train(CONFIG, out="run")
    assert contents(run / "checkpoints") == before


def test_a_policy_loads_without_the_replay_and_falls_back_when_damaged(run, caplog):
    shutil.rmtree(run / "replay")
    flip_a_bit(run / "checkpoints/60/agent")
    policy = bj.load_policy("run", "last")
    assert policy.opt_steps == 60
    assert policy(np.zeros(4)) in (0, 1)

    flip_a_bit(run / "checkpoints/60/policy")
    assert bj.load_policy("run", "last").opt_steps == 40
    assert [record.levelno for record in caplog.records if "60 is damaged" in record.message] == [logging.WARNING]
    with pytest.raises(bj.CheckpointError, match="60 is damaged"):
        bj.load_policy("run", 60)
    with pytest.raises(bj.ConfigError, match=r"choose best, last or one of \[20, 40, 60\]"):
        bj.load_policy("run", 50)
    with pytest.raises(bj.ConfigError, match="seed index is 0 to 0"):
        bj.load_policy("run", 40, seed_index=1)


def test_nothing_foreign_is_deleted(tmp_path):
    names = ["config.yaml", "summary.json", "checkpoints/999/a", "checkpoints/40/a", "best/a", "tensorboard/a"]
    for name in names:
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).write_text(f"mine: {name}")
    assert bj.train(CONFIG, {"trainer.keep_checkpoints": 1}, out="run")["opt_steps"] == 60
    assert list(CheckpointDirectory(tmp_path / "run/checkpoints").steps()) == [60]
    found = {path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert {f"mine: {name}".encode() for name in names} <= found
    assert Path("run/checkpoints/999/a").exists()


@pytest.mark.slow
def test_recorders_from_yaml_continue_with_the_run(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    recorders = [
        {"name": "mlflow", "uri": uri, "experiment": "tiny", "tags": {"purpose": "test"}},
        {"target": "tests.support.faulty:Diary", "kwargs": {"path": "calls"}},
    ]
    path = write_config({**CONFIG, "recorders": recorders})
    for budget in (20, 40):
        bj.train(path, {"trainer.max_opts": budget}, out="run")
    assert [call[1] for call in Diary("calls").read() if call[0] == "store"] == [10, 20, 30, 40]
    client = mlflow.MlflowClient(uri)
    (found,) = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert sorted(m.step for m in client.get_metric_history(found.info.run_id, "loss_critic")) == [10, 20, 30, 40]
    assert (found.data.tags["purpose"], found.data.params["agent.name"]) == ("test", "dqn")
    assert client.list_artifacts(found.info.run_id, "best") and found.info.status == "FINISHED"
    with pytest.raises(SystemExit):
        bj.train(path, {"trainer.max_opts": 999}, "run", lambda step, record: signal.raise_signal(signal.SIGTERM))
    assert client.get_run(found.info.run_id).info.status == "KILLED"


@pytest.mark.slow
def test_a_run_from_four_devices_evaluates_and_exports_on_one(monkeypatch):
    bj.train(CONFIG, {"devices": 4, "env.num_envs": 4, "trainer.max_opts": 20}, out="a földer")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    scores = json.loads(command("eval", "a földer", "--episodes", 3, "--json", "--checkpoint", "last").stdout)
    assert scores["mean"] == pytest.approx(np.mean(scores["returns"]))
    assert len(scores["returns"]) == 3
    command("export", "a földer", "--out", "pölicy.npz")
    observations = np.random.default_rng(0).normal(size=(50, 4))
    assert np.array_equal(bj.numpy_policy.load("pölicy.npz")(observations), bj.load_policy("a földer")(observations))
