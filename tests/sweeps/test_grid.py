import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.sweeps.engines import ThisMachine
from border_jax.sweeps.grid import combinations, folder_name, parse_grid
from border_jax.sweeps.sweep import _runs
from border_jax.sweeps.tasks import Checked

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.sampled_from(["1", "null"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def test_every_combination_is_there_once_and_seeds_vary_slowest():
    grid = parse_grid(["agent.hidden=[[8], [8,8]]", "SEED=[0, 1]"])
    assert [tuple(each.values()) for each in combinations(grid)] == [([8], 0), ([8, 8], 0), ([8], 1), ([8, 8], 1)]


@given(st.lists(VALUES, min_size=2, max_size=6, unique_by=repr))
def test_any_values_give_safe_and_distinct_folder_names(values):
    names = [folder_name({"env.kwargs.x": value, "seed": 3}) for value in values]
    assert len(set(names)) == len(values)
    assert all(re.fullmatch(r"env\.kwargs\.x=[\w.+-]{0,170},seed=3", name, re.ASCII) for name in names)


def test_names_never_change_since_they_find_stored_runs():
    assert folder_name({"seed": 0, "env.id": "Ant-v5", "agent.tau": 0.01}) == "agent.tau=0.01,env.id=Ant-v5,seed=0"
    assert (
        folder_name({"agent.hidden": [64, 64], "env.id": "ALE/Pong-v5"})
        == "agent.hidden=64_64,env.id=ALE_Pong-v5-63b2ebe0"
    )
    assert len({folder_name({"x": value}) for value in [1, "1", [1], "a b", "a/b", "a_b", "-1", -1]}) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"seed": range(10**9), "agent.tau": [0.1, 0.2]}}, "2,000,000,000 combinations, and the limit is"),
        ({"grid": {"seed": 3}}, "seed: should be a list"),
        ({"grid": {"seed": []}}, "seed: should be a list"),
        ({"grid": {}}, "grid: should give"),
        ({"grid": {"seed": [0], "Seed": [1]}}, "in the grid twice"),
        ({"overrides": {"seed": 1}}, "seed: is both an override and in the grid"),
        ({"grid": {"trainer.model_dir": ["a", "b"]}}, "use --out"),
        ({"grid": {"agent.network": [object()]}}, "live Python object"),
        ({"out": "s3://bucket/sweep"}, "is a URL"),
        ({"jobs": 0}, "jobs: should be 1 or more"),
    ],
)
def test_a_grid_that_cannot_work_is_refused_at_once(options, message, tmp_path):
    with pytest.raises(bj.ConfigError, match=message):
        bj.sweep("dqn_cartpole", **{"grid": {"seed": [0]}, "out": "sweep", **options})
    assert list(tmp_path.iterdir()) == []


def test_jobs_get_equal_shares_of_the_cores_and_of_the_gpus(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 3, 8, 9, 10})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")

    def shares(jobs, devices_a_run=1):
        return ThisMachine().shares(jobs, Checked({}, {}, "gpu", 4, devices_a_run))

    assert [share.cores for share in shares(3)] == [[0, 1], [2, 3], [8, 9]]
    assert [share.cores for share in shares(9)][6:] == [[10], [0], [1]]
    assert [share.variables for share in shares(2)] == [{"CUDA_VISIBLE_DEVICES": name} for name in "45"]
    assert [tuple(share.variables.values()) for share in shares(3, 2)] == [
        (each, "0.400") for each in ["4,5", "6,7", "4,5"]
    ]


def test_overrides_survive_a_value_that_replaces_their_section_and_numpy_names_the_same_folders():
    runs = _runs("dqn_cartpole", {"agent.gamma": 0.5}, {"agent": ["iqn"], "seed": np.arange(1)}, Path())
    assert [(str(run.folder), run.file.data["agent"]) for run in runs] == [
        ("agent=iqn,seed=0", {"name": "iqn", "gamma": 0.5})
    ]
