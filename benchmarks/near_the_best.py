"""Train with default settings on decisions whose best policy is known, and say how near that each run comes.

A score is the share of the way from the best fixed action to the best policy. Where the fixed action is ruinous, it is
the least cost over ours. Runs are kept in --folder, so the same command continues.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from harness import Peers, describe_machine, print_machine, print_table, train
from no_tuning import let_commands_import_from_here
from scores import measured_once, pool_with_own_cores

ENV_STEPS = 50_000


def ask(name: str, draw: int, path: Path) -> dict:
    return json.loads(subprocess.check_output([sys.executable, "-m", "decisions", name, str(draw), path]))


def score(name: str, draw: int, arguments: argparse.Namespace) -> dict:
    """Train one task's draw, with that number as the seed too, and score it in another process."""
    run = arguments.folder / name / str(draw)

    def measure() -> dict:
        if arguments.peers_env:
            run.mkdir(parents=True, exist_ok=True)
            ppo = Peers(arguments.peers_env).run("baselines_decisions", name=name, draw=draw, env_steps=ENV_STEPS)
            last = math.nan if ppo.summary["last"] is None else ppo.summary["last"]
            return {"best": last, "last": last, "gamma": 0.99}
        config = {"env": {"entry_point": "decisions:make", "kwargs": {"name": name, "draw": draw}}, "seed": draw}
        if arguments.gymnasium:
            config["env"]["entry_point"] = "decisions:make_for_gymnasium"
        else:
            config["env"]["backend"] = "jax"
        if "auctions" in name:
            config["env"]["action_mask"] = "info.legal"
        settings, found = {"trainer.max_env_steps": ENV_STEPS}, {}
        if arguments.logs:
            run.parent.mkdir(parents=True, exist_ok=True)
            found = ask(name, draw, log := run.with_suffix(".npz"))
            # The env only says what the spaces are. No policy is chosen by playing it.
            settings = {"dataset.path": str(log), "trainer.eval_episodes": 0}
        trained = train(config, settings | arguments.set, out=run)
        return (
            found
            | ask(name, draw, run)
            | {"gamma": trained.summary.get("gamma"), "seconds": round(trained.wall_seconds)}
        )

    return measured_once(run, f"{name} {draw}", measure)


def row(name: str, results: list[dict]) -> list[str]:
    best, last = (", ".join(f"{result[key]:.2f}" for result in results) for key in ("best", "last"))
    mean, gammas = statistics.mean(result["best"] for result in results), (result["gamma"] for result in results)
    return [name, best, f"{mean:.2f}", last, ", ".join(map(str, gammas))]


def main() -> None:
    let_commands_import_from_here()
    names = subprocess.check_output([sys.executable, "-m", "decisions"], text=True).split()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=names, metavar="TASK", help=", ".join(names))
    parser.add_argument("--draws", type=int, nargs="+", default=[100, 101, 102], help="(defaults were chosen on 0)")
    parser.add_argument("--gymnasium", action="store_true", help="train through Gymnasium, not in JAX")
    parser.add_argument("--logs", action="store_true", help="learn from 50,000 rows of a poor rule, with no env steps")
    parser.add_argument("--peers-env", type=Path, metavar="DIR", help="train Stable-Baselines3's PPO from this venv")
    parser.add_argument("--set", type=json.loads, default={}, metavar="JSON", help="other settings, by dotted key")
    parser.add_argument("--folder", type=Path, default=Path("runs/near_the_best"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(names):
        parser.error(f"unknown task {', '.join(unknown)}")
    with pool_with_own_cores(arguments.jobs) as pool:
        started = {
            name: [pool.submit(score, name, draw, arguments) for draw in arguments.draws] for name in arguments.tasks
        }
        results = {name: [run.result() for run in runs] for name, runs in started.items()}
    print_table(["Task", "Best policy", "Mean", "Last policy", "gamma"], [row(*item) for item in results.items()])
    for key in ("best", "last"):
        print(
            f"Mean of the {key} policies: {statistics.mean(run[key] for runs in results.values() for run in runs):.2f}"
        )
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
