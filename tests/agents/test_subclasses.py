"""A subclass can do what its parent can, and an agent chooses its own defaults."""

from dataclasses import dataclass

import numpy as np
import pytest

import border_jax as bj
from border_jax.agents.base import BUILT_IN, agent_class
from border_jax.numpy_policy import load
from tests.support.runs import tiny
from tests.support.sources import planned


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_bare_subclass_has_every_ability_of_its_parent(name):
    parent = agent_class(name, bj.Agent)
    child = type("Child", (parent,), {})
    assert (child.honours_masks, child._layers) == (parent.honours_masks, parent._layers)


class Acts:
    def act(self, policy, obs):
        return np.zeros(len(obs), int)


def test_a_mixin_that_acts_in_its_own_way_takes_them_away():
    mixed = type("Mixed", (Acts, bj.DQN), {})
    assert (mixed.honours_masks, mixed._layers) == (False, None)
    assert type("Says", (mixed,), {"honours_masks": True}).honours_masks


@dataclass(frozen=True, kw_only=True)
class Patient(bj.DQN):
    def defaults(self, situation):
        size = situation.spec.action.size
        return super().defaults(situation) | {"agent.gamma": 0.5 / size, "agent.batch_size": 99, "replay.n_step": 2}


def test_its_defaults_yield_to_the_user_and_its_policy_exports_for_numpy():
    bj.train(tiny("dqn", {"agent.name": f"{__name__}:Patient", "agent.gamma": "auto"}), out="run")
    policy, obs = bj.load_policy("run"), np.random.default_rng(0).normal(size=(50, 4))
    assert (policy.learner.given.gamma, policy.learner.given.batch_size) == (0.25, 8)
    policy.export("policy.npz")
    assert (load("policy.npz")(obs) == policy(obs)).all()


class Mistaken(bj.DQN):
    def defaults(self, situation):
        return {"agent.gama": 0.5}


def test_a_default_for_no_key_is_refused():
    with pytest.raises(bj.ConfigError, match=r"Mistaken name 'agent.gama'"):
        planned({"agent.name": f"{__name__}:Mistaken"})


def test_pqn_has_no_target_network_but_opens_the_configs_that_listed_one():
    assert bj.Agent.from_dict({"name": "pqn", "tau": 0.01, "double_dqn": True, "soft_update_interval": 1}) == bj.PQN()
    with pytest.raises(bj.ConfigError, match="tau: unknown key"):
        bj.Agent.from_dict({"name": "pqn", "tau": 0.5})
