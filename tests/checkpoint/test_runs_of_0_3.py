"""Runs, exports and a search that release 0.3.0 stored, against what that release made of them.

An archive holds the call that made its run, the policy's actions along one episode, and the run five steps later.
"""

import json
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import border_jax as bj
from border_jax import numpy_policy
from border_jax.judging.estimates import fitted_q
from tests.support.runs import saved_arrays

FOLDER = Path(__file__).parent.parent / "fixtures/stopped_runs/release_0_3"
RUNS = sorted(path.stem for path in FOLDER.glob("*.zip") if path.stem != "search")


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Puts an archive's files into the working folder, and returns its call."""

    def unpack(name):
        zipfile.ZipFile(FOLDER / f"{name}.zip").extractall()
        return json.loads(Path("call.json").read_text())

    monkeypatch.syspath_prepend(tmp_path)
    yield unpack
    sys.modules.pop("envs_of_0_3", None)


def recorded_steps():
    return json.loads(Path("steps.json").read_text())


def assert_same_action(ours, theirs):
    ours, theirs = (np.hstack(jax.tree.leaves(action), dtype=object).tolist() for action in (ours, theirs))
    assert ours == [part if isinstance(part, str) else pytest.approx(part, rel=1e-4, abs=1e-3) for part in theirs]


@pytest.mark.parametrize("name", RUNS)
def test_it_acts_as_it_did_and_the_same_call_continues_it(name, unpack, monkeypatch):
    for updates in ("_LEAST_UPDATES", "_CLASSIFIER_UPDATES", "_UPDATES_PER_MOVE"):  # The verdict is not looked at.
        monkeypatch.setattr(fitted_q, updates, 2)
    monkeypatch.setattr(fitted_q, "_compiled", fitted_q._compiled.__wrapped__)  # No other test may get these programs.
    call = unpack(name)
    policy, memory = bj.load_policy("run", "last"), None
    for step in recorded_steps():
        action, memory = policy.step(memory=memory, **step["given"])
        assert_same_action(action, step["action"])

    assert bj.train(**call, overrides={"trainer.max_opts": 36})["opt_steps"] == 36
    ours, theirs = saved_arrays("run"), saved_arrays("continued/run")
    assert theirs.keys() <= ours.keys()
    for key, array in theirs.items():  # Another CPU rounds differently.
        np.testing.assert_allclose(ours[key], array, rtol=1e-3, atol=1e-5, err_msg=key, strict=True)


@pytest.mark.parametrize("name", ["scaled_dqn", "scaled_sac", "pqn", "switches"])
def test_a_stored_numpy_policy_with_offsets_acts_as_it_did(name, unpack):
    unpack(name)
    assert json.loads(str(np.load("policy.npz")["description"]))["version"] == 2
    policy = numpy_policy.load("policy.npz")
    for step in recorded_steps():
        assert_same_action(policy(step["given"]["observation"]), step["action"])


@pytest.mark.parametrize(
    "name", ["scaled_sac", "memory_dqn", "mixed_actions", "table", "table_with_memory", "table_of_mixed_actions"]
)
def test_todays_onnx_export_has_the_ports_and_the_answers_of_the_stored_one(name, unpack):
    runtime = pytest.importorskip("onnxruntime")
    unpack(name)
    bj.load_policy("run", "last").export("again.onnx")
    stored, again = (runtime.InferenceSession(path) for path in ("policy.onnx", "again.onnx"))

    def ports(session):
        return [(port.name, port.type, port.shape) for port in (*session.get_inputs(), *session.get_outputs())]

    assert ports(again) == ports(stored)
    rng, feed = np.random.default_rng(0), {}
    for port in stored.get_inputs():
        draws = rng.random((32, *port.shape[1:]))
        feed[port.name] = {
            "tensor(string)": np.array(["north", "south", "west"], object)[(3 * draws).astype(int)],
            "tensor(double)": 1.7e9 + 100 * draws,
            "tensor(float)": draws.astype(np.float32),
            "tensor(bool)": draws < 2,
        }[port.type]
    assert_same_action(again.run(None, feed)[0].ravel(), stored.run(None, feed)[0].ravel())


def test_a_stored_search_keeps_its_trials_and_takes_more(unpack, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setattr("border_jax.sweeps.tune._FINALISTS", 1)
    monkeypatch.setattr("border_jax.sweeps.tune._FRESH_SEEDS", 2)
    call = unpack("search")
    before = json.loads(Path("search/tune.json").read_text())
    assert bj.tune(**call | {"trials": 3})["trials"][:2] == before["trials"]
    assert len(json.loads(Path("search/tune.json").read_text())["trials"]) == 3
