"""Measure what actors gain on an env that waits 5 ms a step, and whether memory grows with the length of a run."""

import argparse
import os
import threading
import time

import gymnasium as gym
import psutil
from harness import BENCHMARKS, describe_machine, print_machine, print_table, train

ACTORS, RAY_ACTORS = 4, 8


class Waiting(gym.Wrapper):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


def config(env_steps: int, actors: int = 0, waiting: bool = True) -> dict:
    """Without the wait, and with a wider network, the learner is the slower side."""
    return {
        "env": {"id": "CartPole-v1", "wrappers": ["actors:Waiting"] if waiting else []},
        "agent": {"name": "dqn", "hidden": [64, 64] if waiting else [256, 256]},
        # Small enough to be full in the shortest run, so that any growth is a leak.
        "replay": {"capacity": 1_000},
        "trainer": {"max_env_steps": env_steps, "warmup_period": 400, "eval_episodes": 0},
        "actors": {"count": actors, "n_buffer": 25} if actors else None,
    }


def env_steps_per_second(config: dict) -> float:
    """After warm-up each env step makes one optimization step due, so the two rates are the same."""
    return train(config).summary["opt_steps_per_sec"]


def peak_memory(config: dict) -> int:
    """Of the learner and its actors together, in bytes, with shared pages counted once."""
    samples, done = [0], threading.Event()

    def sample() -> None:
        while not done.wait(0.2):
            try:
                samples.append(sum(each.memory_full_info().pss for each in psutil.Process().children(recursive=True)))
            except psutil.Error:
                continue  # a process has just ended

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        train(config)
    finally:
        done.set()
        sampler.join()
    return max(samples)


def beside_ray(steps: int) -> None:
    """Ray starts a cluster of its own on this machine, and contacts what it usually does."""
    rows, local = [], config(RAY_ACTORS * steps, RAY_ACTORS)
    local["trainer"] |= {"opt_interval": 8, "warmup_period": 400 * RAY_ACTORS}  # so that collecting sets the pace
    local["replay"]["capacity"] = 10_000
    for _ in range(3):
        here, on_ray = (
            8 * env_steps_per_second(local | {"actors": local["actors"] | {"ray": ray}}) for ray in (None, "local")
        )
        rows.append([f"{here:,.0f}", f"{on_ray:,.0f}", f"{on_ray / here:.0%}"])
    print_table([f"Env steps per second, {RAY_ACTORS} local actors", "On Ray", "Share"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-steps", type=int, default=2_500, help="of the usual run (default: 2,500)")
    parser.add_argument("--ray", action="store_true", help="compare with actors on Ray instead (extra: ray)")
    arguments = parser.parse_args()
    steps = arguments.env_steps
    if steps < 1_000:
        parser.error("--env-steps must be at least 1000, to fill the replay buffer")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BENCHMARKS), os.environ.get("PYTHONPATH")]))
    if arguments.ray:
        return beside_ray(steps)

    alone, together = env_steps_per_second(config(steps)), env_steps_per_second(config(ACTORS * steps, ACTORS))
    ratio = together / alone
    print_table(
        ["Env steps per second, `Trainer`", f"With {ACTORS} actors", "Ratio"],
        [
            [
                f"{alone:,.0f}",
                f"{together:,.0f}",
                f"**{ratio:.2f}x**",
            ]
        ],
    )

    rows = []
    for slower, waiting in (("The envs", True), ("The learner", False)):
        usual, long = (peak_memory(config(length, ACTORS, waiting)) for length in (steps, 10 * steps))
        rows.append([slower, f"{usual / 1e6:,.0f} MB", f"{long / 1e6:,.0f} MB", f"{long / usual - 1:+.1%}"])
    print_table(["Slower side", f"Peak memory, {steps:,} env steps", f"{10 * steps:,} env steps", "Growth"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
