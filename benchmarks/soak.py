"""Kill training at random moments, and check that every run still ends with the bits of the unbroken one.

Needs the `mujoco` and `box2d` extras. Exits 1 if a run differs, fails to resume, or loses more than it may:
nothing after a stop signal, one save interval after SIGKILL, and two if a save was still being written.
"""

import argparse
import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import harness

WORKLOADS = {
    "DQN, CartPole, JAX, 1 env": ("DQN", "CartPole-v1", "jax", 1),
    "DQN, CartPole, Gymnasium, 4 envs": ("DQN", "CartPole-v1", "gymnasium", 4),
    "SAC, Pendulum, JAX, 4 envs": ("SAC", "Pendulum-v1", "jax", 4),
    "SAC, Pendulum, Gymnasium, 1 env": ("SAC", "Pendulum-v1", "gymnasium", 1),
    "SAC, Hopper, Gymnasium, 1 env": ("SAC", "Hopper-v5", "gymnasium", 1),
    "SAC, LunarLander, Gymnasium, 3 envs": ("SAC", "LunarLanderContinuous-v3", "gymnasium", 3),
}
PHASES = START_UP, WARM_UP, LEARNING, EVALUATION, SAVING = "start-up", "warm-up", "learning", "evaluation", "saving"
SIGNALS = {signal.SIGKILL: 7, signal.SIGTERM: 1, signal.SIGINT: 1, signal.SIGUSR1: 1}  # with their weights
MAX_OPTS, SAVE_INTERVAL, EVAL_INTERVAL, RECORD_INTERVAL = 4_000, 250, 200, 10
SECONDS_BEFORE_GIVING_UP = 900


def train(workload, folder):
    """The child. It prints each step that it reaches, each evaluation, and a digest of its last state."""
    import jax
    import numpy as np

    import border_jax as bj

    class Announcer(bj.NullRecorder):
        def store(self, step, record):
            print("step", step, flush=True)

    class Evaluator(bj.Evaluator):
        def evaluate(self, policy, seed):
            print("evaluating", policy.opt_steps, flush=True)
            return super().evaluate(policy, seed)

    agent, name, backend, num_envs = WORKLOADS[workload]
    env = bj.EnvConfig(name, backend, num_envs)
    config = bj.TrainerConfig(
        max_opts=MAX_OPTS,
        warmup_period=20_000 if backend == "jax" else 1_000,
        opt_interval=2,
        eval_interval=EVAL_INTERVAL,
        record_interval=RECORD_INTERVAL,
        save_interval=SAVE_INTERVAL,
        model_dir=folder,
    )
    replay = bj.ReplayBufferConfig(capacity=config.warmup_period + 2_000)  # so that the ring wraps
    trainer = bj.Trainer.build(config, env, replay_buffer_config=replay)
    evaluator = Evaluator(env, episodes=2)
    state = trainer.train(getattr(bj, agent)(hidden=(16,), batch_size=16), Announcer(), evaluator=evaluator)
    print("digest", hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(state))).hexdigest())


@dataclass(frozen=True)
class Kill:
    signal: signal.Signals
    phase: str
    lost: int  # optimization steps
    mid_save: bool

    @property
    def allowed(self):
        return 0 if self.signal != signal.SIGKILL else SAVE_INTERVAL * (2 if self.mid_save else 1)


class Start:
    """One start of a run, as seen from outside."""

    def __init__(self, workload, folder):
        self.folder, self.first_step, self._old_summary = folder, saved_step(folder), summary_time(folder)
        self._output, self._errors = folder.with_suffix(".out"), folder.with_suffix(".err")
        with self._output.open("w") as output, self._errors.open("w") as errors:
            command = [sys.executable, __file__, "--child", workload, folder]
            self.process = subprocess.Popen(command, stdout=output, stderr=errors)
        self.began = time.monotonic()

    def last_line(self):
        lines = self._output.read_text().split("\n")[:-1]
        return lines[-1].split() if lines else ("step", self.first_step)

    def step(self):
        word, value = self.last_line()
        return MAX_OPTS if word == "digest" else int(value)

    def is_saving(self, directories="*"):
        return any(self.folder.glob(f"{directories}/.writing-*"))

    def phase(self):
        if summary_time(self.folder) == self._old_summary:
            return START_UP
        if self.last_line()[0] == "evaluating":
            return EVALUATION
        return SAVING if self.is_saving() else LEARNING if self.step() else WARM_UP

    def wait_until(self, reached):
        while self.process.poll() is None and not reached():
            if time.monotonic() - self.began > SECONDS_BEFORE_GIVING_UP:
                self.process.kill()
                raise TimeoutError(f"{self.folder.name} hangs")
            time.sleep(0.002 if self.phase() != START_UP else 0.02)

    def expect(self, *statuses):
        self.wait_until(lambda: False)
        if self.process.returncode not in statuses:
            raise RuntimeError(f"{self.folder.name} exited {self.process.returncode}:\n{self._errors.read_text()}")

    def result(self):
        self.expect(0)
        summary = json.loads((self.folder / "summary.json").read_text())
        return self.last_line()[1], [summary[key] for key in ("env_steps", "exact", "eval_reward", "best_eval_reward")]


