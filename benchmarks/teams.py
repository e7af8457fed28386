"""Train PettingZoo's own envs with default settings, and score the saved policy.

tictactoe: by self-play for 300,000 decisions. Its scores are exact, over the whole game tree.
connect_four: by self-play for 15 minutes, and then 1,000 games against each opponent.
spread: `simple_spread_v4` for 1,000,000 steps of the world, and then 200 episodes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from games import exact_scores
from harness import describe_machine, print_machine, print_table
from no_tuning import let_commands_import_from_here

import border_jax as bj

COMMAND = [sys.executable, "-m", "border_jax"]


def train(env: str, seed: int, run: Path, steps: int, *more: str) -> None:
    settings = ["env.backend=pettingzoo", f"seed={seed}", f"trainer.max_env_steps={steps}"]
    done = subprocess.run([*COMMAND, "train", env, *settings, "--out", run, *more], capture_output=True, text=True)
    assert done.returncode in (0, 75), done.stderr


def returns(run: Path, episodes: int, *more: str) -> np.ndarray:
    found = subprocess.check_output([*COMMAND, "eval", run, "--episodes", str(episodes), "--json", *more])
    return np.array(json.loads(found)["returns"])


def tictactoe(seed: int, run: Path, more: list[str]) -> str:
    train("classic/tictactoe-v3", seed, run, 300_000, *more)
    policy = bj.load_policy(run)
    (first, worst_first), (second, worst_second) = exact_scores(policy, 0), exact_scores(policy, 1)
    return f"{first:.3f} and {second:.3f} against random; at worst {worst_first} and {worst_second}"


def connect_four(seed: int, run: Path, more: list[str]) -> str:
    train("classic/connect_four-v3", seed, run, 10**8, "--time-limit", "900", *more)
    wins = [(returns(run, 1_000, f"env.opponent={name}") > 0).mean() for name in ("random", "games:two_moves_deep")]
    steps = json.loads((run / "summary.json").read_bytes())["env_steps"]
    return f"wins {wins[0]:.1%} against random, and {wins[1]:.1%} against the search, after {steps:,} decisions"


def spread(seed: int, run: Path, more: list[str]) -> str:
    train("mpe/simple_spread-v4", seed, run, 3_000_000, *more)
    return f"{returns(run, 200).mean():.2f}"


def main() -> None:
    tasks = {task.__name__: task for task in (tictactoe, connect_four, spread)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(tasks), metavar="TASK")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102], help="(defaults were chosen on 0)")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="other settings")
    parser.add_argument("--folder", type=Path, default=Path("runs/teams"))
    arguments = parser.parse_args()
    let_commands_import_from_here()
    runs = [(name, seed) for name in arguments.tasks for seed in arguments.seeds]
    rows = [[*run, tasks[run[0]](run[1], Path(arguments.folder, *map(str, run)), arguments.set)] for run in runs]
    print_table(["Task", "Seed", "Result"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
