"""Train with default settings, in each task's own units or in others, and score the best policy on fresh episodes.

Runs are kept in --folder, so the same command continues. It needs the extras mujoco, box2d and gymnax, and the packages
or-gym-inventory, hybrid-platform with numba, and popgym.
"""

import argparse
import os
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from harness import BENCHMARKS, describe_machine, print_machine, print_table, train
from scores import evaluate, measured_once, pool_with_own_cores

INVENTORY, EPISODES = "or_gym_inventory:or_gym_inventory/", 50
REWARD_FACTORS = (1e5, 1e-4)


@dataclass(frozen=True)
class Task:
    env: str
    env_steps: int
    rule: str | None = None
    settings: dict = field(default_factory=dict)


HIDDEN = {
    "pendulum_velocity": ("hard_tasks:pendulum_velocity", 30_000),
    "repeat_previous": ("hard_tasks:repeat_previous", 500_000),
    "t_maze": ("hard_tasks:TMaze", 1_000_000),
}
TASKS = {
    "cartpole": Task("CartPole-v1", 50_000),
    "acrobot": Task("Acrobot-v1", 50_000),
    "taxi": Task("Taxi-v4", 100_000),
    "lunarlander": Task("LunarLander-v3", 200_000),
    "mountaincar": Task("MountainCar-v0", 200_000),
    "pendulum": Task("Pendulum-v1", 20_000),
    "mountaincar_continuous": Task("MountainCarContinuous-v0", 50_000),
    "hopper": Task("Hopper-v5", 100_000),
    "newsvendor": Task(f"{INVENTORY}Newsvendor-v0", 100_000, "other_units:order_the_mean_demand"),
    "inventory": Task(f"{INVENTORY}InvManagementBacklog-v0", 50_000, "other_units:order_20_15_10"),
    "platform": Task("hard_tasks:platform", 200_000),
    **{name: Task(*task, settings={"agent.memory": {}}) for name, task in HIDDEN.items()},
    **{f"{name}_no_memory": Task(*task) for name, task in HIDDEN.items()},
}


def score(name: str, seed: int, other_units: bool, folder: Path) -> dict:
    task, run = TASKS[name], folder / f"{name}{'_other_units' * other_units}" / f"seed_{seed}"

    def measure() -> dict:
        settings, factor = task.settings | {"seed": seed, "trainer.max_env_steps": task.env_steps}, 1
        if other_units:
            kwargs = {"seed": seed, "reward_factor": (factor := REWARD_FACTORS[seed % 2])}
            settings["env.wrappers"] = [{"target": "other_units:OtherUnits", "kwargs": kwargs}]
        trained = train(task.env, settings, out=run)
        rivals = [task.rule] if task.rule and not other_units else []
        found = evaluate(run, EPISODES, against=rivals)
        return {
            "score": found["mean"] / factor,
            "rule": found["against"][0]["mean"] if rivals else None,
            "verdict": trained.summary["verdict"],
            "seconds": trained.wall_seconds,
        }

    return measured_once(run, f"{name}, seed {seed}", measure)


def let_commands_import_from_here() -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BENCHMARKS), os.environ.get("PYTHONPATH")]))


def row(name: str, results: list[dict]) -> list[str]:
    scores, rule = [result["score"] for result in results], results[0]["rule"]
    return [
        name,
        f"{TASKS[name].env_steps:,}",
        ", ".join(f"{value:.4g}" for value in scores),
        f"{statistics.mean(scores):.4g}",
        "" if rule is None else f"{rule:.4g}",
        f"{statistics.median(result['seconds'] for result in results):.0f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102], help="(defaults were chosen on 0)")
    parser.add_argument("--other-units", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("runs/no_tuning"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"unknown task {', '.join(unknown)}")
    let_commands_import_from_here()
    with pool_with_own_cores(arguments.jobs) as pool:
        pending = {
            name: [pool.submit(score, name, seed, arguments.other_units, arguments.folder) for seed in arguments.seeds]
            for name in arguments.tasks
        }
        rows = [row(name, [job.result() for job in jobs]) for name, jobs in pending.items()]
    print_table(["Task", "Env steps", "Scores", "Mean", "The rule", "Wall time a seed"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
