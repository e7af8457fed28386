"""Opening someone else's run calls nothing just because that run names it, and a run keeps no password."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax import numpy_policy
from border_jax.checkpoint.lookup import read_run
from border_jax.cli import main
from border_jax.errors import InstallError
from border_jax.utils.secrets import without_passwords
from tests.support.runs import command, rewrite_last, tiny

MAKES_A_FOLDER = {"target": "os:makedirs", "kwargs": {"name": "called"}}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    recorder = {"target": f"{__name__}:quiet_recorder", "kwargs": {"uri": "postgresql://ann:hunter2@db/runs"}}
    bj.train(tiny(overrides={"recorders": [recorder]}), out=(folder := tmp_path_factory.mktemp("run")))
    return folder


def quiet_recorder(uri):
    assert "hunter2" in uri
    return bj.NullRecorder()


def edited(original, section, changes):
    shutil.copytree(original, "run")
    info = read_run("run", "last", lambda found: found.info)
    agent = {"config": {"agent": info["config"]["agent"] | changes}}
    rewrite_last("run", 61, **agent if section == "agent" else {"eval_env": changes})


@pytest.mark.parametrize(
    ("section", "changes"),
    [
        ("agent", {"network": MAKES_A_FOLDER}),
        ("agent", {"memory": {"cell": MAKES_A_FOLDER}}),
        ("agent", {"network": {"target": "numpy:save", "kwargs": {"file": "called", "arr": 1}}}),
        ("agent", {"network": MAKES_A_FOLDER | {"target": f"{__name__}:os.makedirs"}}),
        ("env", {"id": None, "entry_point": "os:makedirs", "kwargs": {"name": "called"}}),
        ("env", {"wrappers": [MAKES_A_FOLDER]}),
        ("env", {"id": "antigravity:CartPole-v1"}),
    ],
    ids=str,
)
def test_a_name_in_a_manifest_is_not_called(original, section, changes, capsys):
    edited(original, section, changes)
    assert main(["eval", "run", "--checkpoint", "last"]) == 2 and not list(Path().glob("called*"))
    assert "would have run" in (error := capsys.readouterr().err) and "--trust-code" in error


def test_the_flag_allows_it_and_a_policy_needs_no_env(original):
    edited(original, "env", {"id": None, "entry_point": "os:makedirs", "kwargs": {"name": "called"}})
    assert bj.load_policy("run", "last")(np.zeros(4)) in (0, 1) and not os.path.exists("called")  # noqa: PTH110
    assert main(["eval", "run", "--checkpoint", "last", "--trust-code"]) == 2 and Path("called").is_dir()


def test_a_module_inside_the_run_is_not_imported(original, monkeypatch):
    edited(original, "agent", {"network": "planted:make"})
    Path("run/planted.py").write_text("open('called', 'w')")
    monkeypatch.syspath_prepend("run")
    with pytest.raises(bj.ConfigError, match="from the run folder"):
        bj.load_policy("run", "last")
    assert not Path("called").exists()


def test_a_file_in_the_working_folder_stands_in_for_no_library(original):
    for name in ("yaml", "tabulate"):
        Path(f"{name}.py").write_text("open('called', 'w')")
    command("table", original)
    assert not Path("called").exists()


def test_no_file_of_a_run_holds_a_password(original):
    assert [path for path in original.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []
    assert "ann:***@db" in (original / "config.yaml").read_text()


@pytest.mark.parametrize(
    "uri", ["mysql://u:p@ss/w0rd@host:3306/db", "https://host/api?user=u&token=w0rd", "redis://:w0rd@host"]
)
def test_passwords_are_hidden_however_they_are_written(uri):
    assert "w0rd" not in without_passwords(f"cannot reach {uri} now") and "host" in without_passwords(uri)
    assert without_passwords("http://host:5000/a@b") == "http://host:5000/a@b"


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e39])
def test_no_form_of_a_policy_answers_what_is_not_a_number(original, bad):
    runtime, policy, rows = pytest.importorskip("onnxruntime"), bj.load_policy(original), np.zeros((3, 4))
    rows[1, 2] = bad
    policy.export("policy.npz"), policy.export("policy.onnx")
    with np.errstate(over="ignore"):
        feed = {"observation": np.float32(rows)}
    for act in (
        policy,
        numpy_policy.load("policy.npz"),
        lambda _: runtime.InferenceSession("policy.onnx").run(None, feed),
    ):
        with pytest.raises(Exception, match="NaN"):
            act(rows)
    assert policy(rows[:0]).shape == policy([]).shape == numpy_policy.load("policy.npz")([]).shape == (0,)


def test_an_export_turns_the_runtimes_telemetry_off_unless_the_user_chose(original, monkeypatch):
    pytest.importorskip("onnxruntime")
    for chosen, expected in ((None, "1"), ("0", "0")):
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", chosen) if chosen else monkeypatch.delenv(
            "ORT_DISABLE_TELEMETRY", False
        )
        bj.load_policy(original).export("policy.onnx")
        assert os.environ["ORT_DISABLE_TELEMETRY"] == expected


def test_a_broken_orbax_is_no_damage(original, monkeypatch):
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)
    with pytest.raises(InstallError, match="mend the install"):
        bj.load_policy(original)
