"""Compare `eval --dataset` with the real env, for a poor, a middling and a good policy, on a log of all three."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from harness import describe_machine, print_machine, print_table

import border_jax as bj
from border_jax.datasets.columns import write_npz
from border_jax.policies.fitted_q import estimate
from border_jax.policies.loading import logged_data
from border_jax.policies.rollout import collect

# The preset, the steps between the policies to choose from, and the noise on the logged actions.
TASKS = {"CartPole": ("dqn_cartpole", 1_000, 0.3), "Pendulum": ("sac_pendulum", 400, 0.5)}
N_POLICIES, LOGGED_EPISODES = 15, 60


def true_value(policy: bj.Policy, episodes: int) -> float:
    """From the log's own first states."""
    log = collect(policy, policy._env_config, episodes, 0, seed=0)
    ends = np.flatnonzero(log["terminals"] | log["timeouts"])[:-1] + 1
    return float(np.mean([policy.learner.agent.gamma ** np.arange(len(r)) @ r for r in np.split(log["rewards"], ends)]))


def rows_of(task: str, seed: int, folder: Path) -> list[list]:
    preset, interval, noise = TASKS[task]
    saving = {
        "save_interval": interval,
        "keep_checkpoints": N_POLICIES,
        "max_opts": interval * N_POLICIES,
        "eval_episodes": 0,
    }
    bj.train(preset, {"seed": seed, "trainer": saving}, out=folder)
    policies = [bj.load_policy(folder, interval * number) for number in range(1, N_POLICIES + 1)]
    rough = np.array([true_value(policy, 10) for policy in policies])
    chosen = [
        policies[index]
        for index in (rough.argmin(), np.abs(rough - (rough.min() + rough.max()) / 2).argmin(), rough.argmax())
    ]
    logs = [collect(policy, policy._env_config, LOGGED_EPISODES, noise, seed=0) for policy in chosen]
    write_npz(
        folder / "log.npz",
        {key: np.concatenate([log[key] for log in logs]) for key, column in logs[0].items() if column is not None},
    )
    rows = []
    for name, policy in zip(("poor", "middling", "good"), chosen, strict=True):
        found = estimate(policy, logged_data(folder, "last", policy, folder / "log.npz"))
        truth = true_value(policy, LOGGED_EPISODES)
        interval_text = json.dumps([round(bound, 1) for bound in found.interval])
        rows.append(
            [
                task,
                seed,
                name,
                f"{truth:.1f}",
                f"{found.value:.1f}",
                interval_text,
                f"{abs(found.value / truth - 1):.0%}",
                len(found.warnings),
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for task in arguments.tasks for row in rows_of(task, arguments.seed, Path(scratch, task))]
    print_table(["Task", "Seed", "Policy", "True", "Estimate", "Interval", "Error", "Warnings"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
