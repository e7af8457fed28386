"""Events fire where the intervals say, and neither they nor stops change what is learned."""

import tempfile
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import border_jax as bj
from border_jax.checkpoint.directory import CheckpointDirectory
from tests.support.faulty import Diary, Scores
from tests.support.runs import assert_same_bits, logged, rewrite_last, saved_steps, slow_but, tiny

pytestmark = pytest.mark.optimized

AGENT = bj.DQN(hidden=(8,), batch_size=8)
NEVER = 2**64 - 1


def trainer(backend="jax", num_envs=4, **settings):
    config = bj.TrainerConfig(**{"max_opts": 200, "warmup_period": 100, "opt_interval": 3, **settings})
    env = bj.EnvConfig("CartPole-v1", backend, num_envs)
    return bj.Trainer.build(config, env, replay_buffer_config=bj.ReplayBufferConfig(capacity=100))


def steps(recorder, name):
    return [step for step, _ in recorder.series(name)]


@pytest.mark.parametrize(
    ("backend", "num_envs", "env_steps"), [("jax", 4, 700), ("gymnasium", 4, 700), ("gymnasium", 1, 699)]
)
@pytest.mark.slow_but_first
def test_events_fire_at_their_multiples_and_at_the_end(tmp_path, backend, num_envs, env_steps):
    memory, diary = bj.MemoryRecorder(), Diary("calls")
    state = trainer(
        backend,
        num_envs,
        eval_interval=70,
        record_agent_info_interval=45,
        record_compute_cost_interval=60,
        flush_record_interval=90,
        save_interval=120,
        model_dir="run",
    ).train(AGENT, [memory, diary], evaluator=Scores({70: 1, 140: 2, 200: 2}))

    assert (state.opt_steps, state.clock.vector_steps * num_envs) == (200, env_steps)
    assert steps(memory, "eval_reward") == [70, 140, 200]
    assert steps(memory, "loss_critic") == steps(memory, "epsilon") == [45, 90, 135, 180, 200]
    assert steps(memory, "fps") == steps(memory, "average_opt_time") == [60, 120, 180, 200]
    assert steps(memory, "average_sample_time") == ([] if backend == "jax" else [60, 120, 180, 200])
    for step, recorded in memory.series("env_steps"):
        assert recorded == num_envs * np.ceil((102 + (step - 1) * 3) / num_envs)
    calls = diary.read()
    flushed_after = [before[1] for before, call in pairwise(calls) if call == ["flush"] != before]
    assert flushed_after == [90, 120, 180, 200]
    assert calls[-1] == ["close"]
    assert list(CheckpointDirectory(tmp_path / "run/checkpoints").steps()) == [200, 120]
    assert bj.load_policy("run", "best").opt_steps == 200  # a tie goes to the later


def test_never_means_never_but_the_end_still_saves(tmp_path):
    memory = bj.MemoryRecorder()
    trainer(eval_interval=NEVER, record_interval=0, save_interval=None, model_dir="run").train(AGENT, memory)
    assert memory.records == []
    assert list(CheckpointDirectory(tmp_path / "run/checkpoints").steps()) == [200]
    assert bj.load_policy("run", "best").opt_steps == 200


LAYOUTS = {"jax": ("jax", 4), "several steps due at once": ("gymnasium", 4), "steps that only act": ("gymnasium", 1)}


@cache
def unbroken(layout):
    return trainer(*LAYOUTS[layout], eval_interval=None, record_interval=None).train(AGENT)


intervals = st.none() | st.integers(30, 150)
stops = st.lists(st.tuples(st.sampled_from(["max_opts", "max_env_steps"]), st.integers(1, 199)), min_size=1, max_size=2)


@pytest.mark.parametrize("layout", slow_but(LAYOUTS, "steps that only act"))
@settings(max_examples=4)
@given(evaluate=intervals, record=st.integers(1, 50), save=intervals, stops=stops)
def test_any_intervals_and_stops_give_the_same_state(layout, evaluate, record, save, stops):
    with tempfile.TemporaryDirectory() as folder:
        chosen = {"eval_interval": evaluate, "record_interval": record, "save_interval": save, "model_dir": folder}
        for key, value in [*stops, ("max_opts", 200)]:
            budget = {"max_opts": None, key: value * (3 if key == "max_env_steps" else 1)}
            state = trainer(*LAYOUTS[layout], eval_episodes=1, **chosen, **budget).train(AGENT)
    assert_same_bits(state, unbroken(layout))


@pytest.mark.parametrize("backend", ["jax", "gymnasium"])
@pytest.mark.slow_but_first
def test_stops_and_crashes_leave_the_same_curves_with_each_step_once(backend):
    config = tiny(overrides={"env.backend": backend, "trainer.eval_interval": 13, "trainer.save_interval": 25})
    bj.train(config, out="whole")

    def crash_at_39(step, record):
        if step == 39:
            raise KeyboardInterrupt  # as a second Ctrl-C, which saves nothing

    assert bj.train(config, out="broken", on_eval=lambda step, record: True)["status"] == "stopped"
    with pytest.raises(KeyboardInterrupt):
        bj.train(config, out="broken", on_eval=crash_at_39)
    assert logged("broken", "eval_reward")[-1][0] == 39
    assert bj.load_policy("broken", "last").opt_steps == 25
    bj.train(config, out="broken")

    assert [step for step, _ in logged("broken", "loss_critic")] == [10, 20, 30, 40, 50, 60]
    for tag in ("loss_critic", "episode_return", "episode_length", "eval_reward", "epsilon", "env_steps"):
        assert logged("broken", tag) == logged("whole", tag)


def test_schedules_go_on_from_where_they_were_and_a_larger_budget_does_not_stretch_them():
    schedules = {
        "agent.final_step": 100,
        "agent.await_reward": False,
        "agent.normalize_obs": False,
        "agent.reward_scale": 1,
        "agent.learning_rate": {"schedule": "linear", "init": 1e-3, "final": 0, "steps": 60},
        "trainer.warmup_period": 21,
        "trainer.eval_interval": None,
    }
    config, weights = tiny(overrides=schedules), {}
    for budget in (30, 60, 80):
        summary = bj.train(config, {"trainer.max_opts": budget}, out="run")
        assert summary["env_steps"] == 20 + budget  # no second warm-up
        weights[budget] = bj.load_policy("run", "last").state
    assert dict(logged("run", "epsilon"))[30] == pytest.approx(0.525)
    assert_same_bits(weights[60], weights[80])  # the rate has reached 0
    bj.train(config, out="whole")
    assert_same_bits(weights[60], bj.load_policy("whole", "last").state)


@pytest.mark.parametrize("backend", ["jax", "gymnasium"])
def test_counters_pass_two_to_the_31(tmp_path, backend):
    start = 2**31 - 5
    config = tiny(overrides={"env.backend": backend, "trainer.eval_interval": None, "trainer.record_interval": 4})
    bj.train(config, out="run")
    rewrite_last("run", start, opt_steps=start, vector_steps=start + 19, history={"fired_at": start})

    summary = bj.train(config, {"trainer.max_opts": start + 10, "trainer.save_interval": 8}, out="run")
    assert (summary["opt_steps"], summary["env_steps"]) == (start + 10, start + 29)
    assert saved_steps() == [start + 10, 2**31, start]
    assert logged("run", "epsilon")[-4:] == [(2**31 + offset, pytest.approx(0.05)) for offset in (-4, 0, 4, 5)]
