"""Whole runs on host envs: in subprocesses, with another env for evaluation, and with envs that break."""

import multiprocessing

import pytest

import border_jax as bj
from tests.support.runs import assert_same_bits, logged, saved_arrays, tiny


@pytest.mark.slow
def test_envs_in_subprocesses_learn_the_same_bits_and_leave_no_process():
    config = tiny("dqn", {"env.num_envs": 2, "eval_env.subprocess": False})
    before = set(multiprocessing.active_children())
    bj.train(config, out="here")
    bj.train(config, {"env.subprocess": True}, out="apart")
    assert_same_bits(saved_arrays("here"), saved_arrays("apart"))
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    ("fault", "subprocess", "message"),
    [
        ("raises", True, "the simulator fell over"),
        ("short", False, r"shape \(3,\), but its space has \(4,\)"),
        ("batched", False, r"shape \(1, 4\), but its space has \(4,\)"),
    ],
)
def test_an_env_that_breaks_is_named_and_the_run_continues_from_the_step_before(fault, subprocess, message):
    wrapper = {"target": "tests.support.envs:Faulty", "kwargs": {"fault": fault, "after": 53}}
    changes = {"env.wrappers": [wrapper], "env.max_episode_steps": 5, "env.subprocess": subprocess}
    config = tiny("dqn", changes | {"trainer.save_interval": 25, "trainer.eval_episodes": 0})
    with pytest.raises(bj.EnvError, match=f"(?s)CartPole-v1 failed at step 3 of episode 10.*{message}"):
        bj.train(config, out="run")
    assert bj.load_policy("run", "last").opt_steps == 33
    summary = bj.train(config, {"env.subprocess": False}, out="run")
    assert (summary["opt_steps"], summary["exact"]) == (60, True)


def test_eval_env_overrides_keys_for_evaluation_alone():
    bj.train(tiny("dqn", {"env.max_episode_steps": 5, "eval_env.max_episode_steps": 3}), out="run")
    assert {value for _, value in logged("run", "eval_reward")} == {3}
    assert {value for _, value in logged("run", "episode_return")} == {5}
    with pytest.raises(bj.ConfigError, match="eval_env: must have the spaces of env"):
        bj.train(tiny("dqn", {"eval_env.id": "Acrobot-v1"}), out="other")
