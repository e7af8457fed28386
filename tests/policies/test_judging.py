"""The parts of judging that need no run: the search for a fixed action, the trend, and rows that are known again."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.datasets.dataset import load_dataset
from border_jax.judging.constant import best_fixed_action
from border_jax.judging.estimates.log import read_log
from border_jax.judging.simple_rules import Constant
from border_jax.judging.trend import still_improving, with_point
from border_jax.policies.learned_rows import hashes_to_keep, is_among
from border_jax.spaces import ActionSpec

SPACES = {
    "many choices": (spaces.Discrete(300), 6),
    "a quantity": (spaces.Box(0, 9, (1,)), 0.04),
    "two quantities": (spaces.Box(0, 9, (2,)), 0.5),
    "mixed": (spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 9, (1,))), 0.15),
}


@pytest.mark.parametrize("kind", SPACES)
@given(share=st.floats(0.05, 0.95))
def test_the_search_comes_close_to_the_peak(kind, share):
    space, tolerance = ActionSpec.of(SPACES[kind][0]), SPACES[kind][1]
    peak = space.from_uniform(np.full(space.zeros().shape, share))
    found = best_fixed_action(space, lambda action: np.array([-np.abs(action - peak).sum()]))
    np.testing.assert_allclose(found, peak, atol=tolerance)


def test_luck_in_the_search_seldom_displaces_the_policys_own_action():
    space, rng = ActionSpec.of(spaces.Discrete(4)), np.random.default_rng(0)
    found = [best_fixed_action(space, lambda _: rng.normal(size=10), usual=np.int32(2)) for _ in range(200)]
    assert np.mean(np.equal(found, 2)) > 0.9
    assert best_fixed_action(space, lambda action: rng.normal(3 * (action == 1), size=10), usual=np.int32(2)) == 1


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ([1, 2, 3], None),
        ([0, 10, 21, 29, 40, 52, 59, 70], True),
        ([0, 60, 90, 99, 100, 99, 101, 100], False),
        ([0, 20, 30, 60, 80, 500, 500, 500], False),
        ([0, 90, 10, 80, 20, 95, 5, 85], None),
    ],
)
def test_a_run_is_still_improving_if_its_second_half_clearly_rises(means, expected):
    curve = []
    for step, mean in enumerate(means, 1):
        curve = with_point(curve, step, [[mean - 1, mean + 1]])
    assert still_improving(curve) is expected


def log(name, obs, rewards, length=1, **more):
    ends = {"terminals": np.arange(len(obs)) % length == length - 1} | more
    np.savez(name, observations=obs, actions=np.arange(len(obs)) % 2, rewards=rewards, **ends)
    return load_dataset(bj.DatasetConfig(name), None)


@pytest.mark.parametrize("repetitive", [False, True])
def test_rows_are_known_in_a_longer_file_and_new_rows_that_look_alike_are_not(repetitive):
    rng = np.random.default_rng(0)
    obs, rewards = np.float32(rng.normal(size=(2_000, 2))), rng.normal(size=2_000)
    obs, rewards = (np.sign(obs), 1.0 * (rewards > 1)) if repetitive else (obs, rewards)
    learned = np.arange(1_000) % 5 > 0
    kept = hashes_to_keep(log("first.npz", obs[:1_000], rewards[:1_000]), learned)
    assert is_among(log("longer.npz", obs, rewards), kept).tolist() == [*learned, *[False] * 1_000]
    if not repetitive:
        rows, wider = rng.permutation(1_000), np.c_[obs[:, ::-1], np.zeros(2_000)]
        assert (is_among(log("shuffled.npz", wider[rows], rewards[rows]), kept) == learned[rows]).all()


def test_one_long_series_holds_out_its_end_which_is_judged_in_blocks():
    series = log("series.npz", np.arange(5_001.0)[:, None], np.ones(5_001), terminals=np.zeros(5_001))
    assert series.part(0.2, held_out=False).transitions().obs.max() == 3_999
    trained_on = {"fingerprint": series.fingerprint(), "holdout": 0.2}
    judged = read_log(bj.DatasetConfig("series.npz"), series.spec, trained_on)
    assert judged.dataset.transitions().obs[judged.starts, 0].tolist() == list(range(4_000, 5_000, 50))
    assert judged.description == "20 held-out blocks of a series"


def test_a_fixed_action_that_is_illegal_gives_way_to_a_legal_one():
    masks = np.array([[1, 1], [1, 0], [1, 1], [0, 1]], bool)
    spec = log("masked.npz", np.eye(4), np.ones(4), action_masks=masks[[0, 0, 1, 3]]).spec
    obs = spec.observation.encode(bj.Masked(np.eye(4), masks))
    assert Constant(spec, np.int32(1)).actions(obs).tolist() == [1, 0, 1, 1]
