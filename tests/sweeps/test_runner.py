"""Signals, losses and failures, on stand-in tasks that start in a fraction of a second."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from border_jax.sweeps.engines import ThisMachine
from border_jax.sweeps.job import Share
from border_jax.sweeps.runner import MAX_RESTARTS, Runner
from tests.support.sweep_envs import assert_gone, dies, wait_for_notes

SWEEP = """if True:
    from border_jax.sweeps.engines import ThisMachine
    from border_jax.sweeps.job import Share
    from border_jax.sweeps.runner import Runner
    from tests.support.sweep_envs import saves_on_a_signal

    try:
        list(Runner(ThisMachine()).run(dict.fromkeys("abc", saves_on_a_signal).items(), [Share()] * 2))
    except KeyboardInterrupt:
        raise SystemExit(130)
"""


@pytest.fixture
def sweep():
    """Of three tasks, two at a time, once those are under way."""
    Path("notes").mkdir()
    with subprocess.Popen([sys.executable, "-c", SWEEP], start_new_session=True) as process:
        process.children = [note["pid"] for note in wait_for_notes(2, process)]
        yield process
        process.kill()


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGUSR1), (os.killpg, signal.SIGINT)])
def test_a_stop_signal_waits_for_every_save_and_starts_nothing_more(sweep, send, number):
    send(sweep.pid, number)
    assert sweep.wait() == 128 + number
    assert sorted(int(path.stem) for path in Path("notes").glob("*.saved")) == sorted(sweep.children)
    assert len(list(Path("notes").glob("*.json"))) == 2


def test_the_runs_of_a_killed_sweep_end(sweep):
    sweep.kill()
    assert_gone(sweep.children)


def test_a_lost_task_is_tried_again_so_often_and_a_failed_one_stops_no_other():
    tasks = {"fails": lambda _: 1 / 0, "once": partial(dies, "once", 1), "always": partial(dies, "always", 99)}
    ends = dict(Runner(ThisMachine()).run(tasks.items(), [Share()] * 2))
    assert "ZeroDivisionError" in ends["fails"].error and ends["once"].result == "done"
    assert "exit code -9" in ends["always"].error and Path("always").read_text() == "x" * (1 + MAX_RESTARTS)


def test_a_process_that_is_deaf_to_stop_signals_stays_so_when_it_starts_a_job():
    """Such a process is a Ray worker, which has to outlive a signal to the whole job until its run has saved."""
    script = """
import signal
from border_jax.sweeps.job import Job, Share, pack

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
Job(pack(id), Share()).close()
assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGTERM}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
