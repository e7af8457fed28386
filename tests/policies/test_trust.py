"""Opening someone else's run calls nothing just because that run names it, and a run keeps no password."""

import importlib
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax import numpy_policy
from border_jax.checkpoint.lookup import read_run
from border_jax.cli import main
from border_jax.datasets.minari_source import ENTRY_POINT
from border_jax.errors import InstallError
from border_jax.sweeps.grid import combinations, folder_name
from border_jax.utils.secrets import without_secrets
from tests.support.envs import Counter
from tests.support.runs import command, rewrite_last, tiny, write_config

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


@pytest.fixture
def planted(monkeypatch):
    """Writes a module that leaves a file if it is so much as imported."""

    def plant(path):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text("open('called', 'w')\ndef mark(*args, **kwargs): ...")
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(Path.cwd())
    yield plant
    assert not Path("called").exists()
    for name in ("run", "study"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["run.marker.mark", "run.marker:mark"])
@pytest.mark.parametrize("key", ["network", "memory", "encoder"])
def test_no_way_to_open_a_run_takes_its_code_however_that_is_spelled(original, planted, key, name):
    edited(original, "agent", {key: {"cell": name} if key == "memory" else name})
    planted("run/marker.py")
    ways = [
        lambda: bj.load_policy("run", "last", agent=bj.DQN()),
        lambda: bj.train(tiny(), {"trainer.max_opts": 70}, out="run"),
        *[lambda: bj.train(tiny(), {"init_from": "run"}, out="later")] * (key == "memory"),
    ]
    for way in ways:
        with pytest.raises(bj.ConfigError, match=f"would have run|agent.{key} was"):
            way()


@pytest.mark.parametrize("changes", [{"wrappers": ["run.marker.mark"]}, {"backend": "run.marker:mark"}], ids=str)
def test_continuing_a_run_takes_no_code_of_its_env(original, planted, changes):
    shutil.copytree(original, "run")
    rewrite_last(
        "run", 61, config={"env": read_run("run", "last", lambda found: found.info)["config"]["env"] | changes}
    )
    planted("run/marker.py")
    with pytest.raises(bj.ConfigError, match="other learning settings"):
        bj.train(tiny(), {"trainer.max_opts": 70, "env.single_instance": True}, out="run")


@pytest.mark.parametrize("module", ["study/marker.py", "study/seed_1/marker.py"])
def test_code_that_came_with_a_sweep_is_not_the_users_own(original, planted, module):
    edited(original, "agent", {"network": module.removesuffix(".py").replace("/", ".") + ":mark"})
    shutil.copytree("run", "study/seed_0")
    planted(module)
    with pytest.raises(bj.ConfigError, match="from the run folder"):
        bj.load_policy("study/seed_0", "last")


@pytest.mark.parametrize("relative", [False, True])
def test_a_minari_dataset_inside_the_run_is_not_opened(original, monkeypatch, relative):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    dataset = "../run/data-v0" if relative else str(Path("run/data-v0").absolute())
    edited(original, "env", {"id": None, "entry_point": ENTRY_POINT, "kwargs": {"minari": dataset}})
    with pytest.raises(bj.ConfigError, match="would have run"):
        bj.load_policy("run", "last").make_env()


@pytest.mark.parametrize(
    "kwargs", [{"mode": "${CLOUD_KEY}"}, {"token": "${CLOUD_KEY}"}, {"dsn": "db://a:${CLOUD_KEY}@b"}]
)
def test_a_run_may_read_only_the_variables_that_are_meant_for_it(original, monkeypatch, kwargs):
    monkeypatch.setenv("CLOUD_KEY", "hunter2")
    edited(original, "env", {"id": "CartPole-v1", "kwargs": kwargs})
    with pytest.raises(bj.ConfigError, match=r"CLOUD_KEY.*--trust-code"):
        bj.load_policy("run", "last").make_env()


