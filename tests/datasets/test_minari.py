"""Datasets written by Minari's own `DataCollector`."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import border_jax as bj
from border_jax.cli import main
from border_jax.datasets.dataset import load_dataset
from border_jax.envs.single import make_single_env
from tests.support.runs import logged, tiny, write_config
from tests.support.sources import planned

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


class Walk(gym.Env):
    """Counts its steps, pays 100 for each, and terminates after as many as its seed, or else after two."""

    observation_space = gym.spaces.Dict(steps=gym.spaces.Box(0, 9, (1,)), length=gym.spaces.Discrete(4))
    action_space = gym.spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length = 0, seed if seed in (1, 3) else 2
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 100.0, self.steps == self.length == 1, self.steps == self.length > 1, {}

    def observe(self):
        return {"steps": np.float32([self.steps]), "length": self.length}


@pytest.fixture(autouse=True)
def _own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def record(name, env=None, act=lambda env: np.float32([3]), **metadata):
    env = minari.DataCollector(env or gym.make(gym.envs.registration.EnvSpec("Walk-v0", f"{__name__}:Walk")))
    for seed in (1, 3):
        env.reset(seed=seed)
        while not any(env.step(act(env))[2:4]):
            pass
    env.create_dataset(name, **metadata)
    env.close()
    return name


def test_episodes_give_one_transition_a_step_and_none_across_episodes():
    got = load_dataset(bj.DatasetConfig(minari=record("walk-v0")), None).transitions()
    assert got.obs[:, -1].tolist() == [0, 0, 1, 2] and got.next_obs[:, -1].tolist() == [1, 1, 2, 3]
    assert got.obs[:, :4].argmax(1).tolist() == got.next_obs[:, :4].argmax(1).tolist() == [1, 3, 3, 3]
    assert got.terminated.tolist() == [1, 0, 0, 0] and got.first.tolist() == [1, 1, 0, 0]
    assert got.action.tolist() == [[0.5]] * 4


@pytest.mark.parametrize("references", [{}, {"ref_min_score": 0, "ref_max_score": 100}], ids=["plain", "references"])
def test_the_datasets_own_env_evaluates_with_a_normalized_score_only_where_it_has_references(references):
    config = tiny("bc", {"dataset.minari": record("walk-v0", **references), "env": None})
    records = []
    bj.train(config, out="run", on_eval=lambda _, record: records.append(record))
    assert records[-1] == {"eval_reward": 200, **({"eval_normalized_score": 200} if references else {})}
    if references:
        assert logged("run", "eval_normalized_score")[-1] == (60, 200)
    policy = bj.load_policy("run")
    assert Walk.action_space.contains(policy(policy.make_env().reset()[0]))


def test_obs_keys_choose_among_the_datasets_observations(capsys):
    env = {"id": None, "entry_point": f"{__name__}:Walk", "obs_keys": ["steps"]}
    assert main(["check", write_config(tiny("bc", {"dataset.minari": record("walk-v0"), "env": env}))]) == 0
    assert "vector float32[1];" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent-v0", "minari download absent-v0"),
        ("walk-v0", "'actions' are Box(0.0, 4.0, (1,), float32), but the env"),
    ],
)
def test_a_dataset_that_is_absent_or_of_other_spaces_exits_2(name, message, capsys):
    record("walk-v0")
    assert main(["train", write_config(tiny("bc", {"dataset.minari": name}))]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["main_data.hdf5", "metadata.json"])
def test_a_cut_off_dataset_exits_2(name, capsys):
    config = write_config(tiny("bc", {"dataset.minari": record("walk-v0"), "env": None}))
    path = Path("minari/walk-v0/data", name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert main(["train", config]) == 2
    assert "walk-v0" in capsys.readouterr().err


@pytest.mark.parametrize("preset", ["bc_pen", "awac_pen", "iql_pen"])
def test_the_pen_presets_train_on_a_dataset_of_the_pens_spaces(preset):
    pytest.importorskip("gymnasium_robotics")
    pen = gym.make("AdroitHandPen-v1", max_episode_steps=5)
    pen.action_space.seed(0)
    record("D4RL/pen/human-v2", pen, lambda env: pen.action_space.sample(), ref_min_score=0, ref_max_score=3000)
    summary = bj.train(preset, {"trainer.max_opts": 3, "trainer.eval_episodes": 1}, out="run")
    assert logged("run", "eval_normalized_score") == [(3, pytest.approx(summary["eval_reward"] / 30))]
    assert bj.load_policy("run")(np.zeros(45)).shape == (24,)


def test_online_collects_in_the_recording_env_and_evaluates_in_the_other():
    name = record(
        "walk-v0", eval_env=gym.envs.registration.EnvSpec("Short-v0", f"{__name__}:Walk", max_episode_steps=1)
    )
    plan = planned({"env": None, "dataset": {"minari": name, "online": True}}, "sac")
    assert [make_single_env(env).spec.id for env in (plan.env, plan.eval_env)] == ["Walk-v0", "Short-v0"]


@pytest.mark.parametrize("can_be_made", [True, False])
def test_env_keys_adjust_the_datasets_own_and_it_trains_without_one_that_cannot_be_made(
    can_be_made, monkeypatch, caplog
):
    name = record("walk-v0")
    if not can_be_made:
        monkeypatch.setattr(Walk, "__init__", lambda self: 1 / 0)
    plan = planned({"env": {"id": None, "obs_keys": ["steps"]}, "dataset": {"minari": name}}, "bc")
    assert plan.dataset.transitions().obs.shape == (4, 1) and bool(plan.eval_env) == can_be_made
    assert ("ZeroDivisionError" in caplog.text and "does not evaluate" in caplog.text) != can_be_made
