"""A run that starts from another keeps what that one knew, and can use whatever is new in its own data."""

import numpy as np
import pytest

import border_jax as bj
from tests.support.envs import Counter
from tests.support.runs import saved_arrays, tiny

pd = pytest.importorskip("pandas")
COLUMNS = {"observations": ["load", "depot", "day"], "actions": "carrier", "rewards": "gain"}
AGENT = {"hidden": [16], "batch_size": 32, "learning_rate": 0.01}


def log(decides=lambda log: log.load > 0.5, unit=1.0, **columns):
    """Rail earns where `decides` is true, and road elsewhere."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"load": rng.random(600), "depot": rng.choice(["alder", "birch"], 600), "day": "2024-03-09"})
    rows = rows.assign(carrier=rng.choice(["rail", "road"], 600), **columns)
    rows["best"] = np.where(decides(rows), "rail", "road")
    return rows.assign(gain=unit * (rows.carrier == rows.best))


def train(name, rows, /, opts=300, parent=None, columns=None, **agent):
    rows.to_csv(f"{name}.csv", index=False)
    config = {
        "dataset": {"path": f"{name}.csv", "columns": COLUMNS | (columns or {}), "holdout": 0},
        "agent": AGENT | agent,
    }
    bj.train(config | {"trainer": {"max_opts": opts}, "init_from": parent}, out=name)
    return bj.load_policy(name)


DRAWS = np.random.default_rng(1).random(600)
LATER = {
    "new categories": (log(), log(lambda log: log.depot == "cedar", depot=np.where(DRAWS < 0.5, "cedar", "damson"))),
    "new gaps": (log(), log(lambda log: log.load.isna(), load=np.where(DRAWS < 0.5, np.nan, 0.5))),
    "times of day": (
        log(),
        log(lambda log: DRAWS < 0.5, day=np.where(DRAWS < 0.5, *(f"2024-03-09 {h}:00" for h in (10, 11)))),
    ),
    "was constant": (log(lambda log: log.depot == "alder", load=0.0), log()),
    "other units": (log(), log(lambda log: log.load > 5e5, load=1e6 * DRAWS)),
    "far narrower": (log(), log(lambda log: log.load > 0.7005, load=0.7 + 1e-3 * DRAWS)),
    "another offset": (
        log(lambda log: DRAWS < 0.5, load=1.7e9 + DRAWS),
        log(lambda log: DRAWS > 0.5, load=1.8e9 + DRAWS),
    ),
    "smaller rewards": (log(unit=1e6), log(lambda log: log.load < 0.5)),
}


@pytest.mark.parametrize("case", LATER)
def test_it_learns_from_what_is_new_in_a_later_log(case):
    first, later = LATER[case]
    train("first", first)
    policy = train("later", later, 600, "first")
    assert (policy(later) == later.best).mean() > 0.95


@pytest.mark.parametrize(
    "agent", [{"gamma": 0.99}, {"name": "sac", "memory": {"size": 4, "length": 2, "burn_in": 0}}], ids=["dqn", "memory"]
)
def test_it_starts_as_the_same_function_although_its_inputs_grow_and_are_scaled_anew(agent):
    first = train("first", rows := log(), 20, **agent)
    later = log(depot=np.where(DRAWS < 0.5, "cedar", "alder"), load=np.where(DRAWS > 0.9, np.nan, 0.5 + DRAWS / 200))
    second = train(
        "later", later, 1, "first", {"observations": ["day", "depot", "load"]}, **agent | {"learning_rate": 1e-9}
    )
    assert saved_arrays("later")["normalizer.deviation"][0] < saved_arrays("first")["normalizer.deviation"][0] / 30
    rows = rows.assign(load=0.5 + DRAWS / 200)
    if "memory" in agent:
        np.testing.assert_allclose(second.step(rows)[1], first.step(rows)[1], atol=1e-4)
    else:
        np.testing.assert_allclose(second.values(rows), first.values(rows), atol=2e-2)
    assert train(
        "later", later, 2, "first", {"observations": ["day", "depot", "load"]}, **agent | {"learning_rate": 1e-9}
    )


@pytest.mark.parametrize(
    ("columns", "agent", "cause"),
    [
        ({"observations": ["weight", "depot", "day"]}, {}, "are weight, depot, day, but the run .* has load, depot"),
        ({"categories": ["load"]}, {}, "lists 'load', which the run .* took as a number"),
        ({}, {"network": {"target": "border_jax.agents:MLP", "kwargs": {"hidden": [4]}}}, "'depot' has new categories"),
    ],
    ids=["renamed", "another kind", "own network"],
)
def test_what_its_weights_cannot_mean_is_refused_by_name(columns, agent, cause):
    train("first", log(), 1, **agent)
    with pytest.raises(bj.ConfigError, match=cause):
        train("later", log(weight=1.0, depot="cedar"), 1, "first", columns, **agent)


class Pays(Counter):
    def __init__(self, unit):
        super().__init__()
        self.unit = unit

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.unit * action, *rest


@pytest.mark.parametrize(("unit", "is_kept"), [(1.0, False), (1e5, True)])
def test_in_an_env_the_scale_of_rewards_is_kept_only_if_it_fits(unit, is_kept):
    def config(unit):
        return tiny(overrides={"env": {"id": None, "entry_point": f"{__name__}:Pays", "kwargs": {"unit": unit}}})

    bj.train(config(1e6), out="first")
    bj.train(config(unit), {"init_from": "first", "agent.eps_start": 1, "agent.eps_final": 1}, out="later")
    before, after = (saved_arrays(run)["reward_scale.largest"] for run in ("first", "later"))
    assert after == before if is_kept else 0 < after < 100


@pytest.mark.parametrize("first", ["never used", "a switch"])
def test_later_arrays_keep_the_actions_of_the_run_that_they_start_from(first):
    rng = np.random.default_rng(0)
    earlier = np.zeros(200) if first == "never used" else rng.integers(2, size=200)
    for name, column in (("earlier", earlier), ("later", rng.uniform(0, 1, 200))):
        actions, zeros = np.c_[rng.uniform(-1, 1, 200), column], np.zeros(200)
        np.savez(f"{name}.npz", observations=rng.normal(size=(200, 2)), actions=actions, rewards=zeros, terminals=zeros)
    config = {"agent": {"name": "bc", "hidden": [8], "learning_rate": 0.01}, "trainer": {"max_opts": 100}}
    bj.train(config | {"dataset": {"path": "earlier.npz"}}, out="earlier")
    for opts in (50, 100):
        later = config | {"dataset": {"path": "later.npz"}, "init_from": {"run": "earlier"}}
        bj.train(later, {"trainer.max_opts": opts}, out="later")
    assert bj.load_policy("later")(np.zeros(2))[1] == pytest.approx(0.5, abs=0.25)
