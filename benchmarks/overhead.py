"""Measure what a run spends beside its updates: start-up, events, length, capacity and memory.

Run with nothing else on the machine.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BENCHMARKS, describe_machine, print_machine, print_table, train

PRESETS = ("dqn_cartpole", "sac_pendulum")
NO_EVENTS = {f"trainer.{key}_interval": None for key in ("eval", "record", "save")}
JAX_DQN = BENCHMARKS / "workloads" / "dqn_jax.yaml"
HOST_DQN = BENCHMARKS / "workloads" / "dqn_gymnasium.yaml"


class FirstRecord:
    """A recorder that prints when the first optimization step was recorded."""

    def store(self, step, record):
        print(time.time())

    def flush(self):
        pass

    def close(self):
        pass


def start_up(rounds: int) -> None:
    def seconds_to_first_step(preset: str) -> float:
        with tempfile.TemporaryDirectory() as out:
            settings = ["trainer.max_opts=1", "trainer.eval_interval=null", "recorders=[overhead:FirstRecord]"]
            command = [sys.executable, "-m", "border_jax", "train", preset, *settings, "--out", out]
            began = time.time()
            return float(subprocess.check_output(command, cwd=BENCHMARKS, stderr=subprocess.DEVNULL)) - began

    rows = []
    for preset in PRESETS:
        seconds_to_first_step(preset)  # fills the compilation cache
        rows.append([preset, ", ".join(f"{seconds_to_first_step(preset):.1f}" for _ in range(rounds))])
    print_table(["Preset", "Seconds from the command to the first optimization step"], rows)


def events(rounds: int) -> None:
    rows = []
    for preset in PRESETS:
        shares = []
        for _ in range(rounds):
            run = train(preset)
            shares.append(run.summary["event_seconds"] / run.wall_seconds)
        rows.append([preset, ", ".join(f"{share:.1%}" for share in shares)])
    print_table(["Preset", "Share of the command's time in evaluating, recording and saving"], rows)


def length(rounds: int) -> None:
    rows = []
    for name, config, steps in (("Gymnasium", HOST_DQN, 10_000), ("JAX", JAX_DQN, 30_000)):
        train(config, {"trainer.max_opts": 1})  # compiling would set the peak of the first run
        for count in (steps, 10 * steps):
            run = train(config, {"trainer.max_opts": count})
            rate, peak = run.summary["opt_steps_per_sec"], run.peak_rss_bytes
            rows.append([f"DQN, {name} CartPole", f"{count:,}", f"{1e6 / rate:.0f}", f"{peak / 1e6:.0f}"])
    print_table(["Workload", "Steps", "Microseconds a step", "Peak MB"], rows)


def capacity(rounds: int) -> None:
    rows = []
    for name, priorities in (("Uniform", None), ("Prioritized", {})):
        times = {100_000: [], 1_000_000: []}
        for _ in range(rounds):
            for size, measured in times.items():
                # The warm-up fills the buffer, so that batches come from all of it.
                settings = {"replay.capacity": size, "trainer.warmup_period": size, "trainer.max_opts": 20_000}
                run = train(JAX_DQN, settings | {"replay.per_config": priorities})
                measured.append(1e6 / run.summary["opt_steps_per_sec"])
        ratio = statistics.median(large / small for small, large in zip(*times.values(), strict=True))
        rows.append([name, *(", ".join(f"{t:.0f}" for t in each) for each in times.values()), f"{ratio:.2f}"])
    print_table(["Replay", "Microseconds a step, 100,000", "1,000,000", "Median ratio"], rows)


def pong_memory(rounds: int, filled: int = 2_000) -> None:
    """The buffer is allocated and saved whole, however much of it is filled."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, steps in (("Train and save twice", 20), ("Resume, train and save twice", 40)):
            settings = {"trainer.warmup_period": filled, "trainer.max_opts": steps, "trainer.save_interval": 10}
            run = train("dqn_pong", settings | {"trainer.eval_interval": None}, out=Path(scratch))
            rows.append([name, f"{run.peak_rss_bytes / 1e9:.2f}"])
    print_table(["Pong, capacity 300,000", "Peak GB"], rows)


MEASUREMENTS = {measure.__name__: measure for measure in (start_up, events, length, capacity, pong_memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MEASUREMENTS), metavar="NAME", help=", ".join(MEASUREMENTS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MEASUREMENTS):
        parser.error(f"unknown measurement {', '.join(unknown)}")
    for name in arguments.names:
        MEASUREMENTS[name](arguments.rounds)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
