"""Defaults and presets may change. A stored run goes on with the values that it began with."""

import dataclasses
from pathlib import Path

import pytest

import border_jax as bj
from border_jax.agents import usual_defaults
from border_jax.config import experiment_file
from border_jax.config.yaml_io import format_yaml
from tests.support.runs import assert_same_bits, saved_arrays
from tests.support.runs import tiny as with_a_fixed_discount


def tiny(agent="dqn", overrides=None):
    config = with_a_fixed_discount(agent, overrides)
    if "agent.gamma" not in (overrides or {}):
        del config["agent"]["gamma"]
    return config


def move_defaults(patch):
    for kind, changes in ((bj.DQN, {"learning_rate": 0.02, "double_dqn": False}), (bj.ReplayBufferConfig, {"seed": 7})):
        names = [field.name for field in dataclasses.fields(kind) if field.init]
        if kind.__init__.__kwdefaults__:
            patch.setattr(kind.__init__, "__kwdefaults__", kind.__init__.__kwdefaults__ | changes)
        else:
            patch.setattr(
                kind.__init__,
                "__defaults__",
                tuple(changes.get(*pair) for pair in zip(names, kind.__init__.__defaults__, strict=True)),
            )
    patch.setattr(usual_defaults, "_AVERAGED_SHARE", 0.5)
    patch.setattr(usual_defaults, "_MAX_HOLD", 2)
    assert not bj.DQN().double_dqn and bj.ReplayBufferConfig().seed == 7


def from_python(max_opts, out):
    config = bj.TrainerConfig(**tiny()["trainer"] | {"max_opts": max_opts, "model_dir": out})
    bj.Trainer.build(config, "CartPole-v1", None, None, bj.ReplayBufferConfig(100)).train(
        bj.DQN(hidden=(8,), batch_size=8)
    )


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    bj.train(tiny(), out=(folder := tmp_path_factory.mktemp("unbroken")))
    return saved_arrays(folder)


@pytest.mark.parametrize("way", ["a file", "no folder", "python"])
def test_a_run_ends_with_the_bits_that_the_old_defaults_gave(way, unbroken, monkeypatch, caplog):
    Path("own.yaml").write_text(format_yaml(tiny("auto", {"env.id": "CartPole-v1"})))

    def train(max_opts):
        if way == "python":
            return from_python(max_opts, "runs/a")
        return bj.train("own.yaml", {"trainer.max_opts": max_opts}, out="runs/a" if way == "a file" else None)

    train(25)
    move_defaults(monkeypatch)
    caplog.set_level("INFO")
    train(60)
    (folder,) = Path("runs").iterdir()
    assert_same_bits(saved_arrays(folder), unbroken)
    assert "agent.learning_rate=0.001" in caplog.text and bj.load_policy(folder).learner.agent.double_dqn


def test_a_retuned_preset_continues_its_run_but_a_setting_that_the_user_changes_is_refused(unbroken, monkeypatch):
    (preset := Path("preset.txt")).write_text(format_yaml(tiny()))
    monkeypatch.setattr(experiment_file, "presets", lambda: {"small": preset})
    bj.train("small", {"trainer.max_opts": 25})
    preset.write_text(format_yaml(tiny(overrides={"agent.hidden": [4], "agent.gamma": 0.5})))
    folder = bj.train("small")["model_dir"]
    assert_same_bits(saved_arrays(folder), unbroken)
    with pytest.raises(bj.ConfigError, match=r'agent\.gamma was "auto" and is now 0\.5'):
        bj.train("small", {"agent.gamma": 0.5}, out=folder)
