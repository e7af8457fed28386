"""The config classes: Border's layouts, saving, and what their errors say."""

import dataclasses
import json
import re
import runpy
from pathlib import Path

import optax
import pytest

import border_jax as bj
from border_jax.agents.base import BUILT_IN
from border_jax.config.experiment import ExperimentConfig
from border_jax.config.experiment_file import read_experiment
from border_jax.config.overrides import parse_overrides
from border_jax.config.stored import learning_hash
from border_jax.training.experiment import resolve
from tests.support.runs import tiny

NEVER = 2**64 - 1
OLD = {"model_dir": "./model", "record_interval": 7, "eval_interval": 8, "save_interval": NEVER}
NEW = {"max_opts": 90, "eval_interval": 8, "flush_record_interval": 3, "record_compute_cost_interval": NEVER}
NEW |= {"warmup_period": 32, "save_interval": 0}
PER = {"alpha": 0.5, "beta_0": 0.3, "beta_final": 0.9, "n_opts_final": 200}
BORDER_LAYOUTS = [
    (bj.TrainerConfig, OLD | {"max_opts": 90, "eval_episodes": 1, "eval_threshold": None, "opt_interval": 2}),
    (bj.TrainerConfig, OLD | {"max_opts": 90, "eval_threshold": 1.5, "opt_interval": 2, "model_dir": None}),
    (bj.TrainerConfig, NEW | {"opt_interval": 2, "record_agent_info_interval": 4, "model_dir": "./model"}),
    (bj.TrainerConfig, NEW | {"opt_interval": 2, "record_agent_info_interval": 4}),
    (bj.AsyncTrainerConfig, NEW | {"sync_interval": 5, "record_agent_info_interval": 4}),
    (bj.AsyncTrainerConfig, NEW | {"sync_interval": 5, "model_dir": "./model"}),
    (bj.AsyncTrainerConfig, OLD | {"max_train_steps": 90, "sync_interval": 5}),
    (bj.AsyncTrainerConfig, OLD | {"max_train_steps": 90, "sync_interval": 5, "eval_episodes": 1}),
    (bj.ReplayBufferConfig, {"capacity": 64, "seed": 7, "per_config": None}),
    (bj.ReplayBufferConfig, {"capacity": 64, "seed": 7, "per_config": PER}),
    (bj.ReplayBufferConfig, {"capacity": 64, "seed": 7, "per_config": PER | {"normalize": "Batch"}}),
    (bj.ActorManagerConfig, {"n_buffer": 50}),
]


@pytest.mark.parametrize(("kind", "values"), BORDER_LAYOUTS)
def test_the_layouts_of_border_load(kind, values):
    lines = [f"{key}: {'~' if value is None else json.dumps(value)}" for key, value in values.items()]
    Path("border.yaml").write_text("\n".join(["---", *lines]))
    config = kind.load("border.yaml")
    for key, value in values.items():
        expected = bj.PerConfig(**value) if isinstance(value, dict) else value
        assert getattr(config, key.replace("max_train_steps", "max_opts")) == expected


def test_the_asynchronous_defaults_are_those_of_border():
    config = bj.AsyncTrainerConfig()
    assert (config.max_opts, config.sync_interval, config.warmup_period, config.save_interval) == (10, 100, 1e4, 5e4)
    assert config.eval_interval == config.flush_record_interval == config.record_agent_info_interval == 5000
    assert config.record_compute_cost_interval == 5000
    assert bj.AsyncTrainerConfig(max_env_steps=5).max_opts is None


@pytest.mark.parametrize("kind", [bj.TrainerConfig, bj.AsyncTrainerConfig])
def test_each_setter_returns_a_changed_copy(kind):
    config, keys = kind(), [name.removeprefix("with_") for name in dir(kind) if name.startswith("with_")]
    keys.remove("defaults")
    assert {key for _, values in BORDER_LAYOUTS[:4] for key in values} <= set(keys)
    for key in keys:
        value = "folder" if key == "model_dir" else 17
        changed = getattr(config, f"with_{key}")(value)
        assert (type(changed), getattr(changed, key)) == (kind, value)
    assert config == kind()
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.max_opts = 1
    with pytest.raises(bj.ConfigError, match="opt_interval: should be 1 or more"):
        config.with_opt_interval(0)