class LogsIn(Counter):
    def __init__(self, password, api_key, fails=False):
        super().__init__()
        assert (password, api_key) == ("hunter2", "sk-w0rd")
        self.key, self.fails = api_key, fails

    def step(self, action):
        if self.fails and Path("run/config.yaml").exists():
            raise PermissionError(f"{self.key} has expired")
        return super().step(action)


class KeepsTheConfig(bj.NullRecorder):
    def start(self, run):
        Path("recorded.txt").write_text(str(run.config))


def logging_in(**kwargs):
    env = {
        "id": None,
        "entry_point": f"{__name__}:LogsIn",
        "kwargs": {"password": "hunter2", "api_key": "sk-w0rd"} | kwargs,
    }
    return tiny(overrides={"env": env, "recorders": [f"{__name__}:KeepsTheConfig"]})


def leaks():
    files = (path for path in Path().rglob("*") if path.is_file())
    return [path for path in files if re.search(b"hunter2|sk-w0rd", path.read_bytes())]


def test_an_envs_secrets_are_stored_nowhere_and_come_back_from_variables(monkeypatch, capsys):
    monkeypatch.setenv("BORDER_JAX_MY_KEY", "sk-w0rd")
    bj.train(logging_in(), out="run")
    assert bj.train(logging_in(api_key="${BORDER_JAX_MY_KEY}"), {"trainer.max_opts": 70}, out="run")["exact"]
    assert main(["eval", "run"]) == 2 and "set the environment variable BORDER_JAX_PASSWORD" in capsys.readouterr().err
    monkeypatch.setenv("BORDER_JAX_PASSWORD", "hunter2")
    assert main(["report", "run", "--episodes", "2", "--out", "report.html"]) == 0
    assert bj.train("run/config.yaml", {"trainer.max_opts": 80}, out="run")["opt_steps"] == 80
    assert Path("recorded.txt").exists() and leaks() == []


def test_a_secret_that_an_env_quotes_in_its_error_is_not_kept_or_shown(capsys):
    config = write_config(logging_in(fails=True))
    assert main(["train", config, "--out", "run"]) == 1
    assert "*** has expired" in capsys.readouterr().err and leaks() == [Path(config)]


@pytest.mark.parametrize(
    "kwargs",
    [
        {"DB_PASSWORD": 1234},
        {"clientSecret": "1234"},
        {"headers": {"Authorization": "Bearer 1234"}},
        {"auth": ["ann", "1234"]},
        {"credentials": {"id": "1234"}},
        {"dsn": "Server=db;Pwd=1234;Port=5"},
        {"dsn": "host=db password='a 1234' user=me"},
        {"dsn": 'Server=db;Password="1234";'},
        {"dsn": "PWD={a; 1234};"},
        {"dsn": "Password=a,1234;"},
        {"dsn": "password = 1234"},
        {"dsn": "postgresql://me@corp:a'1234@db/x"},
        {"url": "https://host/v1?key=1234"},
        {"token": 12345678},
        {"db_pass": "1234"},
        {"api_keys": ["1234"]},
    ],
    ids=str,
)
def test_secrets_are_known_by_their_names(kwargs):
    assert "1234" not in str(without_secrets(kwargs))
    settings = {"max_tokens": "9", "secret": 7, "key": "price", "author": "ann", "eos_token": ".", "password_file": "x"}
    settings |= {"token": "X", "auth": "none"}
    assert without_secrets(settings) == settings


def test_a_secret_names_no_folder_of_a_sweep():
    assert "hunter2" not in folder_name({"env.kwargs.password": "hunter2", "env.kwargs": {"token": "hunter2"}})
    with pytest.raises(bj.ConfigError, match="differ only in a secret"):
        combinations({"env.kwargs.password": ["one", "other"]})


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
    assert "w0rd" not in without_secrets(f"cannot reach {uri} now") and "host" in without_secrets(uri)
    assert without_secrets("http://host:5000/a@b") == "http://host:5000/a@b"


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
