"""Signals, kills, full disks, broken envs and NaN."""

import json
import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import border_jax as bj
from border_jax.cli import main
from border_jax.envs import host_episodes, watch
from border_jax.envs.host_episodes import HostEpisodes
from tests.support.envs import probe_spec
from tests.support.faulty import TRAPPED
from tests.support.runs import assert_same_bits, command, logged, saved_arrays, saved_steps, tiny, write_config

CONFIG = tiny(overrides={**TRAPPED, "trainer.save_interval": 20})


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    bj.train(CONFIG, out=folder)
    return folder


def summary():
    return json.loads(Path("run/summary.json").read_text())


def assert_continues_like(unbroken):
    assert bj.train(CONFIG, out="run")["exact"]
    assert_same_bits(saved_arrays("run"), saved_arrays(unbroken))
    assert_same_bits(bj.load_policy("run").state, bj.load_policy(unbroken).state)
    for tag in ("loss_critic", "episode_return", "eval_reward"):
        assert logged("run", tag) == logged(unbroken, tag)
    assert not list(Path("run").glob("*/.*"))


def train_with(trap, status):
    return command("train", write_config(CONFIG), "--out", "run", status=status, env=os.environ | {"TRAP": trap})


@pytest.mark.parametrize(
    ("trap", "steps"),
    [
        ("SIGTERM training 18", [0, 1]),  # in the last chunk of the warm-up
        ("SIGINT,SIGINT evaluation 3", [20]),  # twice at once, as from `timeout`
        ("SIGUSR1 training 45", range(26, 31)),
        ("SIGTERM save 40", range(40, 61)),  # Training goes on beside a save, until the next one waits for it.
    ],
)
@pytest.mark.slow_but_first
def test_a_stop_signal_saves_and_the_run_continues(unbroken, trap, steps):
    stderr = train_with(trap, status=128 + signal.Signals[trap.split()[0].split(",")[0]]).stderr
    assert "the same command continues it" in stderr
    assert "Traceback" not in stderr
    assert summary()["status"] == "interrupted"
    assert summary()["opt_steps"] == saved_steps()[0]
    assert saved_steps()[0] in steps
    assert_continues_like(unbroken)


def test_after_sigkill_in_a_save_the_previous_checkpoint_loads(unbroken):
    train_with("SIGKILL commit 40", status=-signal.SIGKILL)
    assert list(Path("run/checkpoints").glob(".writing-40*"))
    assert bj.load_policy("run", "last").opt_steps == 20
    assert_continues_like(unbroken)


def test_a_full_disk_is_a_clear_error_and_the_previous_checkpoint_loads(unbroken):
    stderr = train_with("full_disk save 40", status=1).stderr
    assert stderr.splitlines()[-1].startswith("error: cannot save a checkpoint in")
    assert "free space" in stderr
    assert "Traceback" not in stderr
    assert saved_steps() == [20]
    assert_continues_like(unbroken)


def test_in_python_a_signal_raises_after_the_save_and_a_second_ctrl_c_does_not_wait(unbroken, monkeypatch):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    monkeypatch.setenv("TRAP", "SIGINT,pause,SIGINT training 45")
    with pytest.raises(KeyboardInterrupt):
        bj.train(CONFIG, out="run")
    assert saved_steps() == [20]
    monkeypatch.setenv("TRAP", "SIGTERM evaluation 1")
    with pytest.raises(SystemExit) as stop:
        bj.train(CONFIG, out="run")
    assert (stop.value.code, saved_steps()) == (143, [40, 20])
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    monkeypatch.delenv("TRAP")
    assert_continues_like(unbroken)


@pytest.mark.parametrize(
    ("trap", "error", "message"),
    [
        ("reward training 45", bj.NonFiniteError, "reward is NaN or infinite at optimization step 25, env step 45"),
        ("observation training 45", bj.NonFiniteError, "observation is NaN or infinite at .* env step 45"),
    ],
)
def test_a_faulty_env_stops_the_run_and_costs_no_good_checkpoint(unbroken, monkeypatch, trap, error, message):
    monkeypatch.setenv("TRAP", trap)
    with pytest.raises(error, match=message) as raised:
        bj.train(CONFIG, {"trainer.keep_checkpoints": 1, "trainer.eval_episodes": 2}, out="run")
    assert saved_steps() == [20]
    assert summary()["status"] == "failed"
    assert str(raised.value) in summary()["error"]
    assert_same_bits(saved_arrays("run"), saved_arrays(unbroken, 20))


@pytest.mark.parametrize(
    ("trap", "error", "message", "step"),
    [
        ("error training 45", bj.EnvError, "(?s)CartPole-v1 failed at step .*the simulator broke", 25),
        ("exit training 45", bj.EnvError, "(?s)CartPole-v1 failed at step .*SystemExit", 25),
        ("error evaluation 15", bj.EnvError, "the simulator broke", 40),
        ("reward evaluation 15", bj.NonFiniteError, "eval_reward is NaN or infinite at optimization step 40", 40),
    ],
)
@pytest.mark.slow_but_first
def test_a_failing_env_or_evaluation_saves_the_last_good_state(unbroken, monkeypatch, trap, error, message, step):
    with monkeypatch.context() as patch, pytest.raises(error, match=message):
        patch.setenv("TRAP", trap)
        bj.train(CONFIG, {"trainer.save_interval": None}, out="run")
    assert (saved_steps(), summary()["status"]) == ([step], "failed")
    assert_continues_like(unbroken)


