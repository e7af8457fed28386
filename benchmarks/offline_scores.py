"""Learn Pendulum from 120 episodes, a third of them good and the rest random; then fine-tune online.

Runs are kept in --folder, so the same command continues after an interruption.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from harness import command, describe_machine, print_machine, print_table, train
from scores import FIRST_SEED, evaluate

SEEDS = [FIRST_SEED + i for i in range(3)]
AGENT = {"hidden": [64, 64], "batch_size": 256, "learning_rate": 1e-3}
# The JAX env has the dynamics of Gymnasium's, and evaluates often at little cost.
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


def env_steps_to_goal(config: dict, out: Path) -> str:
    """Until an evaluation of 100 episodes, one every 250 env steps, reaches -200."""
    trainer = {"max_env_steps": 20_000, "eval_interval": 250, "eval_episodes": 100, "eval_threshold": -200}
    summary = train(config | {"trainer": trainer | {"warmup_period": 250}}, out=out).summary
    return f"{summary['env_steps']:,}" if summary["eval_reward"] >= -200 else "not within 20,000"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/offline_scores"))
    folder = parser.parse_args().folder
    dataset = {"path": str(make_dataset(folder))}

    rows = []
    for name in ("iql", "awac", "bc"):
        config = {"env": ENV, "agent": AGENT | {"name": name}, "dataset": dataset, "trainer": {"max_opts": 30_000}}
        runs = [folder / name / f"seed_{seed}" for seed in SEEDS]
        for seed, run in zip(SEEDS, runs, strict=True):
            train(config | {"seed": seed}, out=run)
        rows.append([name, *(f"{evaluate(run, checkpoint='last')['mean']:.0f}" for run in runs)])
    print_table(["Last policy, 100 fresh episodes", *(f"Seed {seed}" for seed in SEEDS)], rows)

    def online(name: str, seed: int, fine_tune: bool) -> str:
        config = {"seed": seed, "env": ENV, "agent": AGENT | {"name": name}}
        if fine_tune:
            config |= {"dataset": dataset | {"online": True}, "init_from": str(folder / name / f"seed_{seed}")}
        return env_steps_to_goal(config, folder / f"{name}_{'tuned' if fine_tune else 'scratch'}" / f"seed_{seed}")

    cases = {
        "AWAC, fine-tuned": ("awac", True),
        "AWAC, from scratch": ("awac", False),
        "SAC, from scratch": ("sac", False),
    }
    rows = [[label, *(online(name, seed, tune) for seed in SEEDS)] for label, (name, tune) in cases.items()]
    print_table(["Env steps to -200", *(f"Seed {seed}" for seed in SEEDS)], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
