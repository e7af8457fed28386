"""YAML as people type and save it, and its limits."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from border_jax import ConfigError, TrainerConfig
from border_jax.config.experiment_file import read_experiment
from border_jax.config.overrides import apply_overrides, parse_overrides
from border_jax.config.stored import learning_hash
from border_jax.config.yaml_io import format_yaml, parse_yaml
from border_jax.training.experiment import resolve

CLEAN = """\
env:
  id: CartPole-v1
agent:
  name: dqn
  learning_rate: 0.001
  double_dqn: true
replay:
  capacity: 1000000
  per_config: {normalize: Batch}
trainer:
  max_opts: 100000  # größer
"""


def load(content, *overrides):
    Path("a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(read_experiment("a.yaml", parse_overrides(overrides)))


VARIANTS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "capitals": CLEAN.upper(),
    "lower case": CLEAN.lower(),
    "1e-3": CLEAN.replace("0.001", "1e-3"),
    "1e6": CLEAN.replace("1000000", "1e6"),
    "1.0e6": CLEAN.replace("1000000", "1.0e6"),
    "underscores": CLEAN.replace(" 100000 ", " 100_000 "),
    "leading zero": CLEAN.replace(" 100000 ", " 0100000 "),
    "quoted number": CLEAN.replace("0.001", "'0.001'"),
    "None": CLEAN + "  model_dir: None\n",
    "markers and an empty heading": f"---\nversion: 1\n{CLEAN}dataset:\n...\n",
    "shorthand": CLEAN.replace("\n  id:", ""),
    "merge key": CLEAN.replace("name: dqn", "<<: {name: dqn, double_dqn: false}"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_spelling_gives_the_same_config(name):
    clean, variant = load(CLEAN), load(VARIANTS[name])
    assert (clean.agent.learning_rate, clean.replay.capacity, clean.trainer.max_opts) == (1e-3, 10**6, 10**5)
    assert format_yaml(variant.to_dict()) == format_yaml(clean.to_dict())
    assert learning_hash(variant) == learning_hash(clean)


def laughs(levels):
    return "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(levels))


BAD_FILES = {
    "duplicate": ("max_opts: 1\nmax_opts: 2", "duplicate key 'max_opts' on lines 1 and 2"),
    "duplicate in capitals": ("max_opts: 1\nMAX_OPTS: 2", "max_opts: duplicate key"),
    "old and new name": ("max_opts: 1\nmax_train_steps: 2", "max_train_steps: is the old name of max_opts"),
    "fraction": ("max_opts: 1.5", "max_opts: should be an integer, got 1.5"),
    "time of day": ("max_opts: 1:30", "max_opts: should be an integer, got '1:30'"),
    "tab": ("max_opts: 1\n\teval_interval: 2", "invalid YAML on line 2: .*use spaces, not tabs"),
    "no-break space": ("max_opts:\xa01\neval_interval: 2", "replace the no-break space on line 1"),
    "two documents": ("max_opts: 1\n---\nmax_opts: 2", "invalid YAML on line 2"),
    "empty": ("# nothing", "is empty"),
    "list": ("- 1", "expected lines of `key: value`"),
    "Latin-1": ("# größer\nmax_opts: 1".encode("latin-1"), "save it as UTF-8"),
    "Python tag": ("max_opts: !!python/name:os.getcwd", "invalid YAML on line 1"),
    "wrong tag": ("max_opts: !!bool 7", "does not fit its !!tag"),
    "newer": ("version: 2", "version: is 2, .*upgrade"),
    "large": ("#" * 200_000, "larger than 128 KiB"),
    "deep": ("a: " + "[" * 5000, "nested more than 32 levels"),
    "cycle": ("a: &a [*a]", "aliases nest more than 32"),
    "many aliases": (laughs(20), "more than 20,000 values"),
    "aliases as a key": (laughs(20) + "*a20 : 1", "should be a name, not a list"),
    "long aliases": (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 1000}]", "1,000,000 characters"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(name):
    content, message = BAD_FILES[name]
    Path("bad.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ConfigError, match=f"^bad.yaml: .*{message}"):
        TrainerConfig.load("bad.yaml")


tricky = st.sampled_from(["1e3", "010", "None", "no", "~", "2024-01-01", "1_0", "0x1f", ".5", "1:30", "<<", "=", ""])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | tricky | st.text("a1e.-: ü#\n")


@settings(max_examples=200)
@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(tricky, inner), max_leaves=6))
def test_what_is_written_reads_back(data):
    read = parse_yaml(format_yaml(data))
    assert repr(read) == repr(data)


def test_overrides_merge_and_the_last_wins():
    config = load(CLEAN, "agent.hidden=[3,4]", "Agent.Gamma=0.5", "agent={gamma: 0.25}", "replay.per_config.alpha=1")
    assert (config.agent.hidden, config.agent.gamma, config.agent.double_dqn) == ((3, 4), 0.25, True)
    assert (config.replay.per_config.alpha, config.replay.per_config.normalize) == (1, "Batch")
    assert load(CLEAN, "replay.per_config=null").replay.per_config is None


def test_overrides_reach_into_a_section_that_is_one_word():
    config = load("{env: CartPole-v1, agent: dqn}", "env.num_envs=2", "agent.gamma=0.5", "trainer.max_opts=1")
    assert (config.env.id, config.env.num_envs, config.agent.name, config.agent.gamma) == ("CartPole-v1", 2, "dqn", 0.5)


@pytest.mark.parametrize("key", ["trainer.max_env_steps", "TRAINER.MAX_ENV_STEPS"])
def test_a_new_budget_replaces_that_of_the_file(key):
    trainer = load(CLEAN, f"{key}=1e6").trainer
    assert (trainer.max_opts, trainer.max_env_steps) == (None, 10**6)


def test_overrides_leave_the_original_alone():
    data = {"agent": {"gamma": 1}}
    assert apply_overrides(data, {"agent.gamma": 0}) == {"agent": {"gamma": 0}}
    assert data == {"agent": {"gamma": 1}}
