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


def load(limit=None, lenient=False, **flags):
    """Episodes 0 1 2, 100 101 102 and 200 201 202, as (from, to, terminal)."""
    counts = np.arange(9) % 3 + np.arange(9) // 3 * 100
    np.savez("data.npz", observations=np.repeat(counts[:, None], 3, 1), actions=np.zeros(9), rewards=counts, **flags)
    spec = replace(probe_spec(bj.EnvConfig("Pendulum-v1")), time_limit=limit, lenient=lenient)
    got = load_dataset(bj.DatasetConfig("data.npz"), spec).transitions()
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


def test_an_ambiguous_flag_is_explained_and_unused_keys_are_logged(caplog):
    caplog.set_level("INFO")
    assert load(dones=LAST, infos=NONE) == INSIDE | {(2, None), (102, None), (202, None)}
    assert "'dones' does not tell a terminal step from a time limit" in caplog.text
    assert "Unused keys of the dataset: infos" in caplog.text
    assert load(dones=LAST, limit=3) == INSIDE


def test_with_no_timeouts_and_no_limit_there_is_a_warning(caplog):
    assert (2, 100) in load(terminals=NONE) and "has no 'timeouts'" in caplog.text


@pytest.mark.parametrize("more", [{"episode_terminals": LAST}, {"limit": 3}], ids=str)
def test_a_run_of_the_first_release_keeps_its_reading_and_warns(more, caplog):
    assert load(terminals=NONE, lenient=True, **more) == INSIDE | {(2, 100), (102, 200)}
    assert "keeps its first reading" in caplog.text


def test_an_hdf5_file_may_have_a_user_block():
    with pytest.importorskip("h5py").File("data.h5", "w", userblock_size=512) as file:
        file.update(observations=np.zeros((9, 1)), actions=np.zeros(9), rewards=np.zeros(9), terminals=LAST)
    assert len(load_dataset(bj.DatasetConfig("data.h5"), None)) == 9
