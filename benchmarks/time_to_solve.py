"""Measure the wall time to a solved task: our presets beside SB3 and SBX with RL Baselines3 Zoo's settings.

A time is that of a whole process, which imports, trains until an evaluation reaches the threshold, saves and
exits. Run with nothing else on the machine.
"""

import argparse
import math
import statistics
import sys
from dataclasses import asdict, dataclass

from harness import OURS, Peers, add_comparison_arguments, comparing, jax_device, print_table, train

LIBRARIES = (OURS, "SB3", "SBX")


@dataclass(frozen=True)
class Task:
    eval_threshold: float
    eval_interval: int
    max_env_steps: int
    eval_episodes: int = 10


# These presets optimize once per env step, so an interval counts the same on every side.
TASKS = {
    "dqn_cartpole": Task(eval_threshold=475, eval_interval=2_500, max_env_steps=50_000),
    "sac_pendulum": Task(eval_threshold=-200, eval_interval=1_000, max_env_steps=20_000),
}


def attempt(library: str, preset: str, seed: int, peers: Peers) -> dict:
    task = TASKS[preset]
    if library == OURS:
        overrides = {f"trainer.{key}": value for key, value in asdict(task).items()}
        run = train(preset, {"seed": seed, "trainer.max_opts": None, **overrides})
        device = jax_device()["kind"]
    else:
        run = peers.run("baselines_solve", library=library, preset=preset, seed=seed, **asdict(task))
        device = run.summary["device"]
    return {
        "seed": seed,
        "solved": run.summary["eval_reward"] >= task.eval_threshold,
        "seconds": run.wall_seconds,
        "env_steps": run.summary["env_steps"],
        "eval_reward": run.summary["eval_reward"],
        "device": device,
    }


def compare(preset: str, seeds: list[int], peers: Peers) -> dict[str, list[dict]]:
    attempts = {library: [] for library in LIBRARIES}
    for seed in seeds:
        for library in LIBRARIES:
            outcome = attempt(library, preset, seed, peers)
            attempts[library].append(outcome)
            print(f"{preset}, seed {seed}, {library}: {format_median([outcome])}", file=sys.stderr)
    return attempts


def format_median(attempts: list[dict]) -> str:
    """An unsolved attempt ranks last: leaving it out would reward failing."""
    seconds, env_steps = (
        statistics.median(outcome[key] if outcome["solved"] else math.inf for outcome in attempts)
        for key in ("seconds", "env_steps")
    )
    return f"{seconds:.1f} s ({env_steps:,.0f})" if math.isfinite(seconds) else "not solved"


def table_rows(preset: str, attempts_by_library: dict[str, list[dict]]):
    for library, attempts in attempts_by_library.items():
        cells = [format_median([outcome]) for outcome in attempts]
        yield [preset, library, attempts[0]["device"], *cells, f"**{format_median(attempts)}**"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(TASKS), metavar="PRESET", help=f"default: {' '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, default=5, metavar="N", help="how many seeds (default: 5)")
    parser.add_argument("--first-seed", type=int, default=0, metavar="SEED", help="default: 0")
    add_comparison_arguments(parser)
    arguments = parser.parse_args()
    if unknown := [preset for preset in arguments.presets if preset not in TASKS]:
        parser.error(f"unknown preset {', '.join(unknown)}; choose from {', '.join(TASKS)}")
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    seeds = list(range(arguments.first_seed, arguments.first_seed + arguments.seeds))
    with comparing(arguments) as (peers, results):
        results |= {preset: compare(preset, seeds, peers) for preset in arguments.presets}
        print("Wall time of the whole command, and env steps, to the first evaluation that reaches the threshold.\n")
        print_table(
            ["Task", "Library", "Device", *(f"Seed {seed}" for seed in seeds), "Median"],
            [row for preset, attempts in results.items() for row in table_rows(preset, attempts)],
        )


if __name__ == "__main__":
    main()
