"""The command line, short of training."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import border_jax as bj
from border_jax.cli import COMMANDS, main
from border_jax.config.yaml_io import parse_yaml
from tests.support.runs import command, tiny, write_config


def test_check_prints_a_config_that_resolves_to_itself(capsys):
    assert main(["check", "dqn_cartpole", "trainer.opt_interval=4", "replay.capacity=1e6"]) == 0
    out, err = capsys.readouterr()
    assert parse_yaml(out)["replay"]["capacity"] == 1_000_000
    assert "spaces: " in err
    assert " MB\n" in err
    assert "updates per environment step: 0.25" in err
    assert list(Path().iterdir()) == []
    Path("resolved.yaml").write_text(out)
    assert main(["check", "resolved.yaml"]) == 0
    assert capsys.readouterr().out == out


def test_presets_lists_each_file_with_a_description(capsys):
    assert main(["presets"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert lines.keys() == {path.stem for path in (Path(__file__).parents[2] / "configs").glob("*.yaml")}
    assert "CartPole" in lines["dqn_cartpole"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train dqn_cartpol", "or my_module:make_env; did you mean 'dqn_cartpole'?"),
        ("train a.yaml env.id=CartPol-v1", "a.yaml: env.id: cannot make 'CartPol-v1'"),
        ("train a.yaml agent.name=ppo", "a.yaml: agent.name: unknown agent 'ppo'"),
        ("train a.yaml agent.name=td3", "a.yaml: agent.name: td3 needs continuous actions"),
        ("train a.yaml replay.capacity=1e13", "a.yaml: replay.capacity: needs "),
        ("train a.yaml trainer.max_opts=1e10", "a.yaml: trainer.max_opts: needs more than"),
        ("train a.yaml recorders=[nowhere:R]", "a.yaml: recorders: cannot import 'nowhere:R'"),
        ("train a.yaml init_from=nowhere", "a.yaml: init_from: nowhere: no such run folder"),
        ("train a.yaml agent.gamma", "should be KEY=VALUE"),
        ("train a.yaml agent..gamma=1", "none empty"),
        ("train a.yaml --out a.yaml", "cannot write to"),
        ("check a.yaml trainer.eval_threshold=1 trainer.eval_episodes=0", "a.yaml: trainer.eval_threshold: needs"),
        ("check a.yaml recorders=[builtins:object]", "a.yaml: recorders: "),
        ("eval nowhere", "nowhere: no such run folder"),
        ("export . --out policy.npz", ".: has no checkpoint"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(capsys, arguments, message):
    write_config(tiny(), "a.yaml")
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), err[:7]) == ("", 1, "error: ")
    assert message in err
    assert list(Path().iterdir()) == [Path("a.yaml")]


@pytest.mark.parametrize("arguments", ["", "fly", "train", "train a --time-limit -1", "eval a --episodes 1.5"])
def test_bad_flags_exit_2(capsys, arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert stop.value.code == 2
    assert "usage: border-jax" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("--help", 0, COMMANDS[-1]),
        ("train --help", 0, "--time-limit"),
        ("presets", 0, "sac_pendulum"),
        ("train bad.yaml", 2, "error: bad.yaml: invalid YAML on line 2"),
    ],
)
def test_quick_answers_import_nothing_heavy(arguments, status, text):
    Path("bad.yaml").write_text("env:\n\tid: CartPole-v1")
    program = [sys.executable, "-X", "importtime", "-m", "border_jax", *arguments.split()]
    done = subprocess.run(program, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert text in done.stdout + done.stderr
    assert "argparse" in imported
    assert not imported & {"jax", "numpy", "gymnasium"}


def test_the_working_directory_is_importable(monkeypatch):
    Path("my_env.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1')")
    monkeypatch.setenv("PYTHONSAFEPATH", "1")  # as for the installed program
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")  # which must not keep it from printing YAML
    path = write_config(tiny(overrides={"env.id": None, "env.entry_point": "my_env:make"}))
    config = parse_yaml(command("check", path, "trainer.model_dir=rün").stdout)
    assert (config["env"]["entry_point"], config["trainer"]["model_dir"]) == ("my_env:make", "rün")


@pytest.mark.parametrize(("budget", "warns"), [(40, True), (41, False)])
def test_check_warns_of_fewer_than_three_evaluations(caplog, budget, warns):
    assert main(["check", write_config(tiny()), f"trainer.max_opts={budget}"]) == 0  # at 20, 40 and the end
    assert ("fewer than 3 evaluations" in caplog.text) == warns


def test_the_command_to_go_on_doubles_the_budget_and_eval_says_that_an_info_is_the_last_steps(
    monkeypatch, caplog, capsys
):
    monkeypatch.setattr("border_jax.training.running.session.still_improving", lambda *_: True)
    env = {"id": None, "entry_point": "tests.test_constraints:Shop", "backend": "jax", "info_keys": ["stamps"]}
    with caplog.at_level("INFO", "border_jax"):
        assert main(["train", write_config(tiny("dqn", {"env": env})), "trainer.max_opts=20", "--out", "my run"]) == 0
    (printed,) = (line for line in caplog.text.splitlines() if line.startswith("border-jax train"))
    assert main(shlex.split(printed)[1:]) == 0 and bj.load_policy("my run", "last").opt_steps == 40
    capsys.readouterr()
    assert main(["eval", "my run", "--episodes", "2"]) == 0
    assert "last step's stamps" in capsys.readouterr().out
