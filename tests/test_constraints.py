"""Constraints, on a shop whose best policy gives vouchers to the keenest customers."""

import json
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.cli import main
from border_jax.judging.pricing import set_prices
from border_jax.judging.verdict import under_constraints
from border_jax.sweeps.conclusion import START, Outcome, conclude
from tests.support.runs import assert_same_bits, logged, saved_arrays, saved_steps, slow_but, tiny, train_in_two_parts


class Shop:
    """A voucher earns the customer's keenness. With n of them in 20 steps, the best return is n - n² / 40."""

    observation_space, max_episode_steps = spaces.Box(0, 1, (1,)), 20

    def __init__(self, continuous=False, unit=1.0):
        self.action_space, self.unit = spaces.Box(0, 1, ()) if continuous else spaces.Discrete(2), unit

    def reset(self, key):
        return (keenness := jax.random.uniform(key)), keenness[None]

    def step(self, key, keenness, action):
        info = {"vouchers": self.unit * action, "stamps": 1 + action * keenness}
        return *self.reset(key), action * keenness, False, False, info


class HostShop(gym.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Dict(send=spaces.Discrete(2), worth=spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        spent = action["send"] * action["worth"][0]
        return self.np_random.random(1, np.float32), spent, self.np_random.random() < 0.2, False, {"vouchers": spent}


def shop(steps, constraints, **kwargs):
    env = {"entry_point": f"{__name__}:Shop", "backend": "jax", "kwargs": kwargs}
    agent = {"hidden": [32], "batch_size": 64, "learning_rate": 0.003}
    return {"env": env, "agent": agent, "constraints": constraints, "trainer": {"max_env_steps": steps}}


def true_totals(policy):
    keenness = np.linspace(0, 1, 2_001)
    actions = np.ravel(policy(keenness[:, None]))
    return 20 * (actions * keenness).mean(), 20 * actions.mean()


@pytest.mark.optimized
@pytest.mark.parametrize("continuous", slow_but([False, True], False))
def test_the_saved_policy_keeps_the_limit_with_little_to_spare_and_says_what_it_costs(continuous, capsys):
    summary = bj.train(shop(12_000, {"vouchers": 5_000, "stamps": 99}, continuous=continuous, unit=1_000), out="run")
    earned, vouchers = true_totals(policy := bj.load_policy("run"))
    assert vouchers <= 5 * 1.03 and earned >= 0.9 * (5 - 25 / 40)
    assert summary["verdict"] == "learned" and summary["total_env_steps"] <= 2 * 12_000 + 100

    assert main(["eval", "run", "--episodes", "400", "--against", "random", "constant", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    ours, at_random, fixed = (own["constraints"]["vouchers"] for own in (found, *found["against"]))
    assert ours["interval"][0] < 1_000 * vouchers < ours["interval"][1] and 0.1 < ours["share_over"] < 0.5
    assert at_random["mean"] == pytest.approx(10_000, rel=0.05) and fixed["mean"] <= fixed["limit"] == 5_000
    assert ours["price"] == pytest.approx(0.75 / 1_000, rel=0.15)  # The last voucher goes to that keenness.
    assert found["constraints"]["stamps"]["price"] == 0 and "does not bind" in summary["verdict_reason"]

    policy.export("policy.npz")
    assert true_totals(bj.numpy_policy.load("policy.npz")) == pytest.approx((earned, vouchers), abs=0.02)
    if not continuous:
        pytest.importorskip("onnxruntime")
        policy.export("policy.onnx")
        assert main(["report", "run", "--against", "random", "--out", "page.html"]) == 0
        page = Path("page.html").read_text()
        assert 'class="verdict better"' in page and "would buy about" in page and "does not keep the limits" in page
        start = {"init_from": {"run": "run", "checkpoint": "best"}, "trainer.max_env_steps": 0, "constraints": None}
        bj.train(shop(0, None), start | {"trainer.eval_episodes": 0}, out="free")
        assert true_totals(bj.load_policy("free")) == pytest.approx((earned, vouchers), abs=0.02)


def test_a_limit_that_nothing_keeps_is_said_and_the_closest_policy_is_kept():
    summary = bj.train(shop(6_000, {"vouchers": -1}), {"agent.gamma": 0}, out="run")
    assert summary["verdict"] == "breaks_constraint" and "raise the limit" in summary["verdict_causes"][0]
    assert true_totals(bj.load_policy("run"))[1] < 0.3


@pytest.mark.optimized
def test_from_a_table_it_keeps_the_limit_and_the_log_says_so(capsys):
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    keenness, sent = rng.random(6_000), rng.integers(2, size=6_000)
    rows = {"keenness": keenness, "sent": sent, "gain": sent * keenness, "spent (€)": [f"€{2 * x}" for x in sent]}
    pd.DataFrame(rows).to_csv("log.csv")
    columns = {"observations": "keenness", "actions": "sent", "rewards": "gain"}
    config = shop(None, {"spent (€)": 0.5}) | {"env": None, "dataset": {"path": "log.csv", "columns": columns}}
    assert bj.train(config, {"trainer.max_opts": 6_000}, out="run")["verdict"] == "learned"
    earned, vouchers = true_totals(bj.load_policy("run"))
    assert vouchers <= 5 * 1.05 and earned >= 0.9 * (5 - 25 / 40)
    assert main(["eval", "run", "--dataset", "log.csv", "--against", "logged", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    ours, logged = (own["constraints"]["spent (€)"] for own in (found, *found["against"]))
    assert ours["interval"][0] < vouchers / 10 < ours["interval"][1] and ours["share_over"] is None
    assert (logged["mean"], logged["share_over"]) == pytest.approx((1, 0.5), abs=0.06)
    with pytest.raises(bj.ConfigError, match="'wear'"):
        bj.train(config, {"constraints.wear": 1}, out="refused")


HOST = {"env": {"id": None, "entry_point": f"{__name__}:HostShop"}, "constraints.vouchers": -100}
COMBINED = {
    "memory and seeds": {"seed": [0, 1], "agent.memory": {"size": 4, "length": 3, "burn_in": 1}},
    "devices and priorities": {"devices": 2, "env.num_envs": 2, "replay.per_config": {}, "agent.gamma": "auto"},
}


@pytest.mark.parametrize("kind", slow_but(COMBINED, "memory and seeds"))
def test_with_mixed_actions_it_resumes_exactly(kind):
    train_in_two_parts(tiny("sac", HOST | COMBINED[kind] | {"trainer.opt_interval": 1}))
    assert np.all(saved_arrays("run")["prices.prices.level"] > 0)


@pytest.mark.slow
def test_it_combines_with_actors():
    bj.train(tiny("sac", HOST | {"actors": {"count": 1, "n_buffer": 10}}), out="run")
    assert saved_arrays("run")["prices.prices.level"] > 0


@pytest.mark.slow
def test_the_cost_may_be_in_any_unit():
    for unit in (1, 1024):
        bj.train(shop(1_300, {"vouchers": 3 * unit}, unit=unit), out=f"{unit}")
    assert_same_bits(*(bj.load_policy(run, "last").state.params for run in ("1", "1024")))


@pytest.mark.optimized
@pytest.mark.slow
def test_live_it_keeps_the_limit():
    rng, config = np.random.default_rng(0), {"constraints.vouchers": 0.25, "agent.final_step": 2_000}
    config["trainer.keep_checkpoints"] = 5
    with bj.Live("run", Shop.observation_space, spaces.Discrete(2), config=config) as live:
        for step, keenness in enumerate(rng.random(10_000)):
            decision = live.act([keenness])
            live.reward(decision.id, decision.action * keenness, costs={"vouchers": decision.action})
            if step % 1_000 == 999:
                live.wait()
        with pytest.raises(bj.ConfigError, match="lacks 'vouchers'"):
            live.reward(live.act([0.5]).id, 1)
    earned, vouchers = np.transpose([true_totals(bj.load_policy("run", step)) for step in saved_steps()])
    assert vouchers.max() <= 5 * 1.05 and earned.mean() >= 0.85 * (5 - 25 / 40)


@pytest.mark.parametrize(
    ("cost", "start"),
    [
        (lambda level: 100 * np.exp(2 - level), 1.2),
        (lambda level: 100 * np.exp(0.3 * (2 - level)), 2.6),
        (lambda level: np.where(level < 2, 130, 80), 1.8),
    ],
    ids=["from too low", "from too high", "a jump"],
)
def test_the_search_for_a_price_is_seldom_over_the_limit_and_not_far_under(cost, start):
    rng = np.random.default_rng(0)

    def play(levels, number):
        return cost(levels)[:, None] + 15 * rng.normal(size=(len(levels), 15, 1))

    levels, excess = set_prices(play, np.full((200, 1), start), {"wear": 100}, 8)
    assert (cost(levels) > 103).mean() <= 0.03 and (excess > 0).mean() <= 0.03
    assert np.median(cost(levels)) >= min(92, cost(np.float64(2)))


def test_a_search_never_chooses_settings_that_break_a_limit():
    found = conclude({START: [Outcome(1.0), Outcome(1.2)], "trial_0": [Outcome(breaks_constraint=True)] * 2})
    assert found.winner == START and "trial_0 broke a limit" in found.text


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"constraints.wear": 1}, bj.EnvError, "constraints or env.info_totals names 'wear'"),
        ({"constraints.vouchers": "many"}, bj.ConfigError, "constraints"),
        ({"constraints.rewards": 1}, bj.ConfigError, "another name"),
        ({"agent": {"name": "pqn"}}, bj.ConfigError, "unlike pqn"),
    ],
)
def test_what_cannot_work_is_refused_with_nothing_written(overrides, error, message):
    with pytest.raises(error, match=message):
        bj.train(tiny("sac", HOST | overrides), out="run")
    assert not Path("run").exists()


def test_where_nothing_is_seen_to_keep_a_limit_the_verdict_says_so():
    over, under = ({"crash": {"limit": 0, "mean": mean, "interval": [-0.01, 0.2]}} for mean in (0.1, 0))
    assert under_constraints(over, [over, over], [[1, 2]] * 2) == "breaks_constraint"
    assert under_constraints(under, [over, over], [[-2, -1]] * 2) == "learned"


def test_a_mean_far_over_its_limit_is_not_learned_because_its_interval_is_wide():
    def costs(mean):
        return {"wear": {"limit": 25, "mean": mean, "interval": [0.1 * mean, 1.9 * mean]}}

    words = [under_constraints(costs(mean), [costs(0)] * 2, [[1, 2]] * 2) for mean in (26, 126, 300)]
    assert words == ["learned", "unknown", "breaks_constraint"]


class ShopWithFreeDays(Shop):
    """In three episodes of four, vouchers cost nothing, and no observation shows which."""

    def reset(self, key):
        keenness, obs = super().reset(key)
        return (keenness, jax.random.bernoulli(jax.random.fold_in(key, 1), 0.25)), obs

    def step(self, key, state, action):
        keenness, obs = Shop.reset(self, key)
        return (keenness, state[1]), obs, action * state[0], False, False, {"vouchers": 1.0 * action * state[1]}


def test_an_earlier_policy_whose_evaluation_missed_its_costs_does_not_stay_the_best():
    env = {"env.entry_point": f"{__name__}:ShopWithFreeDays", "agent.gamma": 0}
    one_episode = {"trainer.eval_episodes": 1, "trainer.eval_interval": 200}
    summary = bj.train(shop(5_000, {"vouchers": 1}), env | one_episode, out="run")
    # An earlier policy gave everyone a voucher, and seemed to keep the limit.
    assert max(score for _, score in logged("run", "eval_reward")) > summary["eval_reward"]
    assert (best := bj.load_policy("run")).opt_steps == summary["opt_steps"] and true_totals(best)[1] < 19
