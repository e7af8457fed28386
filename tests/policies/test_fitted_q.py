"""`eval --dataset`, and offline DQN, on logs whose values are known."""

import json

import numpy as np
import pytest

import border_jax as bj
from border_jax.cli import main
from border_jax.policies import fitted_q

pytestmark = pytest.mark.optimized


def write_chain(path, actions, rewards):
    """Episodes of three steps."""
    step = np.arange(len(actions)) % 3
    np.savez(path, observations=np.float32(step[:, None]), actions=actions, rewards=rewards, terminals=step == 2)


def train(name, out="run", **agent):
    settings = {"name": name, "hidden": [16], "gamma": 0.9, "learning_rate": 0.01, "batch_size": 64, **agent}
    bj.train({"dataset": "data.npz", "agent": settings, "trainer": {"max_opts": 600}}, out=out)


def estimate(path, capsys):
    assert main(["eval", "run", "--dataset", path, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_chain_has_its_value_whatever_else_the_log_did(capsys):
    write_chain("data.npz", np.ones(300, int), np.ones(300))
    train("bc")
    mixed = np.random.default_rng(0).integers(2, size=300)
    write_chain("mixed.npz", mixed, mixed)
    found = estimate("mixed.npz", capsys)
    assert (
        found["value"] == pytest.approx(2.71, abs=0.02)
        and found["interval"][0] <= found["value"] <= found["interval"][1]
    )
    assert found["logged_value"] == pytest.approx((mixed.reshape(-1, 3) @ [1, 0.9, 0.81]).mean())
    assert found["agreement"] == mixed.mean() and not found["warnings"]


@pytest.mark.slow
def test_a_policy_outside_the_log_and_a_log_that_is_too_thin_get_warnings(capsys, caplog):
    write_chain("data.npz", np.ones(300, int), np.ones(300))
    train("bc")
    write_chain("other.npz", np.zeros(300, int), np.ones(300))
    assert estimate("other.npz", capsys)["agreement"] == 0 and "In 100% of the states" in caplog.text

    cut = dict(np.load("data.npz"))
    np.savez("cut.npz", **cut | {"terminals": np.zeros(300), "timeouts": np.arange(300) % 150 == 149})
    np.savez("short.npz", **cut | {"terminals": np.zeros(300), "timeouts": cut["terminals"]})
    assert "too few episodes (2)" in estimate("cut.npz", capsys)["warnings"][0]
    assert "cut off with 81%" in estimate("short.npz", capsys)["warnings"][0]


@pytest.mark.slow
def test_a_fit_that_ends_before_it_has_looked_far_enough_says_so(capsys, monkeypatch):
    write_chain("data.npz", np.ones(300, int), np.ones(300))
    train("bc")
    monkeypatch.setattr(fitted_q, "_HORIZONS", 0.1)  # two moves of the target, for three steps
    found = estimate("data.npz", capsys)
    assert found["value"] < 2.5 and "has not converged" in found["warnings"][0]


@pytest.mark.slow
def test_continuous_actions(capsys):
    write_chain("data.npz", np.full(300, 0.5), np.ones(300))
    train("bc")
    actions = np.random.default_rng(0).uniform(-1, 1, 600)
    write_chain("random.npz", actions, actions)
    found = estimate("random.npz", capsys)
    assert found["value"] == pytest.approx(2.71 / 2, rel=0.05) and not found["warnings"]
    assert found["agreement"] == pytest.approx(np.abs(actions - 0.5).mean(), abs=0.01)
    write_chain("lower.npz", -np.abs(actions), actions)
    assert "In 100% of the states" in estimate("lower.npz", capsys)["warnings"][0]


def test_offline_dqn_warns_of_actions_that_were_never_logged_and_cql_keeps_to_the_best_logged_one(caplog):
    actions = np.random.default_rng(0).integers(1, 4, 900)
    write_chain("data.npz", actions, -np.array([0, 3, 1, 2])[actions])
    train("dqn", "plain", tau=0.1)
    assert "set agent.cql_alpha" in caplog.text
    caplog.clear()
    train("dqn", cql_alpha=1, tau=0.1)
    assert bj.load_policy("run")([[0], [1], [2]]).tolist() == [2, 2, 2] and not caplog.records
    for name in ("cql", "iql"):
        with pytest.raises(bj.ConfigError, match="cql_alpha"):
            train(name, "refused")
