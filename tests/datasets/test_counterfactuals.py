"""Learning from a log that tried every action: telling such a log, its counterfactuals, and its edges."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, special

import border_jax as bj
from border_jax.agents.unseen_states import made_up_states
from border_jax.config.experiment_file import read_experiment
from border_jax.core.types import Batch
from border_jax.datasets.dataset import load_dataset
from border_jax.datasets.exploration import tries_every_action
from border_jax.training.experiment import resolve
from border_jax.training.planning.plan import make_plan
from border_jax.transforms.counterfactuals import goes_on, recombined, with_the_same_luck
from border_jax.transforms.edges import Edges
from border_jax.transforms.horizon_view import BLIND_END_RATE, ENDS_ON_THE_DOT, N_STORED, TERMINATED
from border_jax.transforms.outcome_model import Outcome
from tests.support.runs import assert_same_bits, saved_arrays

ROWS = 10_000
RULES = {
    "a threshold": lambda obs: (obs[:, 0] > 0).astype(int),
    "bands of a product": lambda obs: np.digitize(obs[:, 0] * obs[:, 1], [-0.3, 0.3]),
    "a linear controller": lambda obs: np.tanh(obs[:, :2] + obs[:, 1:3]),
}


def write_log(rule, share_at_random, n_features=3, length=50, noise=0.0):
    rng = np.random.default_rng(0)
    obs = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(ROWS, n_features)), axis=0)
    actions = RULES[rule](obs)
    if actions.ndim > 1:
        actions, others = (actions + noise * rng.normal(size=actions.shape)).clip(-1, 1), rng.uniform(-1, 1, (ROWS, 2))
    else:
        others = rng.integers(actions.max() + 1, size=ROWS)
    is_random = rng.random(ROWS) < share_at_random
    actions[is_random] = others[is_random]
    ends = np.arange(ROWS) % length == length - 1
    np.savez("log.npz", observations=1e3 * obs, actions=actions, rewards=obs[:, 0], terminals=ends)


@pytest.mark.parametrize(
    ("rule", "n_features"), [*((rule, 3) for rule in RULES), ("a threshold", 40), ("a linear controller", 40)]
)
def test_a_rule_that_uses_every_action_somewhere_has_not_tried_them(rule, n_features):
    for share, expected in ((0.2, True), (0.0, False)):
        write_log(rule, share, n_features, noise=0.1)
        assert tries_every_action(load_dataset(bj.DatasetConfig(path="log.npz"), None)) == expected


@pytest.mark.parametrize(
    ("log", "agent", "name", "counterfactuals"),
    [
        (("a linear controller", 0.2), {"ent_coef": 0.1}, "sac", True),
        (("a linear controller", 0.2), {"expectile": 0.8}, "iql", False),
        (("a linear controller", 0.0), {}, "iql", False),
        (("a threshold", 0.2, 3, 1), {}, "dqn", False),
    ],
    ids=["it explores", "a key of IQL's", "it does not explore", "each decision stands alone"],
)
def test_the_log_chooses_the_agent(log, agent, name, counterfactuals):
    write_log(*log)
    config = {"dataset": {"path": "log.npz"}, "agent": agent | {"hidden": [4]}}
    chosen = make_plan(resolve(read_experiment(config))).config.agent
    assert (chosen.name, chosen.counterfactuals) == (name, counterfactuals)


def steps(next_obs, reward, ended, blind_end_rate=0, on_the_dot=False):
    extras = {TERMINATED: ended, BLIND_END_RATE: blind_end_rate, ENDS_ON_THE_DOT: on_the_dot}
    return Batch(np.zeros_like(next_obs), None, reward, next_obs, None, None, extras)


@pytest.mark.parametrize("deviation", [0.0, 0.5, 2.0, 5.0])
def test_another_outcome_has_its_own_mean_and_variance_and_keeps_the_logged_luck(deviation):
    luck, ended = np.random.default_rng(0).normal(size=(2, ROWS)), np.arange(ROWS) < ROWS // 2
    batch = steps(np.where(ended, 1e6, 1 + 2 * luck[0])[:, None], 1 + 2 * luck[1], ended)
    logged, other = (
        Outcome(np.full((ROWS, 2), m), np.full((ROWS, 2), s**2), None) for m, s in ((1, 2), (7, deviation))
    )
    outcome = np.asarray(with_the_same_luck(batch, logged, other, jax.random.key(0))[0])
    for rows in (ended, ~ended):
        assert (outcome[rows, 0].mean(), outcome[rows, 0].std()) == pytest.approx((7, deviation), abs=0.2)
    assert np.cov(outcome[~ended, 0], luck[0, ~ended])[0, 1] == pytest.approx(min(deviation, 2), abs=0.2)
    np.testing.assert_allclose(outcome[:, 1], 7 + min(deviation, 2) * luck[1], atol=1e-4)


@given(st.floats(1e-3, 1 - 1e-3), st.floats(1e-3, 1 - 1e-3))
def test_another_action_ends_the_episode_as_often_as_the_model_says(logged, other):
    batch = steps(np.zeros((2, 1)), np.zeros(2), np.array([True, False]))
    outcomes = [Outcome(None, None, np.full(2, special.logit(p), np.float32)) for p in (logged, other)]
    assert np.dot([logged, 1 - logged], goes_on(batch, *outcomes, np.False_)) == pytest.approx(1 - other, abs=1e-4)
    assert goes_on(batch, outcomes[0], outcomes[0], np.False_).tolist() == [0, 1]
    on_the_dot = steps(np.zeros((2, 1)), np.zeros(2), np.array([True, False]), on_the_dot=True)
    assert goes_on(on_the_dot, *outcomes, np.True_).tolist() == [0, 1]
    at_a_hidden_deadline = steps(np.zeros((2, 1)), np.zeros(2), np.array([True, False]), blind_end_rate=0.25)
    assert goes_on(at_a_hidden_deadline, *outcomes, np.False_).tolist() == [0.75, 0.75]
    np.testing.assert_array_equal(
        goes_on(at_a_hidden_deadline, *outcomes, np.True_), goes_on(batch, *outcomes, np.True_)
    )


def test_recombined_states_take_only_what_actions_control_and_no_wild_reading():
    obs = np.linspace(-1, 1, 1_000, dtype=np.float32)[:, None] + np.zeros(3, np.float32)
    obs[::2, 2] = 9
    states = np.asarray(recombined(obs, np.roll(obs, 1, 0), np.array([False, True, True]), jax.random.key(0)))
    assert (states[:, 0] == obs[:, 0]).all() and (states[1::2, 2] == obs[1::2, 2]).all()
    assert 120 < (states[:, 1] != obs[:, 1]).sum() < 180


def write_log_of_a_spendthrift(share_at_random):
    """A day has 20 offers, each worth from 0 to 1, and money for 5. The rule buys while it can."""
    rng, left, rows = np.random.default_rng(0), np.full(500, 5), []
    for time in range(20):
        worth, can_buy = rng.random(500), left > 0
        buys = can_buy & (rng.random(500) >= share_at_random / 2)
        rows.append([left, np.full(500, time), worth, buys, can_buy])
        left = left - buys
    left, time, worth, buys, can_buy = np.transpose(rows, (1, 2, 0)).reshape(5, -1)
    masks = np.stack([np.ones(ROWS), can_buy], -1) > 0
    columns = {"observations": np.stack([left, time, worth], -1), "actions": buys.astype(int), "action_masks": masks}
    np.savez("log.npz", **columns, rewards=worth * buys, terminals=time == 19)


def test_an_action_that_only_a_mask_forces_was_not_tried():
    for share, expected in ((0.2, True), (0.0, False)):
        write_log_of_a_spendthrift(share)
        assert tries_every_action(load_dataset(bj.DatasetConfig(path="log.npz"), None)) == expected


@pytest.mark.optimized
def test_from_a_rule_that_spends_at_once_it_learns_to_wait_for_good_offers_and_to_use_up_its_money():
    write_log_of_a_spendthrift(0.2)
    bj.train({"dataset": {"path": "log.npz"}, "trainer": {"max_opts": 6_000}}, out="run")
    policy, rng, left, total = bj.load_policy("run"), np.random.default_rng(1), np.full(1_000, 5), 0
    for time in range(20):
        worth, masks = rng.random(1_000), np.stack([left > -1, left > 0], -1)
        buys = policy(np.stack([left, np.full(1_000, time), worth], -1), action_mask=masks)
        left, total = left - buys, total + (buys * worth).mean()
    assert (saved_arrays("run")["counterfactuals.model.influence"] > 0.02).tolist() == [True, False, False]
    assert total > 3.7  # The rule earns 2.5, and the best policy 4.13.


def test_an_edge_has_fifty_rows_beyond_it_and_a_crowded_bound_is_none():
    rng = np.random.default_rng(0)
    obs = np.float32(np.stack([rng.normal(size=ROWS), rng.normal(size=ROWS).clip(0, 1)], -1))

    def include(edges, rows):
        batch = Batch(rows, *[None] * 5, {N_STORED: jnp.full(1, ROWS)})
        return edges.including(batch, lambda tree, collective=None: tree), None

    edges = jax.lax.scan(include, Edges.empty(2), obs[rng.integers(ROWS, size=(3_000, 120))])[0]
    assert 30 < (obs[:, 0] > edges.edge[1, 0]).sum() < 80 and 30 < (obs[:, 0] < -edges.edge[0, 0]).sum() < 80
    beyond = edges.how_far_beyond(np.float32([[0, 0], [0, 1], [0, 5], [3.2, 0.5], [-9, 0.5]]))
    np.testing.assert_allclose(beyond, [0, 0, 0, 1, 1], atol=0.02)


def test_made_up_states_count_as_unseen_only_far_from_the_batch():
    obs = np.random.default_rng(0).uniform(-2, 2, (120, 2)).astype(np.float32)
    states, is_unseen = map(np.asarray, made_up_states(obs, 120, jax.random.key(0)))
    size = np.abs(states).max(1)
    assert is_unseen[size > 3.5].all() and not is_unseen[size < 2].any() and 20 < is_unseen.sum() < 100


@pytest.mark.optimized
def test_a_queue_that_never_overflowed_in_the_log_is_not_let_grow_and_a_stop_changes_no_bit():
    """Each job that is admitted pays, and nothing in the log ever costs anything."""
    rng, waiting = np.random.default_rng(0), [0]
    admits, bursts, served = (rng.random(2 * ROWS) < p for p in (0.1, 0.02, 0.5))
    for change in admits + 4 * bursts - served:
        waiting.append(max(waiting[-1] + change, 0))
    obs, ends = np.float32(waiting)[:, None], np.arange(2 * ROWS) % 500 == 499
    columns = {"observations": obs[:-1], "next_observations": obs[1:], "actions": admits.astype(int)}
    np.savez("log.npz", **columns, rewards=np.float32(admits), terminals=0 * ends, timeouts=ends)
    config = {"dataset": {"path": "log.npz"}, "trainer": {"max_opts": 8_000}}
    bj.train(config, out="unbroken")
    lengths = np.arange(obs.max() + 1)[:, None]
    admitted = bj.load_policy("unbroken")(lengths)
    assert admitted[:2].all() and not admitted[-4:].any(), admitted

    bj.train(config, {"trainer.max_opts": 7_345}, out="run")
    assert bj.train(config, out="run")["exact"]
    assert_same_bits(saved_arrays("run"), saved_arrays("unbroken"))


@pytest.mark.slow
@pytest.mark.optimized
def test_on_two_devices_other_units_and_a_stop_change_no_bit_of_the_networks():
    write_log("a linear controller", 0.2)
    log = dict(np.load("log.npz"))
    np.savez("scaled.npz", **log | {"observations": log["observations"] / 2**13, "rewards": log["rewards"] * 2**15})
    for name, stop in (("log", 1_100), ("scaled", 1_050), ("scaled", 1_100)):
        bj.train({"dataset": {"path": f"{name}.npz"}, "devices": 2, "trainer": {"max_opts": stop}}, out=name)
    ours, theirs = saved_arrays("log"), saved_arrays("scaled")
    assert ours["counterfactuals.drift"].any()
    assert_same_bits(*({name: x for name, x in own.items() if name.startswith("models.")} for own in (ours, theirs)))


def test_counterfactuals_are_refused_with_a_fixed_discount():
    write_log("a threshold", 0.2)
    with pytest.raises(bj.ConfigError, match="counterfactuals: applies only where the run finds its horizon"):
        bj.train({"dataset": {"path": "log.npz"}, "agent": {"gamma": 0.9, "counterfactuals": True}}, out="run")