def test_record_interval_is_the_default_of_three_others():
    config = bj.TrainerConfig(flush_record_interval=None).with_record_agent_info_interval(3).with_record_interval(9)
    assert (config.record_agent_info_interval, config.record_compute_cost_interval) == (3, 9)
    assert config.flush_record_interval is None


SCHEDULE = {"schedule": "cosine", "init": 1e-3, "final": 1e-7, "steps": 10}
CONFIGS = [
    bj.TrainerConfig(max_env_steps=10**9, eval_interval=NEVER, flush_record_interval=None, model_dir=Path("1e3")),
    bj.AsyncTrainerConfig(max_opts=None, record_interval=0, record_agent_info_interval=3),
    bj.EnvConfig("ALE/Pong-v5", atari={}, kwargs={"mode": "010", "map": {1: [2.0]}}, wrappers=["a:B"]),
    bj.EnvConfig(entry_point="a:b", obs_keys=["no"]),
    bj.AtariConfig(noop_max=0),
    bj.ReplayBufferConfig(per_config={}),
    bj.PerConfig(normalize="Batch"),
    bj.StepProcessorConfig(reward_clip=1),
    bj.DatasetConfig(path="dätä.npz", online=True, fraction=0.25),
    bj.InitFrom("runs/a", checkpoint=7),
    bj.ActorManagerConfig(eps_final=(0.1, 0.5)),
    *(bj.Agent.from_dict({"name": name, "learning_rate": SCHEDULE, "network": "a:B"}) for name in BUILT_IN),
    ExperimentConfig.from_dict(tiny("sac", {"actors": {}, "recorders": ["mlflow", "a:B"], "eval_env.num_envs": 2})),
    ExperimentConfig.from_dict(tiny("dqn", {"seed": [1, 2], "devices": "all"})),
]


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: type(config).__name__)
def test_saving_and_loading_changes_nothing(config):
    config.save("a földer/config.yaml")
    loaded = type(config).load("a földer/config.yaml")
    assert loaded == config
    assert loaded.to_dict() == config.to_dict()


def test_saving_refuses_a_live_object_and_what_is_not_a_file():
    with pytest.raises(bj.ConfigError, match="optimizer: is a live Python object"):
        bj.DQN(optimizer=optax.sgd(0.1)).save("agent.yaml")
    assert not Path("agent.yaml").exists()
    with pytest.raises(bj.ConfigError, match="is a folder or a device"):
        bj.DQN().save(".")


def experiment(*overrides):
    return resolve(read_experiment(tiny(), parse_overrides(overrides)))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.gama=1", "agent.gama: unknown key; did you mean 'gamma'?"),
        ("max_opts=1", "max_opts: unknown key; did you mean 'trainer.max_opts'?"),
        ("trainer.gamma=1", "trainer.gamma: unknown key; did you mean 'agent.gamma'?"),
        ("trainer.total_timesteps=1", "trainer.total_timesteps: unknown key; did you mean 'trainer.max_env_steps'?"),
        ("agent.lr=1", "agent.lr: unknown key; did you mean 'agent.learning_rate'?"),
        (
            "agent.init_ent_coef=1",
            "agent.init_ent_coef: unknown key of this agent; it is a setting under `agent` for sac",
        ),
        ("tau=1", "tau: unknown key here; it is a setting under `agent` for dqn, iqn, sac, td3"),
        ("eval_env.self=1", "eval_env.self: unknown key; choose from action_mask"),
        ("cls=1", "cls: unknown key"),
        ("agent.name=dqm", "agent.name: unknown agent 'dqm'; did you mean 'dqn'?"),
        ("agent.gamma=1.5", "agent.gamma: should be 1.0 or less, got 1.5"),
        ("agent.gamma=0,9", "agent.gamma: should be 'auto' or a number, got '0,9'"),
        ("agent.batch_size=true", "agent.batch_size: should be a number, got True"),
        ("agent.hidden=64,64", "agent.hidden: should be a list in [brackets]"),
        ("agent.hidden=[64,0]", "agent.hidden: each entry should be 1 or more, got [64, 0]"),
        ("agent.learning_rate=.nan", "agent.learning_rate: should be a finite number"),
        ("agent.learning_rate.schedule=linear", "agent.learning_rate.init: is required"),
        ("agent.double_dqn=maybe", "agent.double_dqn: should be true or false"),
        ("env.backend=torch", "env.backend: unknown backend 'torch'; choose from gymnasium, gymnax, jax"),
        ("env.wrappers=[3]", "env.wrappers.0: should be {target:"),
        ("recorders=[3]", "recorders.0: should be {name: mlflow}, {name: wandb} or {target:"),
        ("replay.per_config=true", "replay.per_config: should be keys and values"),
        ("seed=-1", "seed: should be 0 or more, got -1"),
        ("seed=[1,1]", "seed: should list one or more different seeds"),
        ("trainer.warmup_period=101", "trainer.warmup_period: is 101, more than replay.capacity (100)"),
        ("trainer.sync_interval=3", "trainer.sync_interval: applies only with an `actors` section"),
        ("env=null", "env: is required"),
    ],
)
def test_an_error_names_the_key_and_the_fix(override, message):
    with pytest.raises(bj.ConfigError, match="^config: " + re.escape(message)):
        experiment(override)


