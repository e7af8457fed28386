"""Each step runs once, in order, and in a place that the clock alone decides."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import border_jax as bj
from border_jax.backend import blocks
from border_jax.backend.base import Work
from border_jax.core.types import Position
from border_jax.training.stepping.schedule import Schedule


def places_of_steps(schedule, stops):
    """(kind, program, round in its block) of every step, with the blocks run by plain Python."""
    log, where = [], {}

    def step(kind):
        def run(at, data, enabled):
            if enabled:
                log.append((kind, where["program"], where.get("round")))
                return Position(at.vector_steps + (kind == "collect"), at.opt_steps + (kind == "learn"))
            return at

        return run

    def scan(body, at, rounds=None, length=None, unroll=1):
        for place in [None] * length if rounds is None else rounds:
            where.update({} if place is None else {"round": int(place)})
            at, _ = body(at, place)
        return at, None

    def compile(function):
        def program(*arguments):
            where.clear()
            where["program"] = getattr(function, "func", function).__name__
            return function(*arguments)

        return program

    def owes(at):
        return at.opt_steps < schedule.opts_due(at.vector_steps)

    work = Work(
        *(step("collect"), step("learn")),
        *(lambda at, target: not owes(at) and at[0] < target[0], lambda at, target: owes(at) and at[1] < target[1]),
        *(schedule.opts_due, schedule.vector_steps_for, *schedule.round, 1, compile, np.asarray),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "lax", SimpleNamespace(scan=scan))
        chunks, at = blocks.Blocks(work), Position()
        for size in [*stops, *[10**6] * 2]:
            target = schedule.toward(at, 10**6, size)
            at = chunks.run(at, None, at, target)
            assert at == target
            assert chunks.cheap_end(at.opt_steps) >= at.opt_steps
    assert at == schedule.end
    return log


COUNTS = st.sampled_from([1, 1, 2, 3, 4, 7, 16, 33, 70])


@settings(max_examples=150)
@given(COUNTS, COUNTS, st.integers(0, 200), st.integers(1, 400), st.lists(st.integers(1, 40), max_size=12))
def test_stops_move_no_step_to_another_place(num_envs, opt_interval, warmup_period, env_steps, stops):
    config = bj.TrainerConfig(max_env_steps=env_steps, opt_interval=opt_interval, warmup_period=warmup_period)
    schedule = Schedule(config, num_envs)
    assert places_of_steps(schedule, stops) == places_of_steps(schedule, [])
