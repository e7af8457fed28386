"""The Python interface."""

import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import gymnasium as gym
import numpy as np
import optax
import pytest

import border_jax as bj
from tests.support.faulty import Scores
from tests.support.runs import assert_same_bits, tiny

AGENT = bj.DQN(hidden=(8,), batch_size=8)
CONFIG = bj.TrainerConfig(max_opts=60, warmup_period=20, eval_interval=20, eval_episodes=2, record_interval=10)
REPLAY = bj.ReplayBufferConfig(capacity=100)


def build(env="CartPole-v1", **changes):
    return bj.Trainer.build(CONFIG.replace(**changes), env, replay_buffer_config=REPLAY)


def test_the_fields_of_a_trainer():
    train, test, processor = bj.EnvConfig("CartPole-v1"), bj.EnvConfig("CartPole-v0"), bj.StepProcessorConfig(1)
    trainer = bj.Trainer.build(CONFIG.with_model_dir(Path("run")).with_save_interval(7), train, test, processor, REPLAY)
    assert (trainer.env_config_train, trainer.env_config_eval) == (train, test)
    assert (trainer.step_proc_config, trainer.replay_buffer_config) == (processor, REPLAY)
    assert (trainer.model_dir, trainer.max_opts, trainer.eval_episodes) == ("run", 60, 2)
    intervals = trainer.opt_interval, trainer.record_interval, trainer.eval_interval, trainer.save_interval
    assert intervals == (1, 10, 20, 7)


@pytest.mark.parametrize("backend", ["gymnasium", "jax"])
@pytest.mark.slow_but_first
def test_steps_by_hand_reach_the_state_of_train_and_neither_writes(tmp_path, backend):
    trainer, memory = build(bj.EnvConfig("CartPole-v1", backend)), bj.MemoryRecorder()
    trained = trainer.train(AGENT, memory, seed=3)
    state, records = trainer.init(AGENT, seed=3), []
    for _ in range(79):
        previous = state
        state, record = trainer.train_step(AGENT, state)
        records.append(record)
    assert_same_bits(state, trained)
    assert records[:19] == [None] * 19
    assert [record["env_steps"] for record in records[19:]] == list(range(20, 80))
    means = np.reshape([record["loss_critic"] for record in records[19:]], (6, 10)).mean(1)
    assert means == pytest.approx([value for _, value in memory.series("loss_critic")], rel=1e-5)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(bj.ConfigError, match="latest state"):
        trainer.train_step(AGENT, previous)
    with pytest.raises(bj.ConfigError, match="with the same agent"):
        trainer.train_step(AGENT.replace(gamma=0.5), state)
    trainer.close()


def test_a_best_policy_that_is_newer_than_the_checkpoint_survives_a_crash():
    def crash_at_60(step, record):
        if step == 60:
            raise KeyboardInterrupt  # as a second Ctrl-C, which saves nothing

    trainer = build(max_opts=80, save_interval=50, model_dir="run")
    with pytest.raises(KeyboardInterrupt):
        trainer.train(AGENT, evaluator=Scores({20: 10, 40: 20, 60: 400}), on_eval=crash_at_60)
    assert bj.load_policy("run", "last").opt_steps == 50
    build(max_opts=80, eval_interval=40, model_dir="run").train(AGENT, evaluator=Scores({60: 400, 80: 300}))
    assert bj.load_policy("run", "best").opt_steps == 60
    assert '"best_eval_reward": 400' in Path("run/summary.json").read_text()


@pytest.mark.slow
def test_several_seeds_resume_exactly_keep_their_own_best_and_all_reach_the_threshold():
    class BySeed:
        def evaluate(self, policy, seed):
            return {"eval_reward": {20: (9, 1), 40: (2, 3), 60: (5, 5)}[policy.opt_steps][seed]}

    agent = AGENT.replace(normalize_obs=True, n_updates_per_opt=2)
    replay = bj.ReplayBufferConfig(capacity=50, n_step=3, per_config={})

    def train(folder, **options):
        config = CONFIG.replace(max_opts=80, eval_threshold=5, save_interval=20, model_dir=folder)
        trainer = bj.Trainer.build(config, bj.EnvConfig("CartPole-v1", num_envs=3), replay_buffer_config=replay)
        return trainer.train(agent, seed=[0, 1], evaluator=BySeed(), **options)

    assert train("run", on_eval=lambda step, record: record["eval_reward"] == [9, 1]).opt_steps == 20
    resumed = train("run")
    assert resumed.opt_steps == 60
    assert_same_bits(resumed, train(None))
    for index, step in enumerate((20, 60)):
        best = bj.load_policy("run", "best", index)
        assert best.opt_steps == step
        assert_same_bits(best.state, bj.load_policy("run", step, index).state)


def test_a_run_of_live_objects_resumes_and_loads_with_its_agent():
    class Torso(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.tanh(nn.Dense(5)(x))

    agent = bj.DQN(network=Torso(), optimizer=optax.sgd(0.01), batch_size=8)
    for budget in (20, 40):
        state = build(lambda: gym.make("CartPole-v1"), max_opts=budget, model_dir="run").train(agent)
    assert "Resuming from step 20" in Path("run/train.log").read_text()
    assert_same_bits(bj.load_policy("run", "last", agent=agent).state.params, state.agent.average.policy.params)
    with pytest.raises(bj.ConfigError, match=r"agent.network: is a live Python object.*agent=\.\.\."):
        bj.load_policy("run")
    with pytest.raises(bj.ConfigError, match="but this agent and env need"):
        bj.load_policy("run", agent=AGENT)
    with pytest.raises(bj.ConfigError, match="run the script that made this run"):
        bj.train("run/config.yaml")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: build(3), "a function that returns a new env"),
        (lambda: build().train(bj.DQN), "agent: should be"),
        (lambda: build().train(AGENT, bj.MemoryRecorder), "recorders: .* is not an object with store"),
        (lambda: build().train(AGENT, evaluator=object()), "evaluator: should"),
        (lambda: build().train(AGENT, on_eval=True), "on_eval: should"),
    ],
)
def test_mistakes_are_refused_by_name(mistake, message):
    with pytest.raises(bj.ConfigError, match=message):
        mistake()


def test_importing_and_training_change_no_global_setting():
    script = f"""
import logging, os, signal, sys
os.environ.setdefault("CRC32C_SW_MODE", "auto")  # tensorboardX sets this when it is imported
import border_jax as bj
assert "jax" not in sys.modules
import jax
from jax._src import xla_bridge

def settings():
    root, handlers = logging.getLogger(), [signal.getsignal(number) for number in (2, 10, 15)]
    own = logging.getLogger("border_jax")
    logs = [root.level, root.handlers[:], own.level, own.handlers[:]]
    return [logs, handlers, dict(os.environ), dict(jax.config.values)]

before = settings()
def assert_unchanged():
    after = settings()
    after[-1] = {{key: after[-1][key] for key in before[-1]}}  # more appear as JAX loads its modules
    assert after == before, [(old, new) for old, new in zip(before, after) if old != new]

for name in bj.__all__:
    getattr(bj, name)
assert not xla_bridge.backends_are_initialized()
assert_unchanged()
jax.devices()
before = settings()
bj.train({tiny()}, out="run")
bj.load_policy("run")
assert_unchanged()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
