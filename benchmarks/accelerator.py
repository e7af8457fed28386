"""Optimization steps per second on a GPU, with and without `deterministic`, beside the peers, within eight minutes.

All jobs compile side by side, and are then timed in turn. It installs nothing: a job that fails, as for a missing
peer, or that is not ready in time, is reported as such. With --small it runs the accelerator's path on any machine.
"""

import argparse
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import yaml
from harness import BENCHMARKS, DEFAULT_PEERS_ENV, describe_machine, print_machine, print_table

from border_jax.config.overrides import apply_overrides

READY_SECONDS, TOTAL_SECONDS, TIMED_SECONDS = 270, 450, 2.0
JAX = {"env.backend": "jax"}
MANY = JAX | {"env.num_envs": 1024, "agent.batch_size": 8192, "trainer.opt_interval": 512}
FEWER = {"env.num_envs": 64, "agent.batch_size": 512, "trainer.opt_interval": 32}
# The file in workloads/, its overrides, those of --small, and the peers.
WORKLOADS = {
    "DQN, JAX CartPole": ("dqn_jax", {}, {}, ["Rejax"]),
    "DQN, JAX CartPole, many seeds": ("dqn_jax", {"seed": list(range(256))}, {"seed": [0, 1, 2, 3]}, ["Rejax"]),
    "SAC, JAX Pendulum": ("sac_gymnasium", JAX, {}, []),
    "SAC, many JAX Pendulums, bfloat16": ("sac_gymnasium", MANY | {"agent.compute_dtype": "bfloat16"}, FEWER, []),
    "DQN, Gymnasium CartPole": ("dqn_gymnasium", {}, {}, ["SB3", "SBX"]),
    "SAC, Gymnasium Pendulum": ("sac_gymnasium", {}, {}, ["SB3", "SBX"]),
    "DQN, Pong": ("dqn_pong", {}, {"trainer.warmup_period": 16, "agent.batch_size": 2}, ["SB3"]),
}
OURS = {"deterministic": True, "not deterministic": False}


class Job:
    """A process that prepares one measurement, and then takes it whenever it is asked."""

    def __init__(self, python, script, folder, **arguments):
        self.rates, self.device, self.problem, self._process = [], "", None, None
        self._command = [python, BENCHMARKS / "peers" / "serve.py", BENCHMARKS / script, json.dumps(arguments)]
        self._folder = Path(tempfile.mkdtemp(dir=folder))

    def prepare(self, deadline):
        # Every job holds the card at once, so none may reserve most of its memory.
        variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "BORDER_JAX_BACKEND": "accelerator"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, env=variables, stderr=log, **pipes)
        self._answer(deadline)

    def measure(self, seconds, deadline):
        if not self.problem and time.monotonic() + seconds < deadline:
            print(seconds, file=self._process.stdin)
            if answer := self._answer(deadline):
                self.rates.append(answer["opt_steps_per_sec"])
                self.device = answer["device"]

    def _answer(self, deadline):
        if not select.select([self._process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
            self.problem = "out of time"
        elif line := self._process.stdout.readline():
            return json.loads(line)
        else:
            self.problem = ((self._folder / "log").read_text().splitlines() or ["died"])[-1]
        self.close()
        return None

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()


def make_jobs(title, arguments, folder):
    name, overrides, small, peers = WORKLOADS[title]
    config = yaml.safe_load((BENCHMARKS / "workloads" / f"{name}.yaml").read_text())
    config = apply_overrides(config, overrides | ({"agent.hidden": [64, 64]} | small if arguments.small else {}))
    jobs = {
        label: Job(
            sys.executable, "our_speed.py", folder, config=apply_overrides(config, {"trainer.deterministic": on})
        )
        for label, on in OURS.items()
    }
    for peer in peers:
        script, more = ("rejax_speed", {}) if peer == "Rejax" else ("baselines_speed", {"library": peer})
        jobs[peer] = Job(arguments.peers_python, f"peers/{script}.py", folder, config=config, **more)
    return jobs


def table_rows(title, jobs):
    rounds = zip(*(job.rates for label, job in jobs.items() if label not in OURS and job.rates), strict=False)
    fastest = list(map(max, rounds))
    for label, job in jobs.items():
        ratios = [ours / theirs for ours, theirs in zip(job.rates, fastest, strict=False)] if label in OURS else []
        rates = "; ".join([f"{rate:,.1f}" for rate in job.rates] + [job.problem] * bool(job.problem))
        yield [title, label, job.device, rates or "out of time", f"{statistics.median(ratios):.2f}x" if ratios else ""]
        title = ""


def main():
    installed = DEFAULT_PEERS_ENV / "bin" / "python"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="small networks, few envs and seeds, and short timings")
    parser.add_argument("--rounds", type=int, default=3, help="as far as the time allows (default: 3)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the workloads with this in their name")
    parser.add_argument(
        "--peers-python",
        type=lambda text: Path(text).absolute(),
        default=installed if installed.exists() else sys.executable,
        help="(default: that of .venv-peers, which `make benchmark` sets up, or else this one)",
    )
    arguments, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        titles = [title for title in WORKLOADS if arguments.only.lower() in title.lower()]
        workloads = {title: make_jobs(title, arguments, folder) for title in titles}
        jobs = [job for own in workloads.values() for job in own.values()]
        for job in jobs:
            stack.callback(job.close)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list(threads.map(lambda job: job.prepare(began + READY_SECONDS), jobs))
        for _ in range(arguments.rounds):
            for job in jobs:
                job.measure(TIMED_SECONDS / (4 if arguments.small else 1), began + TOTAL_SECONDS)
            jobs.reverse()  # a machine that drifts must not always favour the same side
    rows = [row for title, own in workloads.items() for row in table_rows(title, own)]
    print_table(["Workload", "Library", "Device", "Steps a second and seed, by round", "To the fastest peer"], rows)
    print_machine(describe_machine() | {"Took": f"{time.monotonic() - began:.0f} s"})
    return int(any(job.problem for own in workloads.values() for label, job in own.items() if label in OURS))


if __name__ == "__main__":
    sys.exit(main())
