"""`eval --dataset`, and offline DQN, on logs whose values are known."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.cli import main
from border_jax.judging.estimates import fitted_q
from border_jax.judging.estimates.estimate import weighted_figures
from border_jax.judging.estimates.weighted import one_step_doubly_robust, weighted_doubly_robust
from tests.support.runs import saved_arrays

pytestmark = pytest.mark.optimized


def write_chain(path, actions, rewards):
    """Episodes of three steps."""
    step = np.arange(len(actions)) % 3
    np.savez(path, observations=np.float32(step[:, None]), actions=actions, rewards=rewards, terminals=step == 2)


def train(name, out="run", **agent):
    settings = {"name": name, "hidden": [16], "gamma": 0.9, "learning_rate": 0.01, "batch_size": 64, **agent}
    bj.train({"dataset": "data.npz", "agent": settings, "trainer": {"max_opts": 600}}, out=out)


def estimate(path, capsys, *against):
    assert main(["eval", "run", "--dataset", path, "--json", *(["--against", *against] if against else [])]) == 0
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
    assert found["agreement"] == pytest.approx(mixed.mean()) and not found["warnings"]


@pytest.mark.slow
def test_a_policy_outside_the_log_and_a_log_that_is_too_thin_get_warnings(capsys, caplog):
    write_chain("data.npz", np.ones(300, int), np.ones(300))
    train("bc")
    write_chain("other.npz", np.zeros(300, int), np.ones(300))
    assert estimate("other.npz", capsys)["agreement"] == 0 and "in 100% of the states" in caplog.text

    cut = dict(np.load("data.npz"), rewards=np.full(300, 2.0))  # These are not the rows that it learned from.
    np.savez("cut.npz", **cut | {"terminals": np.zeros(300), "timeouts": np.arange(300) % 150 == 149})
    np.savez("short.npz", **cut | {"terminals": np.zeros(300), "timeouts": cut["terminals"]})
    assert "too few episodes (2)" in estimate("cut.npz", capsys)["warnings"][0]
    found = estimate("short.npz", capsys)
    assert found["logged_value"] == pytest.approx(found["value"], rel=0.05)


@pytest.mark.slow
def test_a_fit_that_ends_before_it_has_looked_far_enough_says_so(capsys, monkeypatch):
    write_chain("data.npz", np.ones(300, int), np.ones(300))
    train("bc")
    monkeypatch.setattr(fitted_q, "_HORIZONS", 0.1)  # two moves of the target, for three steps
    monkeypatch.setattr(fitted_q, "_compiled", fitted_q._compiled.__wrapped__)  # other tests' programs have the old one
    found = estimate("data.npz", capsys)
    assert found["value"] is None and "has not converged" in found["warnings"][0]


@pytest.mark.slow
def test_continuous_actions(capsys):
    write_chain("data.npz", np.full(300, 0.5), np.ones(300))
    train("bc")
    actions = np.random.default_rng(0).uniform(-1, 1, 600)
    write_chain("random.npz", actions, actions)
    found = estimate("random.npz", capsys)
    assert found["value"] == pytest.approx(2.71 / 2, rel=0.05) and not found["warnings"]
    assert found["agreement"] == pytest.approx(np.abs(actions - 0.5).mean(), abs=0.01)
    write_chain("wider.npz", 3 * actions, 3 * actions)  # beyond the policy's bounds, and not to be clipped to them
    assert estimate("wider.npz", capsys)["value"] == pytest.approx(2.71 / 2, rel=0.1)
    write_chain("lower.npz", -np.abs(actions), actions)
    assert "in 100% of the states" in estimate("lower.npz", capsys)["warnings"][0]


def test_by_default_offline_dqn_keeps_to_the_best_logged_action_in_any_units():
    actions = np.random.default_rng(0).integers(1, 4, 900)
    write_chain("data.npz", actions, -40_000 - 10_000 * np.array([0, 3, 1, 2])[actions])
    train("auto", tau=0.1)
    assert bj.load_policy("run")([[0], [1], [2]]).tolist() == [2, 2, 2]
    with pytest.raises(bj.ConfigError, match="cql_alpha"):
        train("cql", "refused")


def test_one_gap_through_which_all_value_passes_leaves_no_estimate(capsys):
    write_chain("data.npz", np.ones(300, int), np.ones(300))
    train("bc")
    step = np.arange(1500) % 15
    actions = np.random.default_rng(0).integers(2, size=1500) * (step > 0)
    np.savez("late.npz", observations=step[:, None] / 7, actions=actions, rewards=actions, terminals=step == 14)
    found = estimate("late.npz", capsys)
    assert found["value"] is found["interval"] is None and "of its value passes through" in found["warnings"][0]


@given(st.lists(st.integers(1, 5), min_size=2, max_size=8), st.integers(0, 99))
def test_the_weighted_estimate_is_equation_2_of_thomas_and_brunskill(lengths, seed):
    rng, gamma, inside = np.random.default_rng(seed), 0.8, np.arange(max(lengths)) < np.array(lengths)[:, None]
    reward, q, v = rng.normal(size=(3, *inside.shape)) * inside
    ratios = np.where(inside, rng.choice([0, 1.25, 4], inside.shape), 1)
    ratios[0] = np.maximum(ratios[0], 1)  # so that no step's weights are all 0
    weights = ratios.cumprod(1) / ratios.cumprod(1).sum(0)
    before = np.c_[np.full(len(lengths), 1 / len(lengths)), weights[:, :-1]]
    expected = (weights * (reward - q) + before * v).sum(0) @ gamma ** np.arange(max(lengths))
    errors = reward + gamma * np.c_[v[:, 1:], np.zeros(len(lengths))] - q
    found = weighted_doubly_robust(np.nonzero(inside)[1], ratios[inside], v[:, 0], errors[inside], gamma)
    assert found.value == pytest.approx(expected) and found.influence.sum() == pytest.approx(0, abs=1e-9)
    assert found.effective_episodes == pytest.approx(1 / (weights[:, -1] ** 2).sum())


def test_short_episodes_that_follow_a_policy_do_not_stand_for_its_long_ones():
    step = np.concatenate([np.arange(length) for length in [1] * 200 + [9] * 400])
    ratios = np.where((np.arange(len(step)) % 10 == 0) & (step < 2), 10.0, 0)
    found = weighted_doubly_robust(step, ratios, np.zeros(600), np.ones(len(step)), 0.9)
    assert found.effective_episodes == pytest.approx(20) and found.mass == pytest.approx(1 / 3)
    assert weighted_figures(found)["interval"] is None


def test_a_models_bias_is_found_from_its_errors_on_the_policys_actions():
    """Each of three steps pays 1 for the policy's action and 0 for another, and the model says 0 throughout."""
    same, step = np.random.default_rng(0).random(900) < 0.2, np.arange(900) % 3
    found = one_step_doubly_robust(np.arange(900) // 3, 0.9**step / 300, same / 0.2, np.zeros(300), same * 1.0)
    assert found.value == pytest.approx(2.71) and 100 < found.effective_episodes < 180


def test_where_episodes_time_out_the_log_and_the_policy_have_one_horizon(capsys):
    write_chain("data.npz", np.arange(300) % 2, np.ones(300))
    train("bc")
    rng, step = np.random.default_rng(0), np.arange(3_000) % 25
    rows = {"observations": rng.integers(3, size=(3_000, 1)) * 1.0, "actions": rng.integers(2, size=3_000)}
    rows["observations"][rng.integers(3_000, size=8)] = 9_999
    np.savez("cut.npz", **rows, rewards=np.ones(3_000), terminals=np.zeros(3_000), timeouts=step == 24)
    found = estimate("cut.npz", capsys, "logged")
    assert [found["value"], found["logged_value"]] == pytest.approx([10, 10], abs=0.15)  # Its own rows add up to 9.2.


def lend_to_more(row):
    return "lend" if row["score"] > 0.43 else "refuse"


def test_rows_that_were_learned_are_left_out_and_a_certain_log_values_no_departure(capsys):
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    score = rng.random(3_000)
    log = pd.DataFrame({"score": score, "answer": np.where(score > 0.5, "lend", "refuse"), "gain": score > 0.5, "p": 1})
    log[:1_000].to_csv("first.csv")
    log.sample(frac=1, random_state=0).to_csv("all.csv")
    columns = {"observations": "score", "actions": "answer", "rewards": "gain", "propensity": "p"}
    config = {"dataset": {"path": "first.csv", "columns": columns, "holdout": 0}, "trainer": {"max_opts": 300}}
    bj.train(config, {"agent": {"name": "bc", "learning_rate": 0.01}}, out="first")
    more = {"init_from": "first", "dataset.holdout": "auto", "agent.name": "bc", "trainer.max_opts": 1}
    summary = bj.train(config, more, out="run")
    assert summary["verdict"] == "unknown" and "has learned from all the rows" in summary["verdict_reason"]

    found = estimate("all.csv", capsys, f"{__name__}:lend_to_more")
    assert (found["left_out"], found["episodes"], found["in_sample"]) == (1_000, 2_000, False)
    assert found["against"][0]["interval"] is None and "could not have taken" in found["warnings"][-1]


def write_to_the_large(row):
    return "letter" if row["size"] > 0.8 and row["kind"] else "nothing"


def test_policies_are_compared_on_held_out_rows_of_a_table_with_propensities(capsys):
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    size, sent = rng.random(4000), rng.random(4000) < 0.3
    log = {
        "size": size,
        "kind": "shop",
        "send": np.where(sent, "letter", "nothing"),
        "chance": np.where(sent, 0.3, 0.7),
    }
    pd.DataFrame(log | {"gain": sent * (10 * size - 5) + rng.normal(size=4000)}).to_csv("log.csv")
    columns = {"observations": ["size", "kind"], "actions": "send", "rewards": "gain", "propensity": "chance"}
    config = {"dataset": {"path": "log.csv", "columns": columns}, "trainer": {"max_opts": 1000}}
    summary = bj.train(config, {"agent.hidden": [16], "agent.learning_rate": 0.01}, out="run")
    assert summary["verdict"] == "learned" and "800 held-out episodes" in summary["verdict_reason"]
    assert saved_arrays("run")["normalizer.n_batches"] == 3200

    found = estimate("log.csv", capsys, f"{__name__}:write_to_the_large", "logged")
    grid = np.linspace(0, 1, 201)
    truth = np.mean((bj.load_policy("run")({"size": grid, "kind": ["shop"] * 201}) == "letter") * (10 * grid - 5))
    assert not found["in_sample"] and truth > 1 and 240 < found["weighted"]["effective_episodes"] < 600
    for own, others in ((found, 0), (found["against"][0], 0.8), (found["against"][1], 0)):
        for low, high in (own["interval"], own["weighted"]["interval"]):
            assert low < truth - others < high < low + 0.8
