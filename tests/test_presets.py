"""Every preset starts, updates, saves and resumes, at a tiny size. Those that need a dataset are tested with one."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax.cli import main
from border_jax.config.experiment_file import presets, read_experiment
from border_jax.training.experiment import check, resolve
from tests.support.runs import saved_arrays, slow_but
from tests.support.versions import skip_if_taxi_is_older

MODULE_OF_EXTRA = {
    "atari": "ale_py",
    "box2d": "Box2D",
    "gymnax": "gymnax",
    "mujoco": "mujoco",
    "playground": "mujoco_playground",
    "robotics": "gymnasium_robotics",
}
TINY = {
    "agent.hidden": [8],
    "agent.batch_size": 4,
    "replay.capacity": 64,
    "env.max_episode_steps": 10,
    "trainer.warmup_period": 16,
    "trainer.eval_episodes": 1,
}


ONLINE = [name for name in presets() if "dataset" not in read_experiment(name).data]


def shrinking(name):
    skip_if_taxi_is_older(name)
    extra = re.search(r"\(extra: (\w+)\)", presets()[name].read_text())
    if extra and not importlib.util.find_spec(MODULE_OF_EXTRA[extra[1]]):
        pytest.skip(f"needs the {extra[1]} extra")
    actors = {"actors.count": 1, "actors.n_buffer": 8} if name.endswith("_async") else {}

    envs = {"env.num_envs": 8} if name.endswith("_4096") else {}
    if name.startswith("pqn"):
        envs = {"env.num_envs": 2, "agent.rollout": 8}
    if name.endswith("_g1"):  # its robot is a download
        envs = {"env.id": "CartpoleBalance", "env.num_envs": 8, "agent.actor_obs_keys": None, "trainer.opt_interval": 4}
    return TINY | actors | envs


@pytest.mark.parametrize("name", ONLINE)
def test_a_preset_fits_its_env(name):
    assert check(resolve(read_experiment(name, shrinking(name)))).schedule.end.opt_steps > 1_000


@pytest.mark.parametrize("name", slow_but(ONLINE, "dqn_pong", "sac_fetch_reach_hindsight"))
def test_a_preset_updates_saves_and_resumes(name):
    for max_opts in (2, 4):
        summary = bj.train(name, shrinking(name) | {"trainer.max_opts": max_opts}, out="run")
        assert (summary["status"], summary["opt_steps"]) == ("finished", max_opts)
    assert summary["exact"] != name.endswith("_async")
    assert np.isfinite(summary["eval_reward"])
    before, after = saved_arrays("run", 2), saved_arrays("run", 4)
    weights = [key for key in before if key.startswith("models.critic.params") and key.endswith("output.kernel")]
    assert weights and not any(np.array_equal(before[key], after[key]) for key in weights)


def test_a_preset_has_a_measured_score_or_says_that_it_has_none(capsys):
    results = (Path(__file__).parent.parent / "docs" / "explanation" / "results.md").read_text()
    scored = set(re.findall(r"^\| `(\w+)`", results, re.MULTILINE))
    assert main(["presets"]) == 0
    listed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert {name for name, text in listed.items() if "no measured score" in text} == set(presets()) - scored
