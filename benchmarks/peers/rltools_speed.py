"""The steady rate of RLtools' SAC on a border-jax workload. It compiles C++ at its first use, and records nothing."""

import time

import gymnasium as gym
import rltools

TIMED_SECONDS, STEPS_PER_CHUNK = 8, 100


def main(config: dict) -> dict:
    agent, warmup = config["agent"], config["trainer"]["warmup_period"]
    sizes = {
        "HIDDEN_DIM": agent["hidden"][0],
        "NUM_LAYERS": len(agent["hidden"]) + 1,
        "BATCH_SIZE": agent["batch_size"],
    }
    state = rltools.SAC(
        lambda: gym.wrappers.RescaleAction(gym.make(config["env"]["id"]), -1, 1),
        enable_evaluation=False,
        STEP_LIMIT=10**8,
        REPLAY_BUFFER_CAP=config["replay"]["capacity"],
        N_WARMUP_STEPS=warmup,
        GAMMA=agent["gamma"],
        OPTIMIZER_ALPHA=agent["learning_rate"],
        **{f"{network}_{name}": size for network in ("ACTOR", "CRITIC") for name, size in sizes.items()},
    ).State(config["seed"])
    for _ in range(warmup + STEPS_PER_CHUNK):
        state.step()
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < TIMED_SECONDS:
        for _ in range(STEPS_PER_CHUNK):
            state.step()
        steps += STEPS_PER_CHUNK
    return {"opt_steps_per_sec": steps / elapsed, "device": "cpu"}
