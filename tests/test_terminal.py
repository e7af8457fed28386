import pytest

from border_jax.utils.terminal import format_score


@pytest.mark.parametrize(
    ("score", "text"), [(6211.26, "6211.3"), (-10, "-10.0"), (0.0312, "0.0312"), (-1.234, "-1.23")]
)
def test_a_score_keeps_three_digits_however_small(score, text):
    assert format_score(score) == text
