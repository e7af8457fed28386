"""What keeps training fast, counted rather than timed."""

import math
import re
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.training.planning.ram import replay_bytes
from tests.support.envs import Random
from tests.support.runs import tiny
from tests.support.sources import advance, spy_on, started

LARGE = {"replay.capacity": 400_000}
EVERY_OPTION = {"replay.per_config": {}, "replay.n_step": 3, "env.frame_stack": 3}
JAX = {"env.backend": "jax"}
TWO_DEVICES = {"devices": 2, "env.num_envs": 2}


def replay_addresses(source):
    rows = source.carry.state.replay.ring.rows[0]
    return [shard.data.unsafe_buffer_pointer() for shard in rows.addressable_shards]


@pytest.mark.parametrize(
    "overrides",
    [
        JAX,
        JAX | {"replay.per_config": {}},
        JAX | EVERY_OPTION,
        JAX | EVERY_OPTION | {"seed": [0, 1], "agent.n_updates_per_opt": 2},
        JAX | {"devices": 2, "env.num_envs": 4},
        JAX | EVERY_OPTION | {"seed": [0, 1], "devices": 2, "env.num_envs": 4},
        {},
        {"replay.per_config": {}},
        {"replay.per_config": {}, "agent.gamma": "auto"},  # This program is cut into several kernels.
        EVERY_OPTION | {"seed": [0, 1], "devices": 2, "env.num_envs": 2},
    ],
    ids=str,
)
def test_replay_is_never_copied_and_a_jax_env_needs_no_host(overrides):
    with started(LARGE | overrides) as source:
        advance(source, 1)
        addresses = replay_addresses(source)
        program, calls = spy_on(getattr(source, "chunks", source), "program")
        if source.plan.env.on_host:
            advance(source, 3)
        else:
            with jax.transfer_guard("disallow"):
                advance(source, 30)
            assert len(calls) == 1
        assert replay_addresses(source) == addresses

        compiled = program.lower(*calls[-1]).compile()
        copies = re.findall(r"\[([\d,]+)\]\S* copy\(", compiled.as_text())
        assert max((math.prod(map(int, shape.split(","))) for shape in copies), default=0) < 10_000
        temporaries = compiled.memory_analysis().temp_size_in_bytes
        # Smaller than the narrowest array that grows with the capacity: 4 bytes a transition.
        buffer = source.steps.buffer
        assert temporaries < 4 * buffer.n_envs * buffer.length < replay_bytes(buffer, source.layout)


@pytest.mark.parametrize(("overrides", "transfers"), [({}, 0), ({"seed": [0, 1]}, 0), (TWO_DEVICES, 1)], ids=str)
def test_a_host_step_is_one_call_with_few_arrays_and_transfers(overrides, transfers):
    with started(overrides) as source:
        advance(source, 1)
        _, calls = spy_on(source, "program")
        advance(source, 1 + 30 * source.schedule.num_envs)
    assert len(calls) == 30
    arrays = jax.tree.leaves(calls[-1])
    assert sum(isinstance(array, np.ndarray) for array in arrays) == transfers
    assert len(arrays) <= 7


def test_steps_that_only_act_do_not_run_the_learner():
    with started({"trainer.opt_interval": 8}) as source:
        advance(source, 1)
        (_, cycles), (_, acts) = spy_on(source, "program"), spy_on(source, "act_program")
        advance(source, 6)
    assert (len(cycles), len(acts)) == (5, 5 * 7)
    assert not any(isinstance(array, np.ndarray) for array in jax.tree.leaves(acts))


@pytest.mark.parametrize("overrides", [{}, JAX, {"trainer.opt_interval": 8}], ids=str)
def test_nothing_compiles_after_the_first_evaluation(overrides):
    compilations, counts = [], []

    def listen(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compilations.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        config = tiny("dqn", overrides | {"trainer.save_interval": 13, "trainer.record_interval": 7})
        bj.train(config, out="run", on_eval=lambda step, record: counts.append(len(compilations)))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(counts) == 3
    assert 0 < counts[0] == counts[1] <= 8  # the verdict comes before the last call


def test_the_encoder_s_convolutions_are_left_to_eigen():
    camera = partial(Random, spaces.Box(0, 255, (40, 40, 3), np.uint8))
    with started({"env.id": None, "env.entry_point": camera}) as source:
        program, calls = spy_on(source, "program")
        advance(source, 1)
        computations = program.lower(*calls[-1]).compile().as_text().split("\n\n")
    convolving = [text for text in computations if " convolution(" in text]
    assert convolving and not any(text.lstrip().startswith("%fused") for text in convolving)
