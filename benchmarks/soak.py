"""Kill training at random moments, and check that every run still ends with the bits of the unbroken one.

Needs the `dev` extra. Exits 1 if a run differs, fails to resume, or loses more than it may:
nothing after a stop signal, one save interval after SIGKILL, and two if a save was still being written.
Of a run in a store, SIGKILL also loses what was not yet uploaded, which has no fixed limit.
"""

import argparse
import hashlib
import json
import math
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import harness
import numpy as np
import pandas as pd

sys.path.append(str(harness.BENCHMARKS.parent))
from tests.support.s3 import running_s3

CARTPOLE = {"id": "CartPole-v1"}
WORKLOADS = {
    "DQN, JAX CartPole": {"env": CARTPOLE | {"backend": "jax"}},
    "DQN, 3 seeds on threads, JAX CartPole": {"env": CARTPOLE | {"backend": "jax"}, "seed": [0, 1, 2]},
    "SAC, Gymnasium Pendulum, the defaults": {"env": {"id": "Pendulum-v1"}, "agent": "SAC"},
    "DQN, 4 Gymnasium CartPoles": {"env": CARTPOLE | {"num_envs": 4}},
    "DQN, frame stacks, priorities, n-step": {
        "env": CARTPOLE | {"frame_stack": 2},
        "replay": {"per_config": {}, "n_step": 3},
    },
    "DQN, a dataset": {"env": CARTPOLE, "dataset": "data.npz"},
    "DQN, S3, the disk wiped before each start": {"env": CARTPOLE, "store": True},
    "DQN, 3 JAX CartPoles, the accelerator's path": {
        "env": CARTPOLE | {"backend": "jax", "num_envs": 3},
        "backend": "accelerator",
    },
    "TD3, Gymnasium Hopper": {"env": {"id": "Hopper-v5"}, "agent": "TD3"},
    "SAC, mixed actions, memory": {
        "env": {"entry_point": "hard_tasks:Depot"},
        "agent": "SAC",
        "own": {"memory": {"length": 8}},
    },
    "PQN, 4 JAX CartPoles": {
        "env": CARTPOLE | {"backend": "jax", "num_envs": 4},
        "agent": "PQN",
        "own": {"rollout": 4},
    },
    "DQN, FrozenLake, seeking untried actions": {"env": {"id": "FrozenLake-v1"}},
    "DQN, tic-tac-toe by self-play": {"env": {"id": "classic/tictactoe-v3", "backend": "pettingzoo"}},
    "DQN, a constraint": {
        "env": {"entry_point": "tests.test_constraints:Shop", "backend": "jax"},
        "constraints": {"vouchers": 5},
    },
    "DQN, a table with text and gaps": {
        "dataset": "log.csv",
        "columns": {
            "observations": ["day", "region", "price"],
            "actions": "order",
            "rewards": "profit",
            "episode": "shop",
        },
    },
}
# Each start is forked from a process that has only imported these, which is most of a small run's time.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["__main__", "border_jax.training.trainer", "border_jax.agents.dqn", "orbax.checkpoint"])
PHASES = START_UP, WARM_UP, LEARNING, EVALUATION, SAVING = "start-up", "warm-up", "learning", "evaluation", "saving"
SIGNALS = {signal.SIGKILL: 7, signal.SIGTERM: 1, signal.SIGINT: 1, signal.SIGUSR1: 1}  # with their weights
MAX_OPTS, SAVE_INTERVAL, EVAL_INTERVAL, RECORD_INTERVAL = 1_500, 100, 80, 10
SECONDS_BEFORE_GIVING_UP = 900


def child(workload, folder, output):
    os.dup2(os.open(output, os.O_WRONLY), 1)
    os.dup2(os.open(output.with_suffix(".err"), os.O_WRONLY), 2)
    try:
        train(WORKLOADS[workload], folder)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def train(settings, folder):
    """It prints each step that it reaches, each evaluation, and a digest of its last state."""
    import jax

    import border_jax as bj
    from tests.support.runs import saved_arrays

    os.environ |= {"XDG_CACHE_HOME": str(folder), "BORDER_JAX_BACKEND": settings.get("backend", "cpu")}

    class Announcer(bj.NullRecorder):
        def store(self, step, record):
            print("step", step, flush=True)

    class Evaluator(bj.Evaluator):
        def evaluate(self, policy, seed):
            print("evaluating", policy.opt_steps, flush=True)
            return super().evaluate(policy, seed)

    env = bj.EnvConfig(**settings["env"]) if "env" in settings else None
    config = bj.TrainerConfig(
        max_opts=MAX_OPTS,
        eval_interval=EVAL_INTERVAL if env else None,
        record_interval=RECORD_INTERVAL,
        save_interval=SAVE_INTERVAL,
        model_dir=f"s3://bucket/{folder.name}" if "store" in settings else folder,
    )
    replay, own = None, settings.get("own", {})
    if env and "rollout" not in own:
        config = config.replace(warmup_period=300 if env.on_host else 5_000, opt_interval=2)
        replay = bj.ReplayBufferConfig(config.warmup_period + 500, **settings.get("replay", {}))  # so that it wraps
    dataset = None
    if "dataset" in settings:
        dataset = bj.DatasetConfig(folder.parent / settings["dataset"], columns=settings.get("columns"))
    trainer = bj.Trainer.build(config, env, replay_buffer_config=replay, dataset_config=dataset)
    agent = getattr(bj, settings.get("agent", "DQN"))(hidden=(16,), batch_size=16, **own)
    evaluator = Evaluator(env.replace(max_episode_steps=50), episodes=2) if env else None
    if "constraints" in settings:  # A Trainer takes none.
        parts = {"env": env, "agent": agent, "replay": replay, "trainer": config}
        bj.train(parts | {"constraints": settings["constraints"], "recorders": [Announcer()]})
        state = saved_arrays(folder)
    else:
        state = trainer.train(agent, Announcer(), seed=settings.get("seed", 0), evaluator=evaluator)
    print("digest", hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(state))).hexdigest())