def test_the_hash_covers_the_learning_settings_alone():
    same = "agent.gamma=0.99 trainer.max_opts=1 trainer.model_dir=a trainer.eval_interval=1 trainer.save_minutes=1 "
    same += "trainer.eval_threshold=1 trainer.flush_record_interval=1 recorders=[mlflow] eval_env.num_envs=2 "
    same += "env.info_keys=[a] env.id=cartpole-v1 agent.name=DQN"
    assert learning_hash(experiment(*same.split())) == learning_hash(experiment())
    others = "seed=1 devices=2 agent.gamma=0.9 agent.name=iqn env.num_envs=2 env.kwargs.a=1 replay.per_config={} "
    others += "replay.per_config.alpha=1 trainer.opt_interval=2 trainer.warmup_period=1 actors={} init_from=a"
    hashes = [learning_hash(experiment(override)) for override in ["seed=0", *others.split()]]
    assert len(set(hashes)) == len(hashes)


def test_the_tables_of_keys_are_those_of_the_schema():
    script = runpy.run_path(Path(__file__).parents[2] / "docs/update_keys.py")
    page = script["PAGE"].read_text(encoding="utf-8")
    assert script["updated"](page) == page, "run docs/update_keys.py"
    assert script["updated"](page.replace("| `gamma` | all | `0.99`", "| `gamma` | all | `0.5`")) == page


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=", "seed: is empty"),
        ("trainer.max_opts=100.000", "trainer.max_opts: 100.000 is ambiguous; write 100 or 100_000"),
        ("agent.hidden=[64,1.000]", "agent.hidden: 1.000 is ambiguous"),
        ("agent.hidden=[256256,256256]", r"agent: .* needs 1\.1 TB of memory.*agent.hidden"),
    ],
)
def test_a_slip_of_the_hand_is_refused(override, message):
    with pytest.raises(bj.ConfigError, match=message):
        bj.train("dqn_cartpole", parse_overrides([override]), out="run")


def test_what_only_looks_like_a_slip_stays(caplog):
    typed = ["seed=null", "eval_env=", "trainer.max_opts=100.0", "agent.gamma=1.000", "env.kwargs.x=2.000"]
    config = resolve(read_experiment("dqn_cartpole", parse_overrides(typed))).to_dict()
    assert (config["seed"], config["trainer"]["max_opts"], config["agent"]["gamma"]) == (0, 100, 1)
    assert type(config["env"]["kwargs"]["x"]) is float and not caplog.text
    Path("stored.yaml").write_text("max_opts: 100.000")
    with pytest.raises(bj.ConfigError, match="is ambiguous"):
        bj.TrainerConfig.load("stored.yaml")


@pytest.mark.timeout(10)  # it took minutes
@pytest.mark.parametrize("value", ["1" * 120_000 + "x", "1." + "1" * 120_000 + "x", "1_" * 60_000 + "x"], ids=len)
def test_a_very_long_number_is_read_in_one_pass(value):
    Path("long.yaml").write_text(f"max_opts: {value}")
    with pytest.raises(bj.ConfigError, match="max_opts: should be an integer"):
        bj.TrainerConfig.load("long.yaml")


@pytest.mark.parametrize("name", ["log.CSV", "log.parquet", "episodes.npz"])
def test_data_in_place_of_a_config_is_told_where_it_goes(name):
    Path(name).write_bytes(b"PK\xff")
    with pytest.raises(bj.ConfigError, match=r"is data, not a config; give it as `dataset\.path`"):
        read_experiment(name)
