"""Record a rule, clone it, and go on online, all with default settings. Needs or-gym-inventory."""

import argparse
import csv
import io
import tempfile
from pathlib import Path

from harness import command, describe_machine, print_machine, print_table, train
from no_tuning import EPISODES, TASKS, let_commands_import_from_here
from scores import evaluate


def row(name: str, seed: int, folder: Path) -> list:
    task, log, clone, online = TASKS[name], folder / "rule.npz", folder / "clone", folder / "online"
    command("collect", task.env, "--policy", task.rule, "--episodes", 100, "--out", log)
    settings = {"seed": seed, "agent.name": "bc", "dataset.path": str(log), "trainer.max_opts": 10_000}
    cloned = train(task.env, settings, out=clone).summary["eval_reward"]  # on the episodes of the run below
    train(task.env, {"seed": seed, "init_from.run": str(clone), "trainer.max_env_steps": task.env_steps}, out=online)
    curve = csv.DictReader(io.StringIO(command("scalars", online, "--tag", "eval_reward")))
    lowest = min(float(point["value"]) for point in curve)
    found = evaluate(online, EPISODES, against=[task.rule, "random"])
    rule, chance = found["against"]
    figures = (cloned, lowest, chance["mean"], found["mean"], rule["mean"], *rule["interval"])
    return [name, seed, *(f"{figure:,.0f}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["inventory", "newsvendor"], metavar="TASK")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    let_commands_import_from_here()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            row(name, seed, Path(scratch, f"{name}_{seed}")) for name in arguments.tasks for seed in arguments.seeds
        ]
    header = ["Task", "Seed", "Clone", "Lowest evaluation", "Random", "End", "Rule", "Lead from", "to"]
    print_table(header, rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