@dataclass(frozen=True)
class Kill:
    signal: signal.Signals
    phase: str
    lost: int  # optimization steps
    mid_save: bool
    stored: bool

    @property
    def allowed(self):
        if self.signal != signal.SIGKILL:
            return 0
        return math.inf if self.stored else SAVE_INTERVAL * (2 if self.mid_save else 1)


class Start:
    """One start of a run, as seen from outside."""

    s3 = None

    def __init__(self, workload, folder):
        self.folder, self.stored = folder, "store" in WORKLOADS[workload]
        if self.stored:
            shutil.rmtree(folder, ignore_errors=True)
        self._output, self._errors = folder.with_suffix(".out"), folder.with_suffix(".err")
        for path in (self._output, self._errors):
            path.write_text("")
        self.first_step, self._old_summary = self.saved_step(), self._summary_time()
        self.process = CONTEXT.Process(target=child, args=(workload, folder, self._output))
        self.process.start()
        self.began = time.monotonic()

    def _local(self):
        return next(self.folder.glob("border-jax-runs/*/*"), self.folder) if self.stored else self.folder

    def saved_step(self):
        if self.stored:
            return max(self.s3.saved_steps(self.folder.name), default=0)
        return max((int(path.name) for path in self.folder.glob("checkpoints/[0-9]*")), default=0)

    def _summary_time(self):
        """Each start writes the summary once it has compiled. For a stored run, the first output counts."""
        with suppress(OSError):
            return (
                (self._output.stat().st_size or None)
                if self.stored
                else (self.folder / "summary.json").stat().st_mtime_ns
            )
        return None

    def last_line(self):
        lines = self._output.read_text().split("\n")[:-1]
        return lines[-1].split() if lines else ("step", self.first_step)

    def step(self):
        word, value = self.last_line()
        return MAX_OPTS if word == "digest" else int(value)

    def is_saving(self, directories=("checkpoints", "best")):
        with suppress(FileNotFoundError):
            return any(any(self._local().glob(f"{name}/.writing-*")) for name in directories)
        return False

    def phase(self):
        if self._summary_time() == self._old_summary:
            return START_UP
        if self.last_line()[0] == "evaluating":
            return EVALUATION
        return SAVING if self.is_saving() else LEARNING if self.step() else WARM_UP

    def wait_until(self, reached):
        while self.process.is_alive() and not reached():
            if time.monotonic() - self.began > SECONDS_BEFORE_GIVING_UP:
                self.process.kill()
                raise TimeoutError(f"{self.folder.name} hangs")
            time.sleep(0.005 if self.phase() != START_UP else 0.03)

    def expect(self, *statuses):
        self.wait_until(lambda: False)
        if self.process.exitcode not in statuses:
            raise RuntimeError(f"{self.folder.name} exited {self.process.exitcode}:\n{self._errors.read_text()}")

    def result(self):
        self.expect(0)
        path = self.folder / "summary.json"
        summary = json.loads(self.s3.read(f"{self.folder.name}/{path.name}") if self.stored else path.read_text())
        return self.last_line()[1], [
            summary.get(key) for key in ("env_steps", "exact", "eval_reward", "best_eval_reward")
        ]


