"""Files that a release wrote open in every later one. Add a folder for each new version, and never rewrite one."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax import numpy_policy
from border_jax.checkpoint.lookup import read_run
from border_jax.checkpoint.pieces import Pieces
from tests.support.runs import logged, saved_arrays
from tests.support.s3 import running_s3

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=sorted(FIXTURES.glob("version_*")), ids=lambda path: path.name)
def recorded(request):
    """Copies the files here, and gives what their policy did when they were written."""
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return {key: np.array(value) for key, value in json.loads(Path("actions.json").read_text()).items()}


def test_a_stored_policy_and_its_export_act_as_they_did(recorded):
    for policy in (bj.load_policy("run", "last"), numpy_policy.load("policy.npz")):
        np.testing.assert_allclose(policy(recorded["observations"]), recorded["actions"], atol=1e-5)
    assert bj.load_policy("run", "best").opt_steps == 20


def test_a_stored_run_continues_with_its_replay_and_curves(recorded):
    before = read_run("run", "last", lambda old: next(old.read_table(Pieces(Path("run/replay")), 0, "transitions"))[1])
    summary = bj.train("run/config.yaml", {"trainer.max_opts": 30}, out="run")
    assert (summary["opt_steps"], summary["env_steps"]) == (30, 49)
    assert before["obs"][:39].any(axis=-1).all()
    for name, field in before.items():
        np.testing.assert_array_equal(saved_arrays("run")[f"transitions.{name}"][:39], field[:39])
    assert [step for step, _ in logged("run", "loss_critic")] == [10, 20, 30]


def test_a_stored_dataset_loads_whole(recorded):
    config = bj.TrainerConfig(max_opts=1)
    trainer = bj.Trainer.build(config, dataset_config=bj.DatasetConfig("dataset.npz"))
    state = trainer.init(bj.BC(hidden=(8,), batch_size=8, normalize_obs=True))
    observations = np.load("dataset.npz")["observations"]
    assert len(observations) == 60
    np.testing.assert_allclose(state.agent.normalizer.mean, observations.mean(0), atol=1e-5)


def test_todays_export_of_a_stored_run_acts_as_its_stored_onnx_policy_does():
    recorded = json.loads((FIXTURES / "version_2/actions.json").read_text())
    runtime, inputs = pytest.importorskip("onnxruntime"), {"observation": np.float32(recorded["observations"])}
    bj.load_policy(FIXTURES / "version_2/run", "last").export("policy.onnx")
    stored, todays = (
        runtime.InferenceSession(path).run(["action"], inputs)[0]
        for path in (FIXTURES / "version_2/policy.onnx", "policy.onnx")
    )
    np.testing.assert_allclose(todays, stored, atol=1e-5)
    np.testing.assert_allclose(todays, recorded["actions"], atol=1e-5)


def test_a_run_in_a_store_continues(monkeypatch, tmp_path):
    pytest.importorskip("moto")
    with running_s3() as s3, zipfile.ZipFile(FIXTURES / "version_2/store.zip") as objects:
        for name, value in (s3.environment | {"XDG_CACHE_HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        for key in objects.namelist():
            s3.client.put_object(Bucket="bucket", Key=key, Body=objects.read(key))
        bj.train(FIXTURES / "version_2/run/config.yaml", {"trainer.max_opts": 30}, out="s3://bucket/run")
        assert s3.saved_steps("run") == [20, 30]
