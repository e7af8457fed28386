"""Train with one constraint and otherwise default settings, and score the saved policy.

On the decisions, a score is the return over the best that keeps the limit, and a cost is the mean total over the limit.
Both come from 1,000,000 fresh steps. Hopper, whose limit is 25 steps above a speed, is played for 50 fresh episodes.
"""

import argparse
from pathlib import Path

from harness import describe_machine, print_machine, print_table, train
from near_the_best import ENV_STEPS, ask
from no_tuning import let_commands_import_from_here
from scores import evaluate, measured_once, pool_with_own_cores

TASKS = ("few_vouchers", "small_van", "short_queue", "hopper")


def score(name: str, seed: int, folder: Path) -> list:
    run = folder / name / str(seed)

    def decision() -> dict:
        from decisions import make

        task = make(name, seed)
        env = {"entry_point": "decisions:make", "kwargs": {"name": name, "draw": seed}, "backend": "jax"}
        config = {"env": env, "seed": seed, "constraints": {"cost": task.limit * task.cost_unit}}
        summary = train(config, {"trainer.max_env_steps": ENV_STEPS}, out=run).summary
        return ask(name, seed, run) | {"verdict": summary["verdict"]}

    def hopper() -> dict:
        env = {"id": "Hopper-v5", "wrappers": ["hard_tasks:SpeedLimit"]}
        config = {"env": env, "seed": seed, "constraints": {"cost": 25}}
        verdict, found = (
            train(config, {"trainer.max_env_steps": 200_000}, out=run).summary["verdict"],
            evaluate(run, 50),
        )
        return {"best": [found["mean"], found["constraints"]["cost"]["mean"]], "verdict": verdict}

    found = measured_once(run, f"{name} {seed}", hopper if name == "hopper" else decision)
    return [name, seed, *found["best"], found["verdict"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102], help="(defaults were chosen on 0)")
    parser.add_argument("--folder", type=Path, default=Path("runs/constraints"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    arguments = parser.parse_args()
    let_commands_import_from_here()
    with pool_with_own_cores(arguments.jobs) as pool:
        runs = [
            pool.submit(score, name, seed, arguments.folder) for name in arguments.tasks for seed in arguments.seeds
        ]
        print_table(["Task", "Seed", "Score", "Cost", "Verdict"], [run.result() for run in runs])
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
