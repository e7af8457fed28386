"""Whatever fails, the run ends in bounded time, says why, and leaves no process behind."""

import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import border_jax as bj
from border_jax.cli import main
from border_jax.envs import watch
from tests.support.actor_envs import Numbered
from tests.support.faulty import TRAPPED
from tests.support.runs import COMMAND, saved_arrays, tiny, write_config
from tests.support.sweep_envs import assert_gone


def numbered(overrides=None, **kwargs):
    return tiny(
        "dqn",
        {
            "env": {"id": None, "entry_point": "tests.support.actor_envs:Numbered", "kwargs": kwargs},
            "agent.normalize_obs": True,
            "actors": {"count": 1, "n_buffer": 10},
            "trainer": {"max_opts": 10**6, "eval_interval": None},
            **(overrides or {}),
        },
    )


def test_an_error_in_an_env_comes_with_its_traceback_after_a_save():
    with pytest.raises(bj.EnvError, match=r"(?s)in actor 0: .*actor_envs\.py.*the simulator is on fire"):
        bj.train(numbered(fail_at=45), out="run")
    assert saved_arrays("run")["state.replay.size"].tolist() == [40]
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    assert multiprocessing.active_children() == []


def test_an_actor_whose_env_takes_long_is_named(monkeypatch, caplog):
    monkeypatch.setattr(watch, "STALL_SECONDS", 0.5)
    monkeypatch.setenv("TRAP", "pause training 15")
    config = tiny(overrides={**TRAPPED, "actors": {"count": 1, "n_buffer": 10}})
    assert bj.train(config, out="run")["status"] == "finished"
    assert "CartPole-v1 in actor 0 has not returned for" in caplog.text


def test_a_killed_actor_restarts_with_a_new_episode_a_bounded_number_of_times(caplog):
    with pytest.raises(bj.EnvError, match=r"actor 0 died with exit code -9, after actors.max_restarts \(1\)"):
        bj.train(numbered({"actors.max_restarts": 1}, die_at=35), out="run")
    assert sum("restarting" in text for _, level, text in caplog.record_tuples if level == logging.WARNING) == 1
    arrays = saved_arrays("run")
    rows = arrays["transitions.obs"][: arrays["state.replay.size"][0]]
    assert rows[:, 2].tolist() == [*range(30)] * 2 and len(np.unique(rows[:, 0])) == 2
    assert arrays["transitions.first"][30]  # in the middle of the episode before
    assert multiprocessing.active_children() == []


@contextmanager
def learner_with_actors(config):
    """A learner in a process group of its own, once it has started its actor, and all its descendants."""
    with Path("output").open("w") as output:
        learner = subprocess.Popen(
            [*COMMAND, "train", write_config(config), "--out", "run"], stderr=output, start_new_session=True
        )
    family = []
    try:
        while len(still_running(family)) < 2:  # the actor, and multiprocessing's resource tracker
            assert learner.poll() is None, Path("output").read_text()
            time.sleep(0.02)
            family = psutil.Process(learner.pid).children(recursive=True)
        yield learner, family
    finally:
        for process in [learner, *still_running(family)]:
            process.kill()
        learner.wait()


def still_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def test_no_worker_outlives_a_killed_parent_even_inside_a_call_that_hangs():
    code = """if True:
        import time
        from border_jax.utils.processes import Worker
        worker = Worker("actor 0", lambda parent: (parent.send("ready"), time.sleep(1000)))
        print(worker.receive(), flush=True)
        time.sleep(1000)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        ready, family = parent.stdout.readline(), psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert ready == b"ready\n" and len(family) == 2  # with multiprocessing's resource tracker
    assert_gone([process.pid for process in family])


def test_ctrl_c_while_an_actor_starts_stops_the_run_without_a_traceback():
    with learner_with_actors(numbered()) as (learner, _):
        time.sleep(0.3)
        os.killpg(learner.pid, signal.SIGINT)
        assert learner.wait(120) == 128 + signal.SIGINT
    output = Path("output").read_text()
    assert "Stopped (interrupted)" in output and "Traceback" not in output and "restarting" not in output


def test_a_script_without_a_main_guard_is_told_so():
    Path("script.py").write_text(
        "from border_jax.utils.processes import Worker\nWorker('actor 0', print, bytes(10**6)).receive()\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120)
    assert 'a script must train under `if __name__ == "__main__":`' in done.stderr.splitlines()[-1]


def test_an_env_that_cannot_be_pickled_is_refused():
    lock = threading.Lock()
    config = bj.AsyncTrainerConfig(max_opts=10, warmup_period=10)
    trainer = bj.AsyncTrainer.build(config, lambda: lock and Numbered())
    with pytest.raises(bj.ConfigError, match="must be picklable to reach actor 0"):
        trainer.train(bj.DQN(hidden=(8,), batch_size=8))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer.warmup_period=101", "trainer.warmup_period: is 101, more than replay.capacity"),
        ("actors.n_buffer=101", "actors.n_buffer: is 101, more than an actor's share"),
        ("seed=[0,1]", "actors: need one seed"),
        ("env.backend=jax", "actors: need an env on the host"),
        ("agent.explorer=softmax actors.eps_final=[0,1]", "actors.eps_final: needs an epsilon-greedy agent"),
        ("trainer.sync_interval=0", "trainer.sync_interval"),
    ],
)
def test_settings_that_could_never_work_exit_2(overrides, message, capsys):
    assert main(["train", write_config(numbered()), *overrides.split(), "--out", "run"]) == 2
    assert message in capsys.readouterr().err and not Path("run").exists()
