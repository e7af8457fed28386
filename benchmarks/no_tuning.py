"""Train with default settings, in each task's own units or in others, and score the best policy on fresh episodes.

A task's seeds train together, in one run. Runs are kept in --folder, so the same command continues. It needs the
extras mujoco, box2d and gymnax, and the packages or-gym-inventory, hybrid-platform with numba, and popgym.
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
    goal: float | None = None
    rule: str | None = None
    settings: dict = field(default_factory=dict)


HIDDEN = {  # with the memory's length
    "pendulum_velocity": ("hard_tasks:pendulum_velocity", 30_000, 64),
    "repeat_previous": ("hard_tasks:repeat_previous", 500_000, 64),
    "t_maze": ("hard_tasks:TMaze", 1_000_000, 64),
}
TASKS = {
    "cartpole": Task("CartPole-v1", 50_000, 475),
    "acrobot": Task("Acrobot-v1", 50_000, -90),
    "taxi": Task("Taxi-v4", 100_000, 7),
    "lunarlander": Task("LunarLander-v3", 200_000, 200),
    "mountaincar": Task("MountainCar-v0", 200_000, -140),
    "pendulum": Task("Pendulum-v1", 20_000, -160),
    "mountaincar_continuous": Task("MountainCarContinuous-v0", 50_000, 85),
    "hopper": Task("Hopper-v5", 100_000, 2_000),
    "newsvendor": Task(f"{INVENTORY}Newsvendor-v0", 100_000, 62_670, "other_units:order_the_mean_demand"),
    "inventory": Task(f"{INVENTORY}InvManagementBacklog-v0", 50_000, 210, "other_units:order_20_15_10"),
    "pendulum_dear_steps": Task("Pendulum-v1", 1_200, settings={"agent.n_updates_per_opt": 20}),
    "deep_sea_10": Task("hard_tasks:DeepSea", 40_000),
    "deep_sea_20": Task("hard_tasks:DeepSea", 100_000, settings={"env.kwargs.size": 20}),
    "discounting_chain": Task("hard_tasks:DiscountingChain", 40_000),
    "platform": Task("hard_tasks:platform", 200_000),
    **{name: Task(*task, settings={"agent.memory.length": length}) for name, (*task, length) in HIDDEN.items()},
    **{f"{name}_no_memory": Task(*task) for name, (*task, _) in HIDDEN.items()},
}


def score(name: str, env_steps: int | None, seeds: list[int], other_units: bool, folder: Path) -> dict:
    task, run = TASKS[name], folder / f"{name}{'_other_units' * other_units}" / "_".join(map(str, seeds))
    env_steps = env_steps or task.env_steps

    def measure() -> dict:
        settings, factor = (
            task.settings | {"seed": seeds if seeds[1:] else seeds[0], "trainer.max_env_steps": env_steps},
            1,
        )
        if other_units:
            number = list(TASKS).index(name)
            kwargs = {"seed": seeds[0] + number, "reward_factor": (factor := REWARD_FACTORS[number % 2])}
            settings["env.wrappers"] = [{"target": "other_units:OtherUnits", "kwargs": kwargs}]
        trained = train(task.env, settings, out=run)
        rivals = [task.rule] if task.rule and not other_units else []
        found = [evaluate(run, EPISODES, against=rivals, seed_index=index) for index in range(len(seeds))]
        return {
            "scores": [own["mean"] / factor for own in found],
            "rule": found[0]["against"][0]["mean"] if rivals else None,
            "env_steps": env_steps,
            "verdict": trained.summary["verdict"],
            "seconds": trained.wall_seconds,
        }

    return measured_once(run, name, measure)


def let_commands_import_from_here() -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BENCHMARKS), os.environ.get("PYTHONPATH")]))


def row(name: str, result: dict) -> list[str]:
    scores = ", ".join(f"{value:.5g}" for value in result["scores"])
    mean, rule = f"{statistics.mean(result['scores']):.5g}", "" if result["rule"] is None else f"{result['rule']:.5g}"
    return [name, f"{result['env_steps']:,}", scores, mean, rule, result["verdict"], f"{result['seconds']:.0f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102], help="(defaults were chosen on 0)")
    parser.add_argument("--env-steps", type=int, help="in place of each task's own budget")
    parser.add_argument("--other-units", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("runs/no_tuning"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"unknown task {', '.join(unknown)}")
    let_commands_import_from_here()
    with pool_with_own_cores(arguments.jobs) as pool:
        rest = (arguments.env_steps, arguments.seeds, arguments.other_units, arguments.folder)
        rows = list(pool.map(lambda name: row(name, score(name, *rest)), arguments.tasks))
    print_table(["Task", "Env steps", "Scores", "Mean", "The rule", "Verdict", "Wall time"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