def kill_once(start, start_up_seconds, rng):
    """At a random moment of a random phase. None if the run finished first."""
    aim = rng.choice([START_UP, LEARNING, EVALUATION, SAVING] if start.first_step else [START_UP, *[WARM_UP] * 3])
    if not start.first_step and rng.random() < 0.4:
        aim = SAVING  # which lets the run get past warm-up
    if aim == START_UP:
        moment = start.began + rng.uniform(0, start_up_seconds)
        start.wait_until(lambda: time.monotonic() > moment or start.phase() != START_UP)
    else:
        step = 0 if aim == WARM_UP else start.first_step + rng.randint(1, SAVE_INTERVAL * 3 // 2)
        start.wait_until(lambda: start.phase() != START_UP and start.step() >= step)
        start.wait_until(lambda: start.phase() == aim or start.step() > step + SAVE_INTERVAL)
        time.sleep(rng.uniform(0, 0.05 if aim == SAVING else 0.005))

    (number,) = rng.choices(list(SIGNALS), list(SIGNALS.values()))
    try:
        os.kill(start.process.pid, signal.SIGSTOP)  # so that the phase is the one that the signal hits
        phase = start.phase()
        os.kill(start.process.pid, number)
    except ProcessLookupError:
        start.expect(0)
        return None
    with suppress(ProcessLookupError):
        os.kill(start.process.pid, signal.SIGCONT)
    # Python turns a SIGINT inside some imports into another error, with status 1.
    start.expect(-number, 128 + number, 0, *([1] if (number, phase) == (signal.SIGINT, START_UP) else []))
    if start.process.exitcode == 0:
        return None
    lost = max(0, start.step() - start.saved_step())
    return Kill(number, phase, lost, start.is_saving(["checkpoints"]), start.stored)


def soak(workload, n_kills, scratch, seed):
    """The kills, and for each broken run whether it ended as the unbroken one did."""
    rng, name = random.Random(f"{seed} {workload}"), str(list(WORKLOADS).index(workload))
    unbroken = Start(workload, scratch / f"{name}-unbroken")
    unbroken.wait_until(lambda: unbroken.phase() != START_UP)
    start_up_seconds = (time.monotonic() - unbroken.began) / 2  # later starts find their programs compiled
    expected, kills, equal = unbroken.result(), [], []
    while len(kills) < n_kills:
        folder = scratch / f"{name}-broken-{len(equal)}"
        saved = 0
        while len(kills) < n_kills and saved < MAX_OPTS:
            start = Start(workload, folder)
            kill, saved = kill_once(start, start_up_seconds, rng), start.saved_step()
            if kill:
                kills.append(kill)
                print(f"{workload}: {kill.signal.name} in {kill.phase} lost {kill.lost} steps", file=sys.stderr)
        equal.append(Start(workload, folder).result() == expected)
        print(f"{workload}: equal after {len(kills)} kills: {equal[-1]}", file=sys.stderr)
    return kills, equal


def write_datasets(folder, n=999):
    rng = np.random.default_rng(0)
    columns = {"observations": rng.normal(size=(n, 4)), "actions": rng.integers(2, size=n)}
    np.savez(folder / "data.npz", **columns, rewards=rng.normal(size=n), terminals=np.arange(n) % 9 == 8)
    table = {"shop": np.arange(n) // 9, "day": np.datetime64("2026-01-01") + np.arange(n), "profit": rng.normal(size=n)}
    table |= {"region": rng.choice(["north", "south", ""], n), "price": rng.choice([1.5, 4, 9, np.nan], n)}
    pd.DataFrame(table | {"order": rng.choice(["hold", "buy"], n)}).to_csv(folder / "log.csv", index=False)


def report(results):
    harness.print_table(
        ["Workload", "Kills", *PHASES, "Runs equal to the unbroken one"],
        [
            [name, len(kills), *(sum(k.phase == phase for k in kills) for phase in PHASES), f"{sum(eq)} of {len(eq)}"]
            for name, (kills, eq) in results.items()
        ],
    )
    kills = [kill for own, _ in results.values() for kill in own]
    local = [k for k in kills if k.signal == signal.SIGKILL and not k.stored]
    groups = {
        "SIGTERM, SIGINT or SIGUSR1": [k for k in kills if k.signal != signal.SIGKILL],
        "SIGKILL": [k for k in local if not k.mid_save],
        "SIGKILL while a checkpoint was being written": [k for k in local if k.mid_save],
        "SIGKILL of a run in a store": [k for k in kills if k.signal == signal.SIGKILL and k.stored],
    }
    harness.print_table(
        ["Signal", "Kills", "Most steps lost", "Allowed"],
        [[name, len(own), max(k.lost for k in own), own[0].allowed] for name, own in groups.items() if own],
    )
    print(f"A save interval is {SAVE_INTERVAL} steps, and progress is seen every {RECORD_INTERVAL}.\n")
    return all(kill.lost <= kill.allowed for kill in kills) and all(all(equal) for _, equal in results.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="in all (default: 1000)")
    parser.add_argument("--jobs", type=int, default=1, help="workloads at a time (default: 1)")
    parser.add_argument("--seed", type=int, default=0, help="of the signals and the moments aimed at (default: 0)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the workloads with this in their name")
    args = parser.parse_args()
    names = [name for name in WORKLOADS if args.only.lower() in name.lower()]
    if not names or min(args.kills, args.jobs) < 1:
        parser.error(f"--kills and --jobs start at 1, and --only must match one of: {'; '.join(WORKLOADS)}")
    shares = {name: len(range(index, args.kills, len(names))) for index, name in enumerate(names[: args.kills])}
    with tempfile.TemporaryDirectory() as scratch, running_s3() as Start.s3, ThreadPoolExecutor(args.jobs) as pool:
        os.environ |= Start.s3.environment
        write_datasets(Path(scratch))
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(scratch, "cache")))
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        jobs = {name: pool.submit(soak, name, share, Path(scratch), args.seed) for name, share in shares.items()}
        passed = report({name: job.result() for name, job in jobs.items()})
    harness.print_machine(harness.describe_machine())
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
