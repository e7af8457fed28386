"""The example job script, with a real trainer and real signals. Only `scontrol` is a stand-in."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support.runs import tiny, write_config

SCRIPT = Path(__file__).parents[2] / "examples/slurm_requeue.sh"


def submit(*arguments):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> requests\n')
    Path("scontrol").chmod(0o755)
    path = os.pathsep.join([str(Path.cwd()), str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.Popen(["bash", SCRIPT, *arguments], env=os.environ | {"PATH": path, "SLURM_JOB_ID": "7"})


def test_the_warning_saves_and_requeues_the_job():
    job = submit(write_config(tiny(overrides={"trainer.max_opts": 10**9})), "--out", "a run", "--time-limit", "200")
    summary = Path("a run/summary.json")
    while job.poll() is None and not summary.exists():
        time.sleep(0.1)
    job.send_signal(signal.SIGUSR1)
    assert job.wait() == 0
    assert json.loads(summary.read_text())["status"] == "interrupted"
    assert Path("requests").read_text() == "requeue 7\n"


def test_a_job_that_fails_is_not_requeued():
    assert submit("missing.yaml").wait() == 2
    assert not Path("requests").exists()
