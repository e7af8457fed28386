"""Measure what a run spends beside its updates: start-up, being called from Python, events, length and memory.

Run with nothing else on the machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BENCHMARKS, describe_machine, print_machine, print_table, train

PRESETS = ("dqn_cartpole", "sac_pendulum")
JAX_DQN = BENCHMARKS / "workloads" / "dqn_jax.yaml"
HOST_DQN = BENCHMARKS / "workloads" / "dqn_gymnasium.yaml"
IMPORTS = "import jax, flax.linen, optax, gymnasium, time; print(time.time() - {})"
PROGRAM = "import sys, border_jax as bj; bj.train(sys.argv[1], out=sys.argv[2])"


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
            printed = subprocess.check_output(command, cwd=BENCHMARKS, stderr=subprocess.DEVNULL)
            return float(printed.split()[0]) - began

    def seconds_to_import() -> float:
        return float(subprocess.check_output([sys.executable, "-c", IMPORTS.format(time.time())]))

    rows = []
    for preset in PRESETS:
        seconds_to_first_step(preset)  # fills the compilation cache
        pairs = [(seconds_to_first_step(preset), seconds_to_import()) for _ in range(rounds)]
        rows.append([preset, ", ".join(f"{ours:.2f} ({ours / imports:.2f}x)" for ours, imports in pairs)])
    print_table(["Preset", "Seconds to the first optimization step (of those to import the libraries)"], rows)


def library(rounds: int) -> None:
    def rate_from_python(config: Path) -> float:
        with tempfile.TemporaryDirectory() as out:
            subprocess.run([sys.executable, "-c", PROGRAM, config, out], check=True, capture_output=True)
            return json.loads(Path(out, "summary.json").read_text())["opt_steps_per_sec"]

    rows = []
    for config in (HOST_DQN, HOST_DQN.with_stem("sac_small")):
        ratios = [rate_from_python(config) / train(config).summary["opt_steps_per_sec"] for _ in range(rounds)]
        rows.append([config.stem, ", ".join(f"{ratio:.2f}x" for ratio in ratios)])
    print_table(["Workload", "The rate of `bj.train`, of the command's"], rows)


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


def pong_memory(rounds: int, filled: int = 2_000) -> None:
    """The buffer is allocated whole, however much of it is filled."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, steps in (("Train and save twice", 20), ("Resume, train and save twice", 40)):
            settings = {"trainer.warmup_period": filled, "trainer.max_opts": steps, "trainer.save_interval": 10}
            run = train("dqn_pong", settings | {"trainer.eval_interval": None}, out=Path(scratch))
            rows.append([name, f"{run.peak_rss_bytes / 1e9:.2f}"])
    print_table(["Pong, capacity 300,000", "Peak GB"], rows)


MEASUREMENTS = {measure.__name__: measure for measure in (start_up, library, events, length, pong_memory)}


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
