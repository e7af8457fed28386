"""Learn Pendulum from 120 episodes, a third of them good and the rest random, with default settings.

Runs are kept in --folder, so the same command continues after an interruption.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from harness import command, describe_machine, print_machine, print_table, train
from scores import FIRST_SEED, evaluate

SEEDS = [FIRST_SEED + i for i in range(3)]
ENV = {"id": "Pendulum-v1", "backend": "jax"}
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


def random_episodes(count: int) -> dict:
    env, steps = gym.make("Pendulum-v1"), []
    env.action_space.seed(0)
    for episode in range(count):
        obs, truncated = env.reset(seed=episode)[0], False
        while not truncated:
            action = env.action_space.sample()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            steps.append((obs, action, reward, next_obs, terminated, truncated))
            obs = next_obs
    return dict(zip(COLUMNS, map(np.array, zip(*steps, strict=True)), strict=True))


def make_dataset(folder: Path) -> Path:
    mixed, good = folder / "mixed.npz", folder / "good.npz"
    if not mixed.exists():
        train("sac_pendulum", {"trainer.max_opts": 10_000}, out=folder / "expert")
        command("collect", folder / "expert", "--episodes", 40, "--out", good)
        parts = np.load(good), random_episodes(80)
        np.savez(mixed, **{key: np.concatenate([part[key] for part in parts]) for key in COLUMNS})
    return mixed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=["auto", "bc", "awac", "rebrac"], metavar="AGENT")
    parser.add_argument("--folder", type=Path, default=Path("runs/offline_scores"))
    arguments = parser.parse_args()
    config, rows = {"seed": SEEDS, "env": ENV, "dataset": str(make_dataset(arguments.folder))}, []
    for name in arguments.agents:
        train(config | {"agent": name}, out=(run := arguments.folder / name))
        scores = [evaluate(run, checkpoint="last", seed_index=index)["mean"] for index in range(len(SEEDS))]
        rows.append([name, *(f"{score:.0f}" for score in scores)])
    print_table(["Last policy, 100 fresh episodes", *(f"Seed {seed}" for seed in SEEDS)], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