def saved_step(folder):
    return max((int(path.name) for path in folder.glob("checkpoints/[0-9]*")), default=0)


def summary_time(folder):
    """Each start writes the summary once it has compiled."""
    path = folder / "summary.json"
    return path.stat().st_mtime_ns if path.exists() else None


def kill_once(workload, folder, start_up_seconds, rng):
    """Start the run and kill it at a random moment of a random phase. None if it finished first."""
    start = Start(workload, folder)
    aim = rng.choice([START_UP, LEARNING, EVALUATION, SAVING] if start.first_step else [START_UP, *[WARM_UP] * 3])
    if not start.first_step and rng.random() < 0.25:
        aim = SAVING  # which lets the run get past warm-up
    if aim == START_UP:
        moment = start.began + rng.uniform(0, start_up_seconds)
        start.wait_until(lambda: time.monotonic() > moment or start.phase() != START_UP)
    else:
        step = 0 if aim == WARM_UP else start.first_step + rng.randint(1, 2 * SAVE_INTERVAL)
        start.wait_until(lambda: start.phase() != START_UP and start.step() >= step)
        start.wait_until(lambda: start.phase() == aim or start.step() > step + SAVE_INTERVAL)
        time.sleep(rng.uniform(0, 0.05 if aim == SAVING else 0.005))

    start.process.send_signal(signal.SIGSTOP)  # so that the phase is the one that the signal hits
    if start.process.poll() is not None:
        start.expect(0)
        return None
    phase, (number,) = start.phase(), rng.choices(list(SIGNALS), list(SIGNALS.values()))
    start.process.send_signal(number)
    start.process.send_signal(signal.SIGCONT)
    # Python turns a SIGINT inside some imports into another error, with status 1.
    start.expect(-number, 128 + number, 0, *([1] if (number, phase) == (signal.SIGINT, START_UP) else []))
    return Kill(number, phase, max(0, start.step() - saved_step(folder)), start.is_saving("checkpoints"))


def soak(workload, n_kills, scratch, seed):
    """The kills, and for each broken run whether it ended as the unbroken one did."""
    rng, name = random.Random(f"{seed} {workload}"), str(list(WORKLOADS).index(workload))
    unbroken = Start(workload, scratch / f"{name}-unbroken")
    unbroken.wait_until(lambda: unbroken.phase() != START_UP)
    start_up_seconds = (time.monotonic() - unbroken.began) / 2  # later starts find their programs compiled
    expected, kills, equal = unbroken.result(), [], []
    while len(kills) < n_kills:
        folder = scratch / f"{name}-broken-{len(equal)}"
        while len(kills) < n_kills and saved_step(folder) < MAX_OPTS:
            if kill := kill_once(workload, folder, start_up_seconds, rng):
                kills.append(kill)
                print(f"{workload}: {kill.signal.name} in {kill.phase} lost {kill.lost} steps", file=sys.stderr)
        equal.append(Start(workload, folder).result() == expected)
    return kills, equal


def report(results):
    harness.print_table(
        ["Workload", "Kills", *PHASES, "Runs equal to the unbroken one"],
        [
            [name, len(kills), *(sum(k.phase == phase for k in kills) for phase in PHASES), f"{sum(eq)} of {len(eq)}"]
            for name, (kills, eq) in results.items()
        ],
    )
    kills = [kill for own, _ in results.values() for kill in own]
    groups = {
        "SIGTERM, SIGINT or SIGUSR1": [k for k in kills if k.signal != signal.SIGKILL],
        "SIGKILL": [k for k in kills if k.signal == signal.SIGKILL and not k.mid_save],
        "SIGKILL while a checkpoint was being written": [k for k in kills if k.signal == signal.SIGKILL and k.mid_save],
    }
    harness.print_table(
        ["Signal", "Kills", "Most steps lost", "Allowed"],
        [[name, len(own), max(k.lost for k in own), own[0].allowed] for name, own in groups.items() if own],
    )
    print(f"A save interval is {SAVE_INTERVAL} steps, and progress is seen every {RECORD_INTERVAL}.\n")
    return all(kill.lost <= kill.allowed for kill in kills) and all(all(equal) for _, equal in results.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="in all (default: 100)")
    parser.add_argument("--jobs", type=int, default=1, help="workloads at a time (default: 1)")
    parser.add_argument("--seed", type=int, default=0, help="of the signals and the moments aimed at (default: 0)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the workloads with this in their name")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return train(*args.child)
    names = [name for name in WORKLOADS if args.only.lower() in name.lower()]
    if not names or min(args.kills, args.jobs) < 1:
        parser.error(f"--kills and --jobs start at 1, and --only must match one of: {'; '.join(WORKLOADS)}")
    shares = {name: len(range(index, args.kills, len(names))) for index, name in enumerate(names[: args.kills])}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(scratch, "cache")))
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        jobs = {name: pool.submit(soak, name, share, Path(scratch), args.seed) for name, share in shares.items()}
        passed = report({name: job.result() for name, job in jobs.items()})
    harness.print_machine(harness.describe_machine())
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
