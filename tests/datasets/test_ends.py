"""Where a file's episodes end."""

from dataclasses import replace

import numpy as np
import pytest

import border_jax as bj
from border_jax.datasets.dataset import load_dataset
from tests.support.envs import probe_spec

LAST = np.arange(9) % 3 == 2
NONE = np.zeros(9, bool)
SECOND = np.arange(9) == 5


def load(limit=None, reading=3, **flags):
    """Episodes 0 1 2, 100 101 102 and 200 201 202, as (from, to, terminal)."""
    counts = np.arange(9) % 3 + np.arange(9) // 3 * 100
    np.savez("data.npz", observations=np.repeat(counts[:, None], 3, 1), actions=np.zeros(9), rewards=counts, **flags)
    spec = replace(probe_spec(bj.EnvConfig("Pendulum-v1")), time_limit=limit)
    got = load_dataset(bj.DatasetConfig("data.npz"), spec, version=reading).transitions()
    return {
        (int(a), None if end else int(b))
        for a, b, end in zip(got.obs[:, 0], got.next_obs[:, 0], got.terminated, strict=True)
    }


INSIDE = {(0, 1), (1, 2), (100, 101), (101, 102), (200, 201), (201, 202)}


@pytest.mark.parametrize(
    "flags",
    [
        {"terminals": SECOND, "episode_terminals": LAST},
        {"terminations": SECOND, "truncations": LAST & ~SECOND},
        {"Terminated": SECOND, "Truncated": LAST},
        {"dones": LAST, "timeouts": LAST & ~SECOND},
        {"is_terminal": SECOND, "is_first": np.roll(LAST, 1)},
        {"terminals": SECOND, "limit": 3},
    ],
    ids=lambda flags: ", ".join(flags),
)
def test_the_usual_spellings_and_the_envs_time_limit_end_episodes(flags, caplog):
    assert load(**flags) == INSIDE | {(102, None)}
    assert not caplog.records


def test_a_flag_that_may_stand_for_a_time_limit_needs_that_limit(caplog):
    caplog.set_level("INFO")
    with pytest.raises(bj.ConfigError, match="'dones' ends several episodes after 3 steps"):
        load(dones=LAST)
    assert load(dones=LAST, limit=3, infos=NONE) == INSIDE
    assert "Unused keys of the dataset: infos" in caplog.text


@pytest.mark.parametrize("last_is_terminal", [False, True])
@pytest.mark.parametrize("length", [7, 50])
def test_episodes_that_nothing_marks_are_cut_where_the_observations_jump(length, last_is_terminal):
    rng = np.random.default_rng(length)
    walks = rng.normal(0, 30, (10, 1, 3)) + rng.normal(size=(10, length, 3)).cumsum(1)
    terminals = (np.arange(10 * length) == 10 * length - 1) & last_is_terminal
    np.savez(
        "data.npz", observations=walks.reshape(-1, 3), actions=terminals * 0, rewards=terminals, terminals=terminals
    )
    got = load_dataset(bj.DatasetConfig("data.npz"), None).transitions()
    assert got.first.sum() == 10 and np.abs(got.next_obs - got.obs).max() < 6


@pytest.mark.parametrize("more", [{"episode_terminals": LAST}, {"limit": 3}], ids=str)
def test_a_run_of_the_first_release_keeps_its_reading(more):
    assert load(terminals=NONE, reading=1, **more) == INSIDE | {(2, 100), (102, 200)}


def test_an_hdf5_file_may_have_a_user_block():
    with pytest.importorskip("h5py").File("data.h5", "w", userblock_size=512) as file:
        file.update(observations=np.zeros((9, 1)), actions=np.zeros(9), rewards=np.zeros(9), terminals=LAST)
    assert len(load_dataset(bj.DatasetConfig("data.h5"), None)) == 9
