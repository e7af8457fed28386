import json
import os
import signal
from pathlib import Path

import pytest

import border_jax as bj
from border_jax.checkpoint.lookup import read_run
from tests.support.runs import assert_same_bits, command, saved_arrays, saved_steps, tiny, write_config
from tests.support.sweep_envs import assert_gone, gated, wait_for_notes


def test_stopped_then_killed_then_grown_each_run_ends_as_it_does_alone(start):
    config = tiny(overrides={**gated(), "agent.batch_size": 128, "trainer.save_interval": 10, "trainer.max_opts": 150})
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

    for note in Path("notes").glob("*.json"):
        note.unlink()
    second = start(*sweep, "seed=[0,1]")
    (note,) = wait_for_notes(1, second)
    second.kill()  # its child has to notice
    second.communicate()
    assert_gone([note["pid"]])

    Path("notes/closed").unlink()
    table = command(*sweep, "seed=[1,0,2]", "--jobs", "2").stdout
    assert [cell.strip() for cell in table.splitlines()[2].split("|")[1:3]] == [r"agent.hidden=\[8\]", "3"]
    threads = read_run(folders[0], "last", lambda checkpoint: checkpoint.info["machine"]["threads"])
    assert threads == len(notes[0]["cores"]) and json.loads((folders[0] / "summary.json").read_text())["exact"]
    command("train", "experiment.yaml", "--out", "alone", env=os.environ | {"PJRT_NPROC": str(threads)})
    assert_same_bits(saved_arrays(folders[0]), saved_arrays("alone"))

    logs = [(run / "train.log").read_text() for run in folders]
    assert command(*sweep, "seed=[0,1,2]").stdout == table
    assert [(run / "train.log").read_text() for run in folders] == logs
    refusal = command(*sweep[:2], "agent.gamma=0.5", *sweep[2:], "seed=[3,0]", status=2).stderr
    assert "agent.gamma was 0.99 and is now 0.5" in refusal and not list(Path("my sweep").glob("*seed=3"))


@pytest.mark.slow
def test_a_failed_run_stops_no_other(monkeypatch):
    monkeypatch.setenv("TRAP", "error training 45")
    wrappers = "env.wrappers=[[{target: 'tests.support.faulty:Trap', kwargs: {place: training}}], []]"
    config = write_config(tiny(overrides={"eval_env.wrappers": []}))
    done = command("sweep", config, "--grid", wrappers, "--out", "sweep", status=1)
    assert "the simulator broke" in done.stderr and "1 of 2 runs failed" in done.stderr
    statuses = [json.loads(path.read_text())["status"] for path in Path("sweep").glob("*/summary.json")]
    assert sorted(statuses) == ["failed", "finished"] and len(done.stdout.splitlines()) == 3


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
