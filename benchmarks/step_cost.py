"""Compare the time of a step: at ten times the replay capacity, with 16 times the envs, and offline against online.

The differences are smaller than a machine's drift, so the sides take short turns in one process.
"""

import statistics
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from harness import BENCHMARKS, describe_machine, print_machine, print_table

from border_jax.config.experiment_file import read_experiment
from border_jax.core.types import Position
from border_jax.training.experiment import make_source, resolve
from border_jax.training.planning.plan import make_plan
from border_jax.training.running.metrics import Metrics
from border_jax.training.stepping.state import Carry

TURNS = 21


def stepper(config, overrides):
    """A function that takes that many optimization steps, and returns the microseconds for each."""
    plan = make_plan(resolve(read_experiment(config, overrides)))
    source = make_source(plan)
    source.start(Carry(source.init_state(), Metrics(plan).sums()))

    def take(steps: int) -> float:
        end, began = source.position.opt_steps + steps, time.perf_counter()
        source.advance(Position(plan.schedule.vector_steps_for(end), end))
        jax.block_until_ready(source.carry)
        return 1e6 * (time.perf_counter() - began) / steps

    take(1)  # and the warm-up
    return take


def compare(label: str, first, second, steps: int) -> list[str]:
    turns = [(first(steps), second(steps)) for _ in range(TURNS)]
    medians = [f"{statistics.median(side):.0f}" for side in zip(*turns, strict=True)]
    return [label, *medians, f"{statistics.median(b / a for a, b in turns):.2f}"]


def full_buffer(capacity: int, priorities: dict | None):
    settings = {"replay.capacity": capacity, "trainer.warmup_period": capacity, "replay.per_config": priorities}
    return stepper(BENCHMARKS / "workloads" / "dqn_jax.yaml", settings)


def many_envs(count: int):
    sizes = {"env.num_envs": count, "agent.batch_size": 2 * count, "trainer.opt_interval": count // 4}
    return stepper("sac_pendulum_4096", sizes | {"replay.capacity": 250 * count, "trainer.warmup_period": 10 * count})


def main() -> None:
    row = compare("SAC, batches of twice the envs", many_envs(256), many_envs(4096), steps=4)
    print_table(["JAX Pendulums", "Microseconds a step, 256 envs", "4,096", "Ratio"], [row])

    rows = [
        compare(label, full_buffer(100_000, priorities), full_buffer(1_000_000, priorities), steps=1_000)
        for label, priorities in (("Uniform", None), ("Prioritized", {}))
    ]
    print_table(["DQN on a full buffer", "Microseconds a step, 100,000", "1,000,000", "Ratio"], rows)

    size, rng = 20_000, np.random.default_rng(0)
    shapes = {"observations": (size, 3), "actions": (size, 1), "rewards": size}
    settings = {"agent.batch_size": 256, "replay.capacity": size, "trainer.warmup_period": size}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "dataset.npz")
        np.savez(path, terminals=np.zeros(size), **{key: rng.uniform(-1, 1, shape) for key, shape in shapes.items()})
        offline = stepper("awac_pendulum", settings | {"dataset.path": path})
    rows = [
        compare(backend, stepper("awac_pendulum", settings | {"env.backend": backend}), offline, steps=150)
        for backend in ("gymnasium", "jax")
    ]
    print_table(["AWAC on Pendulum, env backend", "Microseconds a step, online", "Offline", "Ratio"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
