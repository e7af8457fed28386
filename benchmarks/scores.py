"""Train the presets on several seeds, and score each best policy on fresh episodes.

Runs are kept in --folder, so the same command continues after an interruption. Each task's curves are drawn there.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import command, describe_machine, print_machine, print_table, train

FIRST_SEED = 100  # each preset was tuned on seeds below its first
EPISODES = 100


@dataclass(frozen=True)
class Task:
    preset: str
    seeds: int = 3
    overrides: dict = field(default_factory=dict)
    info_key: str | None = None  # scored in place of the return
    episodes: int = EPISODES
    first_seed: int = FIRST_SEED

    @property
    def seed_list(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


TASKS = {
    "dqn_cartpole": Task("dqn_cartpole", seeds=5, first_seed=120),
    "sac_pendulum": Task("sac_pendulum", seeds=5),
    "td3_pendulum": Task("td3_pendulum", seeds=5),
    "tqc_pendulum": Task("Pendulum-v1", overrides={"agent.name": "tqc", "trainer.max_env_steps": 20_000}),
    "iqn_cartpole": Task("iqn_cartpole", first_seed=110),
    "iqn_cartpole_prioritized": Task(
        "iqn_cartpole", overrides={"replay.n_step": 3, "replay.per_config": {}, "env.num_envs": 4}, first_seed=110
    ),
    "sac_fetch_reach": Task("sac_fetch_reach", info_key="is_success"),
    "dqn_cartpole_async": Task("dqn_cartpole_async", first_seed=120),
    "sac_pendulum_async": Task("sac_pendulum_async"),
    "dqn_lunarlander_munchausen": Task("dqn_lunarlander_munchausen", first_seed=130),
    "pqn_cartpole": Task("pqn_cartpole"),
    "pqn_minatar_breakout": Task("pqn_minatar_breakout"),
    "dqn_minatar_breakout": Task("dqn_minatar_breakout"),
    "sac_halfcheetah": Task("sac_halfcheetah", episodes=30),
    "flashsac_cpu": Task("flashsac_cpu", episodes=30, first_seed=120),
    "flashsac_hopper": Task("flashsac_hopper", episodes=30),
    "flashsac_halfcheetah": Task("flashsac_halfcheetah", episodes=30),
    "dqn_taxi": Task("dqn_taxi"),
    "sac_fetch_reach_hindsight": Task("sac_fetch_reach_hindsight", info_key="is_success"),
    "sac_pointmaze_hindsight": Task("sac_pointmaze_hindsight", info_key="success"),
    "sac_pendulum_4096": Task("sac_pendulum_4096"),
    "sac_playground_cartpole": Task("sac_playground_cartpole", seeds=1),
}
# Playground needs a newer MuJoCo than the robots allow, so it runs only by name.
DEFAULT_TASKS = [name for name in TASKS if name != "sac_playground_cartpole"]


def evaluate(
    run: Path, episodes: int = EPISODES, checkpoint: str = "best", against: Sequence[str] = (), seed_index: int = 0
) -> dict:
    options = ["--checkpoint", checkpoint, "--seed-index", seed_index, *(["--against", *against] if against else [])]
    return json.loads(command("eval", run, "--episodes", episodes, *options, "--json"))


def measured_once(run: Path, label: str, measure: Callable[[], dict]) -> dict:
    """The result is kept in the run's folder, so that an interrupted benchmark does not repeat it."""
    result_file = run / "score.json"
    if not result_file.exists():
        result = measure()
        result_file.write_text(json.dumps(result))
        print(f"{label}: {result}", file=sys.stderr)
    return json.loads(result_file.read_text())


def score(name: str, seed: int, folder: Path) -> dict:
    task, run = TASKS[name], folder / name / f"seed_{seed}"

    def measure() -> dict:
        trained = train(task.preset, task.overrides | {"seed": seed}, out=run)
        scores = evaluate(run, task.episodes)
        return {
            "score": scores["info"][task.info_key] if task.info_key else scores["mean"],
            "env_steps": trained.summary["env_steps"],
            "wall_seconds": trained.wall_seconds,
        }

    return measured_once(run, f"{name}, seed {seed}", measure)


def row(name: str, results: list[dict]) -> list[str]:
    task, scores = TASKS[name], [result["score"] for result in results]
    mean, digits = statistics.mean(scores), 2 if task.info_key else 1
    return [
        f"`{name}`",
        f"{results[0]['env_steps']:,}",
        f"{task.seed_list[0]} to {task.seed_list[-1]}",
        ", ".join(f"{value:.{digits}f}" for value in scores),
        f"**{mean:.{digits}f}**",
        f"{statistics.median(result['wall_seconds'] for result in results):.0f} s",
    ]


def draw(name: str, folder: Path) -> None:
    key = TASKS[name].info_key
    axes = ["--x", "env_steps", "--xlabel", "env steps", "--y", f"eval_{key or 'reward'}", "--ylabel", key or "return"]
    command("plot", folder / name, *axes, "--label", name, "--out", folder / f"{name}.svg")


def pool_with_own_cores(jobs: int) -> ThreadPoolExecutor:
    """A process inherits the cores of the thread that starts it. Runs that share cores lose about a quarter."""
    cores = sorted(os.sched_getaffinity(0))
    shares = [cores[job::jobs] or cores for job in range(jobs)]
    return ThreadPoolExecutor(jobs, initializer=lambda: os.sched_setaffinity(0, shares.pop()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=DEFAULT_TASKS, metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--folder", type=Path, default=Path("runs/scores"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    parser.add_argument("--seeds", type=int, help="how many, in place of each task's own number")
    arguments = parser.parse_args()
    if arguments.seeds:
        TASKS.update({name: replace(task, seeds=arguments.seeds) for name, task in TASKS.items()})
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"unknown task {', '.join(unknown)}")

    with pool_with_own_cores(arguments.jobs) as pool:
        pending = {
            name: [pool.submit(score, name, seed, arguments.folder) for seed in TASKS[name].seed_list]
            for name in arguments.tasks
        }
        rows = [row(name, [job.result() for job in jobs]) for name, jobs in pending.items()]
    print_table(["Task", "Env steps", "Seeds", "Scores", "Mean", "Wall time a seed"], rows)
    print(command("table", *(arguments.folder / name for name in arguments.tasks), "--label", *arguments.tasks))
    for name in arguments.tasks:
        draw(name, arguments.folder)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
