"""Time our defaults and Stable-Baselines3's to each task's goal, on the budgets of no_tuning.py.

A time is that of a whole process, which imports, trains until an evaluation reaches the goal or the budget is spent,
saves and exits. Run with nothing else on its cores.
"""

import argparse
import sys

from harness import add_comparison_arguments, comparing, print_table, train
from no_tuning import TASKS

EVALUATION = {"eval_interval": 5_000, "eval_episodes": 10}  # our defaults


def compare(name: str, seed: int, peers) -> dict[str, dict]:
    task = TASKS[name]
    limits = {"trainer.max_env_steps": task.env_steps, "trainer.eval_threshold": task.goal}
    theirs = {"env": task.env, "seed": seed, "goal": task.goal, "max_env_steps": task.env_steps, **EVALUATION}
    runs = {"ours": train(task.env, {"seed": seed, **limits}), "SB3": peers.run("baselines_defaults", **theirs)}
    found = {
        side: {"seconds": run.wall_seconds} | {key: run.summary[key] for key in ("env_steps", "best_eval_reward")}
        for side, run in runs.items()
    }
    print(f"{name}: {found}", file=sys.stderr)
    return found


def cell(result: dict, goal: float) -> str:
    missed = "" if result["best_eval_reward"] >= goal else ", goal missed"
    return f"{result['best_eval_reward']:.4g} in {result['seconds']:.0f} s ({result['env_steps']:,} steps){missed}"


def main() -> None:
    with_goals = [name for name, task in TASKS.items() if task.goal is not None]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=with_goals, metavar="TASK", help=", ".join(with_goals))
    parser.add_argument("--seed", type=int, default=100, help="default: 100")
    add_comparison_arguments(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(with_goals):
        parser.error(f"unknown task {', '.join(unknown)}")
    with comparing(arguments) as (peers, results):
        results |= {name: compare(name, arguments.seed, peers) for name in arguments.tasks}
        rows = [[name, *(cell(own, TASKS[name].goal) for own in sides.values())] for name, sides in results.items()]
        print_table(["Task", "border-jax", "Stable-Baselines3"], rows)


if __name__ == "__main__":
    main()
