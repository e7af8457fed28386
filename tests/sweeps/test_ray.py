"""Sweeps and actors on a real cluster. The last test takes a node away."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import border_jax as bj
from tests.support.ray_cluster import free_port, loopback_only, two_nodes
from tests.support.runs import assert_same_bits, command, logged, saved_arrays, saved_steps, tiny, write_config
from tests.support.sweep_envs import assert_gone, gated, wait_for_notes

pytest.importorskip("ray")


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as cluster:
        yield cluster


def test_an_address_where_nothing_answers_is_refused_with_nothing_written():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(bj.ConfigError, match=f"actors.ray: no Ray cluster answers at {address}"):
        bj.train(tiny(overrides={"actors": {"ray": address, "n_buffer": 10}}), out="run")
    with pytest.raises(bj.ConfigError, match="a Ray address is HOST:PORT"):
        bj.sweep(tiny(), grid={"seed": [0]}, out="run", ray="somewhere")
    assert not Path("run").exists()


def as_slurm_does(pid, number):
    """To every process of the job, whatever its group."""
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@pytest.mark.parametrize(
    ("arguments", "folder", "send"),
    [
        ("train actors.count=1 actors.n_buffer=2 actors.ray=local", "run", os.killpg),
        ("sweep --grid seed=[0] --ray local", "run/seed=0", os.kill),
        ("sweep --grid seed=[0] --ray local", "run/seed=0", os.killpg),
        ("sweep --grid seed=[0] --ray local", "run/seed=0", as_slurm_does),
    ],
)
@pytest.mark.slow
def test_sigterm_saves_and_ends_a_cluster_of_the_command_s_own(start, arguments, folder, send):
    name, *rest = arguments.split()
    config = write_config(tiny(overrides={**gated(at=30), "trainer.max_opts": 10**6, "trainer.eval_episodes": 0}))
    with loopback_only() as variables:
        process = start(name, config, *rest, "--out", "run", env=os.environ | variables, start_new_session=True)
        assert wait_for_notes(1, process)[0]["blocked"] == []
        family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        send(process.pid, signal.SIGTERM)
        messages = process.communicate()[1]
        assert "Traceback" not in messages and process.returncode == 128 + signal.SIGTERM, messages
        assert_gone(family)
    assert saved_steps(folder)


@pytest.mark.slow
def test_actors_wait_for_a_paused_learner_restart_when_lost_and_end_with_a_save(cluster, start):
    actors = {"count": 2, "n_buffer": 2, "queue_size": 1, "ray": cluster.address}
    trainer = {"max_opts": 10**6, "sync_interval": 5, "eval_interval": None, "flush_record_interval": 10}
    config = tiny(overrides={**gated(at=21, seconds=0.15), "actors": actors, "trainer": trainer})
    learner = start("train", write_config(config), "--out", "run", env=cluster.environment)
    notes = wait_for_notes(2, learner)
    assert {note["node"] for note in notes} == {"0", "1"}

    learner.send_signal(signal.SIGSTOP)
    before = sum(note["steps"] for note in wait_for_notes(2, learner))
    time.sleep(1.2)  # eight steps of each
    assert sum(note["steps"] for note in wait_for_notes(2, learner)) - before <= 2 * 4
    learner.send_signal(signal.SIGCONT)

    os.kill(notes[0]["pid"], signal.SIGKILL)
    notes = wait_for_notes(3, learner)
    learner.terminate()
    assert "restarting it" in learner.communicate()[1] and learner.returncode == 128 + signal.SIGTERM
    assert saved_steps()[0] >= 20
    assert_gone([note["pid"] for note in notes])

    Path("notes/closed").unlink()
    budget = saved_steps()[0] + 200
    command("train", "experiment.yaml", f"trainer.max_opts={budget}", "--out", "run", env=cluster.environment)
    assert saved_steps()[0] == budget and logged("run", "policy_lag")[-1][1] < 100  # the policies reach them


@pytest.mark.slow
def test_a_sweep_saves_on_sigterm_and_a_lost_node_s_run_continues_on_the_other(cluster, start):
    config = tiny(overrides={**gated(), "trainer.save_interval": 10, "trainer.max_opts": 150})
    sweep = ["sweep", write_config(config), "--grid", "seed=[0,1]", "--out", "sweep", "--ray", cluster.address]
    first = start(*sweep, env=cluster.environment)
    notes = wait_for_notes(2, first)
    first.terminate()
    assert "Traceback" not in first.communicate()[1] and first.returncode == 128 + signal.SIGTERM
    assert all(saved_steps(f"sweep/seed={seed}")[0] > 20 for seed in (0, 1))
    assert_gone([note[key] for note in notes for key in ("pid", "parent")])

    for note in Path("notes").glob("*.json"):
        note.unlink()
    second = start(*sweep, env=cluster.environment)
    assert {note["node"] for note in wait_for_notes(2, second)} == {"0", "1"}
    cluster.lose_a_node()
    Path("notes/closed").unlink()
    assert "continuing it from its last checkpoint" in second.communicate()[1] and second.returncode == 0
    for seed in (0, 1):
        assert json.loads(Path(f"sweep/seed={seed}/summary.json").read_text())["exact"]
        assert Path(f"sweep/seed={seed}/train.log").read_text().count("Resuming from step")
        bj.train(config, {"seed": seed}, out=f"alone-{seed}")
        assert_same_bits(saved_arrays(f"sweep/seed={seed}"), saved_arrays(f"alone-{seed}"))
