import json
import os
import signal
from pathlib import Path

import pytest

import border_jax as bj
from border_jax.checkpoint.lookup import read_run
from border_jax.cli import main
from border_jax.cli.sweep import _print_scores
from tests.support.runs import assert_same_bits, command, saved_arrays, saved_steps, tiny, write_config
from tests.support.sweep_envs import gated, wait_for_notes


def test_stopped_then_grown_each_run_ends_as_it_does_alone(start, capsys):
    trainer = {"save_interval": 50, "max_opts": 150, "eval_interval": 50}
    config = tiny(overrides={**gated(), "agent.batch_size": 128, "trainer": trainer})
    sweep = ["sweep", write_config(config), "--out", "my sweep", "--grid", "agent.hidden=[[8]]"]

    first = start(*sweep, "seed=[0,1]", "--jobs", "2")
    notes = wait_for_notes(2, first)
    if len(os.sched_getaffinity(0)) > 1:
        assert not set(notes[0]["cores"]) & set(notes[1]["cores"])
    first.terminate()
    assert "Traceback" not in first.communicate()[1] and first.returncode == 128 + signal.SIGTERM
    folders = sorted(Path("my sweep").glob("*seed=*"))
    assert [json.loads((run / "summary.json").read_text())["status"] for run in folders] == ["interrupted"] * 2
    assert all(saved_steps(run)[0] > 20 for run in folders)

    Path("notes/closed").unlink()
    assert main([*sweep, "seed=[2,0]"]) == 0  # one job, so each now has all cores
    table = capsys.readouterr().out
    assert [cell.strip() for cell in table.splitlines()[2].split("|")[1:3]] == [r"agent.hidden=\[8\]", "2"]
    threads = read_run(folders[0], "last", lambda checkpoint: checkpoint.info["machine"]["threads"])
    assert threads == len(notes[0]["cores"]) and json.loads((folders[0] / "summary.json").read_text())["exact"]
    command("train", "experiment.yaml", "--out", "alone", env=os.environ | {"PJRT_NPROC": str(threads)})
    assert_same_bits(saved_arrays(folders[0]), saved_arrays("alone"))

    logs = [(run / "train.log").read_text() for run in folders]
    assert main([*sweep, "seed=[0,2]"]) == 0 and capsys.readouterr().out == table
    assert [(run / "train.log").read_text() for run in folders] == logs
    assert main([*sweep[:2], "agent.gamma=0.5", *sweep[2:], "seed=[3,0]"]) == 2
    assert "agent.gamma was 0.99 and is now 0.5" in capsys.readouterr().err
    assert not list(Path("my sweep").glob("*seed=3"))


def test_the_closing_table_marks_the_runs_that_did_not_finish(capsys):
    ends = [("finished", [1.0, 2.0]), ("finished", [3.0, 6.0]), ("failed", None), ("time_limit", [-50.0])]
    results = [{"status": status, "eval_reward": score, "grid": {"seed": 0}} for status, score in ends]
    _print_scores(results, "dqn")
    assert [[cell.strip() for cell in line.split("|")[1:4]] for line in capsys.readouterr().out.splitlines()[2:]] == [
        ["dqn", "4", "3.000"],
        ["dqn (unfinished: failed)", "1", "nan"],
        ["dqn (unfinished: time_limit)", "1", "-50.00"],
    ]


@pytest.mark.slow
def test_a_failed_run_stops_no_other(monkeypatch):
    monkeypatch.setenv("TRAP", "error training 45")
    wrappers = "env.wrappers=[[{target: 'tests.support.faulty:Trap', kwargs: {place: training}}], []]"
    config = write_config(tiny(overrides={"eval_env.wrappers": []}))
    done = command("sweep", config, "--grid", wrappers, "--out", "sweep", status=1)
    assert "the simulator broke" in done.stderr and "1 of 2 runs failed" in done.stderr
    statuses = [json.loads(path.read_text())["status"] for path in Path("sweep").glob("*/summary.json")]
    assert sorted(statuses) == ["failed", "finished"]
    assert ["(unfinished: failed)" in row for row in done.stdout.splitlines()[2:]] == [True, False]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"env.id": ["CartPole-v1", "Pendulum-v1"]}, "config with env.id=Pendulum-v1: .*dqn needs discrete actions"),
        ({"agent.gamma": [1, 1.0]}, "agent.gamma=1 and agent.gamma=1.0 are the same run"),
    ],
)
def test_every_combination_is_checked_before_any_trains(grid, message):
    with pytest.raises(bj.ConfigError, match=message):
        bj.sweep(tiny(), grid=grid, out="sweep")
    assert not Path("sweep").exists()
