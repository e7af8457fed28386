"""A simulator that has one licence, and one that hangs."""

import multiprocessing
import threading
from pathlib import Path

import gymnasium as gym
import pytest

import border_jax as bj
from border_jax.cli import main
from tests.support.runs import assert_same_bits, logged, saved_arrays, tiny, train_in_two_parts, write_config


class Licensed(gym.Wrapper):
    live = made = 0

    def __init__(self):
        if Licensed.live:
            raise RuntimeError("licence in use")
        super().__init__(gym.make("CartPole-v1"))
        Licensed.live, Licensed.made = 1, Licensed.made + 1

    def close(self):
        Licensed.live = 0


class Hangs(gym.Wrapper):
    """On its step number 50, the first time."""

    has_hung = False

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.steps, self.thread, self.released = 0, threading.current_thread(), threading.Event()

    def step(self, action):
        assert threading.current_thread() is self.thread
        self.steps += 1
        if self.steps == 50 and not Hangs.has_hung:
            Hangs.has_hung = True
            self.released.wait(200)
        return super().step(action)

    def close(self):
        self.released.set()


class HangsInAnActor(gym.Wrapper):
    def step(self, action):
        if multiprocessing.parent_process() and not Path("hung").exists():
            Path("hung").touch()
            threading.Event().wait(200)
        return super().step(action)


def config_of(env, **changes):
    return tiny(overrides={"env.id": None, "env.entry_point": f"{__name__}:{env.__name__}"} | changes)


@pytest.mark.parametrize("command", ["check", "train"])
def test_that_there_can_be_no_second_env_is_found_at_the_start(command, capsys, tmp_path):
    assert main([command, write_config(config_of(Licensed))]) == 1
    error = capsys.readouterr().err
    assert "licence in use" in error and "env.single_instance: true" in error
    assert not (tmp_path / "runs").exists() and not Licensed.live


def test_a_single_instance_learns_and_scores_as_several_do_and_resumes_exactly():
    config, Licensed.made = config_of(Licensed, **{"env.single_instance": True}), 0
    summary = train_in_two_parts(config, stop=21)
    assert (Licensed.made, Licensed.live) == (3, 0)
    assert bj.train(tiny(), out="plain")["eval_reward"] == summary["eval_reward"]
    assert_same_bits(saved_arrays("plain"), saved_arrays("run"))
    first = saved_arrays("run")["transitions.first"]
    *waited, last = (step for step, _ in logged("unbroken", "eval_reward"))
    assert last == 60 and waited and all(first[19 + step] for step in waited)
    assert main(["eval", "run", "--episodes", "3"]) == 0


@pytest.mark.parametrize(
    "change", [{"seed": [0, 1]}, {"actors": {}}, {"eval_env.max_episode_steps": 5}, {"env.num_envs": 2}]
)
def test_what_needs_more_envs_is_refused(change):
    with pytest.raises(bj.ConfigError, match=r"env.single_instance: does not combine"):
        bj.train(config_of(Licensed, **{"env.single_instance": True, "trainer.max_opts": 5}, **change))


def test_a_step_that_hangs_is_an_error_and_the_run_continues_exactly_with_the_limit_added():
    config = config_of(Hangs)
    bj.train(config, {"trainer.max_opts": 5}, out="run")
    with pytest.raises(bj.EnvError, match=r"Hangs failed at step \d+ of episode \d+: .*env.step_timeout \(2 s\)"):
        bj.train(config, {"env.step_timeout": 2}, out="run")
    assert bj.train(config, {"env.step_timeout": 100}, out="run")["exact"]
    bj.train(tiny(), out="plain")
    assert_same_bits(saved_arrays("plain"), saved_arrays("run"))


def test_an_actor_whose_step_hangs_restarts(caplog):
    env = {"env.wrappers": ["tests.envs.test_scarce_envs:HangsInAnActor"], "env.step_timeout": 3}
    summary = bj.train(tiny(), env | {"actors": {"count": 1, "n_buffer": 10}}, out="run")
    assert summary["status"] == "finished" and "restarting it" in caplog.text and "step_timeout" in caplog.text
