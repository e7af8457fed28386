"""The steady rate of Ajax's recurrent SAC or its PQN on a border-jax workload. It records nothing.

Its SAC has a memory in each network, where ours has one for all.
"""

import time

import jax
from ajax import PQN, SAC


def layers(widths: list[int]) -> tuple[str, ...]:
    return tuple(part for width in widths for part in (str(width), "relu"))


def build_sac(config: dict) -> tuple[SAC, int, int]:
    """With the env steps before the first update, and those for each update."""
    agent, memory, warmup = config["agent"], config["agent"]["memory"], config["trainer"]["warmup_period"]
    sac = SAC(
        config["env"]["id"],
        actor_architecture=layers(agent["hidden"]),
        critic_architecture=layers(agent["hidden"]),
        buffer_size=config["replay"]["capacity"],
        batch_size=agent["batch_size"],
        memory={"kind": "gru", "hidden_size": memory["size"]},
        burn_in=memory["burn_in"],
        sequence_length=memory["length"],
        **dict.fromkeys(("learning_starts", "policy_update_start", "alpha_update_start"), warmup),
    )
    return sac, warmup, 1


def build_pqn(config: dict) -> tuple[PQN, int, int]:
    agent, num_envs = config["agent"], config["env"]["num_envs"]
    pqn = PQN(
        config["env"]["id"],
        n_envs=num_envs,
        architecture=layers(agent["hidden"]),
        n_steps=agent["rollout"],
        n_epochs=agent["n_epochs"],
        num_minibatches=num_envs * agent["rollout"] // agent["batch_size"],
        cnn_image_shape=(10, 10, 4),
    )
    return pqn, 0, num_envs * agent["rollout"]


def main(config: dict) -> dict:
    agent, warmup, steps_per_update = {"sac": build_sac, "pqn": build_pqn}[config["agent"]["name"]](config)
    updates = config["trainer"]["max_opts"]
    # A run is one program. Its warm-up is timed too, which is under a hundredth of the work.
    program = jax.jit(lambda: agent.train(config["seed"], warmup + updates * steps_per_update)).lower().compile()
    start = time.perf_counter()
    jax.block_until_ready(program())
    return {"opt_steps_per_sec": updates / (time.perf_counter() - start), "device": jax.devices()[0].device_kind}
