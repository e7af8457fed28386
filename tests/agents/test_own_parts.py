"""A user's network, optimizer and agent, named as targets or given as live objects."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import border_jax as bj
from border_jax.checkpoint.format import name_leaves
from border_jax.cli import main
from tests.support.envs import Counter
from tests.support.runs import assert_same_bits, saved_arrays

OBSERVATIONS = np.random.default_rng(0).normal(0, 3, (100, 3))
HERE = "tests.agents.test_own_parts"


class Sine(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dropout(0.1, deterministic=not train)(jnp.sin(nn.Dense(self.width, name="waves")(x)))


@dataclass(frozen=True, kw_only=True)
class Optimist(bj.DQN):
    bonus: float = 0.0

    def shape_reward(self, reward):
        return reward + self.bonus


def train_live(agent, max_opts):
    config = bj.TrainerConfig(max_opts=max_opts, warmup_period=9, eval_episodes=2, model_dir="live")
    return bj.Trainer.build(config, lambda: Counter(), None, None, bj.ReplayBufferConfig(50)).train(agent)


def test_live_objects_resume_load_and_learn_what_their_targets_do(capsys):
    named = {
        "name": f"{HERE}:Optimist",
        "bonus": 1,
        "batch_size": 4,
        "network": {"target": f"{HERE}:Sine", "kwargs": {"width": 6}},
        "optimizer": {"target": "optax:sgd", "kwargs": {"momentum": 0.5}},
        "learning_rate": 0.01,
    }
    experiment = {"env": {"entry_point": "tests.support.envs:Counter"}, "agent": named, "replay": {"capacity": 50}}
    bj.train(experiment | {"trainer": {"max_opts": 20, "warmup_period": 9, "eval_episodes": 2}}, out="named")

    def live():
        return Optimist(bonus=1, batch_size=4, network=Sine(6), optimizer=optax.sgd(0.01, momentum=0.5))

    train_live(live(), 7)
    state = train_live(live(), 20)
    assert_same_bits(saved_arrays("live"), saved_arrays("named"))
    assert name_leaves(state.agent)["models.critic.params.torso.waves.kernel"].shape == (3, 6)

    actions = bj.load_policy("named", "last")(OBSERVATIONS)
    assert set(actions) == {-1, 0, 1}
    assert (bj.load_policy("live", "last", agent=live())(OBSERVATIONS) == actions).all()
    with pytest.raises(bj.ConfigError, match=r"agent.network: is a live Python object \(Sine\).*agent=\.\.\."):
        bj.load_policy("live")
    with pytest.raises(bj.ConfigError, match=r"holds float32\[6, 3\].*need float32\[7, 3\]"):
        bj.load_policy("live", agent=live().replace(network=Sine(7)))
    assert main(["export", "named", "--out", "policy.npz"]) == 2
    assert "a network of your own" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "dqm"}, "did you mean 'dqn'"),
        ({"name": f"{HERE}:Sine"}, "Sine is not a subclass of Agent"),
        ({"name": "border_jax.agents:CriticAgent"}, "does not define act, init, policy, update"),
        ({"name": f"{HERE}:Optimist", "bonsu": 1}, "did you mean 'bonus'"),
    ],
)
def test_a_name_that_is_no_agent_is_refused(settings, message):
    with pytest.raises(bj.ConfigError, match=message):
        bj.Agent.from_dict(settings)
