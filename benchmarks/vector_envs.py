"""Measure collecting from 16 Pong envs, beside the bare vector env (extra: atari). Run it on an idle machine."""

import statistics
import time
from contextlib import closing

import numpy as np
from harness import describe_machine, print_machine, print_table

import border_jax as bj
from border_jax.config.experiment import ExperimentConfig
from border_jax.core.types import Position
from border_jax.envs.make import make_vector_env
from border_jax.training.experiment import make_source
from border_jax.training.planning.plan import make_plan
from border_jax.training.running.metrics import Metrics
from border_jax.training.stepping.state import Carry

ENV = bj.EnvConfig("ALE/Pong-v5", "vector", 16, atari={}, frame_stack=4)
STEPS, ROUNDS = 250, 5


def collecting(warmup: int):
    """No optimization step falls due. After the warm-up, the Nature CNN chooses each action."""
    trainer = bj.TrainerConfig(max_opts=1, warmup_period=warmup, opt_interval=10**6)
    plan = make_plan(ExperimentConfig(env=ENV, agent=bj.DQN(hidden=(512,), batch_size=32), trainer=trainer))
    source = make_source(plan)
    source.start(Carry(source.init_state(), Metrics(plan).sums()))
    return lambda: source.advance(Position(source.position.vector_steps + STEPS, 0))


def rate(run) -> float:
    began = time.perf_counter()
    run()
    return STEPS * ENV.num_envs / (time.perf_counter() - began)


def main() -> None:
    actions = np.random.default_rng(0).integers(6, size=(STEPS, ENV.num_envs))
    with closing(make_vector_env(ENV, ENV.num_envs).unwrapped) as bare:
        bare.reset(seed=0)
        sides = {
            "The bare vector env, with random actions": lambda: [bare.step(row) is None for row in actions],
            "Into replay, with random actions": collecting(100_000),
            "Into replay, with the CNN's actions": collecting(0),
        }
        rounds = [[rate(run) for run in sides.values()] for _ in range(ROUNDS + 1)][1:]
    rows = [
        [name, *(f"{rates[side]:,.0f}" for rates in rounds), f"{statistics.median(r[side] / r[0] for r in rounds):.0%}"]
        for side, name in enumerate(sides)
    ]
    print_table(["Env steps a second", *(f"Round {n + 1}" for n in range(ROUNDS)), "Of the bare rate"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
