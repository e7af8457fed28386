"""Tune from a poor start, and compare what that finds with the defaults, on the search's fresh seeds."""

import argparse
import statistics
from pathlib import Path

from harness import describe_machine, print_machine, print_table, train
from scores import evaluate

import border_jax as bj

TASKS = {"CartPole-v1": 20_000, "Pendulum-v1": 10_000}  # with their env steps
POOR = {"agent.learning_rate": 1e-5, "agent.gamma": 0.8}
TRIALS, SEED, FRESH_SEEDS = 30, 100, [101, 102, 103]
EPISODES = 50


def mean_score(config: str | Path, settings: dict, run: Path) -> str:
    train(config, settings | {"seed": FRESH_SEEDS}, out=run)
    scores = [evaluate(run, EPISODES, seed_index=index)["mean"] for index in range(len(FRESH_SEEDS))]
    return f"**{statistics.mean(scores):.1f}** ({', '.join(f'{score:.1f}' for score in scores)})"


def row(env: str, folder: Path) -> list:
    budget = {"trainer.max_env_steps": TASKS[env], "env.backend": "jax"}
    found = bj.tune(env, budget | POOR | {"seed": SEED}, trials=TRIALS, out=folder / "search")
    tuned = mean_score(folder / "search" / "best.yaml", {}, folder / "tuned")
    start = f"{statistics.mean(found['fresh_scores']['start']):.1f}"
    return [env, f"{found['cost']:.1f}", start, tuned, mean_score(env, budget, folder / "defaults"), found["helped"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="ENV", help=", ".join(TASKS))
    parser.add_argument("--folder", type=Path, default=Path("runs/tuning"))
    arguments = parser.parse_args()
    rows = [row(env, arguments.folder / env) for env in arguments.tasks]
    print_table(["Task", f"Whole runs that {TRIALS} trials cost", "Start", "Tuned", "Defaults", "Helped"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
