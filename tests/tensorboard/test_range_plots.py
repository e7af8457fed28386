import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from border_jax.errors import ConfigError
from border_jax.record import TensorboardRecorder
from border_jax.tensorboard import tb_create_range_plots


def write(folder, **tags):
    recorder = TensorboardRecorder(folder)
    for tag, points in tags.items():
        for step, value in points.items():
            recorder.store(step, {tag: value})
    recorder.close()


def draw(logdir, x="step", **options):
    return tb_create_range_plots(logdir, x, "y", ax=Figure().add_subplot(), **options)


def test_seeds_are_interpolated_over_their_shared_range_with_a_t_band(tmp_path, caplog):
    write(tmp_path / "sac/0", y={0: 0, 20: 20})
    write(tmp_path / "sac/1", y={0: 2, 10: 4, 40: 10})
    ax = draw(tmp_path)
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [10, 7], [20, 13]]
    outline = ax.collections[0].get_paths()[0].vertices
    band = outline[outline[:, 0] == 10, 1]
    np.testing.assert_allclose([band.min(), band.max()], stats.ttest_1samp([10, 4], 0).confidence_interval())
    assert ax.get_legend().get_title().get_text() == "mean and 95% interval over 2 seeds"
    assert "drawn only for step 0 to 20" in caplog.text


def test_another_tag_as_x_with_bounds_samples_and_labels(tmp_path):
    write(tmp_path / "sac/0", y={0: 0, 5: 5, 10: 10, 11: 99}, x={0: 100, 10: 200})
    ax = draw(tmp_path, "x", label_map={"sac": "SAC"}, n_samples=3, lower_bound=120, upper_bound=1000)
    assert ax.lines[0].get_xydata().tolist() == [[120, 2], [160, 6], [200, 10]]
    assert (ax.lines[0].get_label(), ax.get_xlabel(), ax.get_ylabel()) == ("SAC", "x", "y")
    assert not ax.collections


def test_the_legend_counts_seeds_and_keeps_a_leading_underscore(tmp_path):
    for folder in ("_a/0", "_a/1", "b/0"):
        write(tmp_path / folder, y={0: 1})
    ax = draw(tmp_path)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a (2 seeds)", "b (1 seed)"]
    assert [line.get_marker() for line in ax.lines] == ["o", "o"]


def test_a_value_that_is_not_finite_leaves_a_gap(tmp_path):
    write(tmp_path, y={0: 1, 1: np.inf, 2: 3})
    np.testing.assert_array_equal(draw(tmp_path).lines[0].get_ydata(), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "nope"}, "the tags are: late, y, zero"),
        ({"x": "zero"}, "'zero' is always 0"),
        ({"x": "late"}, "has no 'late' at or around"),
        ({"lower_bound": 5}, "covers step 0 to 1"),
        ({"n_samples": 0}, "n_samples"),
    ],
)
def test_what_cannot_be_drawn_is_refused(tmp_path, options, message):
    write(tmp_path / "a/0", y={0: 1, 1: 2}, zero={0: 0, 1: 0}, late={7: 1})
    with pytest.raises(ConfigError, match=message):
        draw(tmp_path, **options)


def test_seeds_that_never_overlap_are_refused(tmp_path):
    write(tmp_path / "a/0", y={0: 1, 1: 2})
    write(tmp_path / "a/1", y={2: 1, 3: 2})
    with pytest.raises(ConfigError, match="share no range"):
        draw(tmp_path)
