"""What a search concludes, and how it reads its ranges."""

import json
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax.config.experiment_file import read_experiment
from border_jax.sweeps import space
from border_jax.sweeps.conclusion import Outcome, conclude
from border_jax.sweeps.grid import Run
from border_jax.sweeps.job import Reporter
from border_jax.sweeps.tasks import OnHeldOut, describe_start, train_and_score
from tests.support.runs import tiny

DIVERGED = Outcome(diverged=True)


def scored(*scores):
    return [score if isinstance(score, Outcome) else Outcome(score) for score in scores]


@pytest.mark.parametrize(
    ("start", "trial", "winner", "helped"),
    [
        (scored(500, 500, DIVERGED), scored(20, 20, 20), "start", False),
        (scored(1, 1, DIVERGED), scored(1, 1, 1), "trial", False),
        (scored(DIVERGED, DIVERGED, DIVERGED), scored(20, 21, 19), "trial", True),
        (scored(None, None, None), scored(20, 21, 19), "start", False),
        (scored(10, 11, 12), scored(500, 500, DIVERGED), "trial", False),
        (scored(10, 11, 12), scored(500, 490, 495), "trial", True),
    ],
)
def test_one_bad_seed_or_a_missing_estimate_shows_nothing(start, trial, winner, helped):
    assert conclude({"start": start, "trial": trial})[:2] == (winner, helped)


def test_on_a_log_the_interval_covers_the_luck_of_its_episodes():
    """All seeds share one log, on which two equally good policies differ by chance."""
    rng, claims = np.random.default_rng(0), 0
    for _ in range(400):
        luck = rng.normal()
        resamples = luck + rng.normal(size=5)
        trial = [Outcome(luck + rng.normal(0, 0.01), resamples=resamples.tolist()) for _ in range(3)]
        claims += conclude({"start": [Outcome(0.0, resamples=[0.0] * 5)] * 3, "trial": trial}).helped
    assert 2 <= claims <= 20


def typed(given):
    start = read_experiment(tiny(overrides={"env.kwargs": {"sutton_barto_reward": 0.0}}))
    return describe_start(Run({}, start, Path()), space.checked(given), Reporter())["space"]


def test_a_ranges_type_is_that_of_its_key():
    ends = {"low": 0, "high": 1}
    given = dict.fromkeys(("agent.cql_alpha", "agent.eps_final", "env.kwargs.sutton_barto_reward"), ends)
    found = typed(given | {"agent.final_step": {"low": 1e2, "high": 1e4}, "env.kwargs.size": {"low": 1, "high": 9}})
    assert [type(own["high"]) for own in found.values()] == [float, float, float, int, int]
    with pytest.raises(bj.ConfigError, match=r"env.kwargs.share: has no type, so write \[0, 1]"):
        typed({"env.kwargs.share": ends})


def test_on_a_table_all_runs_are_scored_under_one_discount_and_confirmed_on_other_episodes(monkeypatch):
    pd = pytest.importorskip("pandas")
    from border_jax.judging.estimates import estimate

    rows = np.arange(400)
    log = pd.DataFrame({"id": rows // 4, "week": rows % 4, "move": ["mail", "none"] * 200, "fee": rows // 4})
    log.to_csv("log.csv", index=False)
    columns = {"observations": "week", "actions": "move", "rewards": "fee", "episode": "id"}
    config = {"dataset": {"path": "log.csv", "columns": columns, "holdout": 0.2}, "trainer": {"max_opts": 2}}
    run, asked = Run({}, read_experiment(config, {"agent.gamma": 0.1}), Path("run").absolute()), []
    monkeypatch.setattr("border_jax.training.compilation_cache.cache_compilations", lambda: None)
    monkeypatch.setattr(estimate, "fitted_value", lambda _, log, gamma: asked.append((log.dataset, gamma)))
    for confirming in (False, True):
        train_and_score(run, 30, OnHeldOut(0.9, confirming), Reporter())
    choosing, confirming = (set(dataset.transitions().reward.tolist()) for dataset, _ in asked)
    assert len(choosing) == len(confirming) == 10 and not choosing & confirming
    assert [gamma for _, gamma in asked] == [0.9, 0.9]


def test_a_passing_error_of_the_env_is_tried_again(monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setattr("border_jax.sweeps.tune._FRESH_SEEDS", 2)
    config = tiny(overrides={"env": {"id": None, "entry_point": "tests.support.plants:DropsItsLink"}})
    found = bj.tune(config, trials=1, space={"agent.learning_rate": [0.002]}, out="search", jobs=2)
    assert Path("dropped").exists() and not found["helped"]
    assert found["fresh_scores"] == {"start": [1.0] * 2, "trial_0": [1.0] * 2}
    assert json.loads(Path("search/tune.json").read_text()) == found
