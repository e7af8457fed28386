"""Our steady rate on a workload, in the chunks that the loop would ask for, with no recording."""

import time

import jax

from border_jax.config.experiment_file import read_experiment
from border_jax.training.experiment import make_source, resolve
from border_jax.training.planning.plan import make_plan
from border_jax.training.running.metrics import Metrics
from border_jax.training.stepping.schedule import COUNTER_LIMIT
from border_jax.training.stepping.state import Carry

CHUNK_SECONDS = 0.3


def prepare(config: dict):
    """Returns a function that measures for about that many seconds."""
    plan = make_plan(resolve(read_experiment(config, {"trainer.max_opts": 10**8})))
    source, metrics = make_source(plan), Metrics(plan)
    source.start(Carry(source.init_state(), metrics.sums()))
    source.advance(source.toward(1, COUNTER_LIMIT))
    size = 16

    def measure(seconds: float) -> dict:
        nonlocal size
        first, start = source.position.opt_steps, time.perf_counter()
        while (began := time.perf_counter()) - start < seconds:
            before = source.position
            source.advance(source.toward(COUNTER_LIMIT, size))
            metrics.raise_if_faulty(source.carry.sums)  # which waits for the device
            done = max(now - then for now, then in zip(source.position, before, strict=True))
            size = max(1, int(done * CHUNK_SECONDS / (time.perf_counter() - began)))
        rate = (source.position.opt_steps - first) / (began - start)
        return {"opt_steps_per_sec": rate, "device": jax.devices()[0].device_kind}

    measure(CHUNK_SECONDS)
    return measure