def test_an_on_eval_that_raises_loses_nothing(unbroken):
    with pytest.raises(ZeroDivisionError):
        bj.train(CONFIG, {"trainer.save_interval": None}, out="run", on_eval=lambda step, record: 0 / (step - 40))
    assert saved_steps() == [40]
    assert_continues_like(unbroken)


def test_an_env_that_exits_the_program_is_an_error(unbroken, monkeypatch, capsys):
    assert "CartPole-v1 failed at step" in train_with("exit training 3", status=1).stderr
    monkeypatch.setenv("TRAP", "exit evaluation 3")
    assert main(["collect", str(unbroken), "--episodes", "1", "--out", "data.npz"]) == 1
    assert "sys.exit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("trap", "step"), [("hang training 45", 25), ("stubborn training 45", 25), ("deaf evaluation 3", 20)]
)
@pytest.mark.slow_but_first
def test_one_sigterm_saves_a_run_whose_env_never_returns(unbroken, trap, step):
    assert "the same command continues it" in train_with(f"SIGTERM,{trap}", status=143).stderr
    assert (saved_steps()[0], summary()["status"]) == (step, "interrupted")
    assert_continues_like(unbroken)


@pytest.mark.slow
def test_a_signal_to_a_process_that_the_env_forked_is_not_the_trainers():
    assert "Finished at step 60" in train_with("fork training 45", status=0).stderr


def test_an_env_that_takes_long_is_named(monkeypatch, caplog):
    monkeypatch.setattr(watch, "STALL_SECONDS", 0.4)
    monkeypatch.setenv("TRAP", "pause training 5")
    assert bj.train(CONFIG, {"trainer.max_opts": 1}, out="run")["status"] == "finished"
    assert "CartPole-v1 has not returned for" in caplog.text


def test_bringing_an_episode_back_shows_progress_and_hears_a_signal(unbroken, monkeypatch, caplog):
    caplog.set_level("INFO", "border_jax")
    bj.train(CONFIG, out="run", on_eval=lambda step, record: True)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(host_episodes, "_SECONDS_BETWEEN_NOTICES", 0)
        patch.setenv("TRAP", "SIGTERM,hang training 2")
        bj.train(CONFIG, out="run")
    assert "Replaying the open episode of CartPole-v1: step 0 of" in caplog.text
    assert (saved_steps(), summary()["status"]) == ([20], "interrupted")
    assert_continues_like(unbroken)


def test_a_loss_that_overflows_is_named():
    with pytest.raises(bj.NonFiniteError, match="loss_critic is NaN or infinite at optimization step 1, env step 20"):
        bj.train(
            tiny(overrides={"env.backend": "jax", "agent.reward_scale": 1e30, "agent.critic_loss": "mse"}), out="run"
        )
    assert saved_steps() == []


def test_an_env_that_cannot_come_back_ends_its_episode_and_says_so(caplog):
    config = tiny(overrides={"env.wrappers": ["tests.support.faulty:IgnoresSeeds"], "trainer.eval_interval": None})
    assert bj.train(config, {"trainer.max_opts": 10}, out="run")["exact"]
    assert not bj.train(config, {"trainer.max_opts": 20}, out="run")["exact"]
    assert "ends as truncated" in caplog.text and "super().reset(seed=seed)" in caplog.text
    assert not summary()["exact"]


@pytest.mark.parametrize(
    ("package", "settings"),
    [
        ("mujoco", {"id": "Hopper-v5"}),
        ("Box2D", {"id": "LunarLanderContinuous-v3"}),
        ("ale_py", {"id": "ALE/Pong-v5", "atari": {}, "frame_stack": 4}),
    ],
)
def test_a_simulator_comes_back_to_the_middle_of_its_episode(package, settings):
    pytest.importorskip(package)
    config = bj.EnvConfig(**settings)
    spec = probe_spec(config)
    original, resumed = HostEpisodes(config, spec, 1), HostEpisodes(config, spec, 1)
    example, rng = spec.action.zeros(), np.random.default_rng(0)
    discrete = isinstance(original.envs.action_space, gym.spaces.Discrete)
    actions = rng.integers(0, 6, 200) if discrete else rng.uniform(-1, 1, (200, *example.shape))
    actions = actions.astype(example.dtype)
    original.begin([0], [(1, 2, 3)], [0])
    for action in actions[:150]:
        original.step_or_restart(action[None])

    assert resumed.resume([(1, 2, 3)], json.loads(json.dumps(original.snapshot())))
    assert resumed.episodes[0].length > 0
    np.testing.assert_equal(resumed.episodes[0].obs, original.episodes[0].obs)
    for action in actions[150:]:
        np.testing.assert_equal(resumed.step_or_restart(action[None]), original.step_or_restart(action[None]))
