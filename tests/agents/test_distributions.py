"""Each distribution over actions, against SciPy."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from border_jax.agents import ActionHead, ActionSpec
from border_jax.agents.distributions import ClippedGaussian

KEY, DRAWS = jax.random.key(0), 4000
LOGITS, MEAN, LOG_STD = np.float32([[0.5, -1, 2]]), np.float32([[0.3, -0.8]]), np.float32([[-1, -0.5]])


def repeated(*arrays):
    return jax.tree.map(lambda x: x.repeat(DRAWS, 0), arrays)


@given(st.lists(st.booleans(), min_size=3, max_size=3).filter(any))
def test_a_categorical_is_the_softmax_of_the_legal_actions(legal):
    distribution = ActionHead.of(ActionSpec.of(spaces.Discrete(3))).distribution(*repeated(LOGITS, np.array([legal])))
    expected, drawn = special.softmax(np.where(legal, LOGITS[0], -np.inf)), distribution.sample(KEY)
    assert distribution.mode()[0] == expected.argmax() and np.array(legal)[drawn].all()
    np.testing.assert_allclose(np.bincount(drawn, minlength=3) / DRAWS, expected, atol=0.03)
    np.testing.assert_allclose(distribution.log_prob(drawn), np.log(expected[drawn]), atol=1e-5)
    assert distribution.entropy(KEY)[0] == pytest.approx(stats.entropy(expected), abs=1e-5)
    assert distribution.target_entropy(None) == pytest.approx(0.2 * np.log(sum(legal)), abs=1e-5)


def squashed_log_density(action):
    action = np.float64(action)
    return (stats.norm(MEAN, np.exp(LOG_STD)).logpdf(np.arctanh(action)) - np.log(1 - action**2)).sum(-1)


def test_a_squashed_gaussian_has_the_density_of_its_change_of_variables():
    distribution = ActionHead.of(ActionSpec.of(spaces.Box(-1, 1, (2,)))).distribution(repeated(MEAN, LOG_STD))
    drawn = distribution.sample(KEY)
    assert stats.kstest(np.arctanh(drawn[:, 0]), stats.norm(0.3, np.exp(-1)).cdf).pvalue > 0.01
    np.testing.assert_allclose(distribution.log_prob(drawn), squashed_log_density(drawn), atol=1e-2)
    np.testing.assert_allclose(distribution.entropy(KEY), -squashed_log_density(drawn), atol=1e-2)
    np.testing.assert_allclose(distribution.mode()[0], np.tanh(MEAN[0]), atol=1e-6)


def test_a_clipped_gaussian_is_finite_on_the_bounds():
    head, bounds = ActionHead.of(ActionSpec.of(spaces.Box(-1, 1, (2,))), ClippedGaussian), np.float32([[1, -1]])
    expected = stats.norm(np.tanh(MEAN), np.exp(LOG_STD)).logpdf(bounds).sum()
    assert head.distribution((MEAN, LOG_STD)).log_prob(bounds)[0] == pytest.approx(expected, rel=1e-5)
    assert head.distribution(repeated(MEAN, LOG_STD)).sample(KEY).min() == -1


def test_a_mixed_action_is_the_product_of_its_parts():
    space = ActionSpec.of(spaces.Dict(dose=spaces.Box(-1, 1, (2,)), drug=spaces.Discrete(3)))
    *outputs, mask = repeated(MEAN, LOG_STD, LOGITS, np.array([[True, True, False]]))
    distribution = ActionHead.of(space).distribution(outputs, mask)
    drug, dose = space.split(drawn := distribution.sample(KEY))
    expected = special.log_softmax(LOGITS[0, :2])[drug[:, 0]] + squashed_log_density(dose)
    np.testing.assert_allclose(distribution.log_prob(drawn), expected, atol=1e-2)
    np.testing.assert_allclose(distribution.mode()[0], [0, *np.tanh(MEAN[0])], atol=1e-6)
    assert abs(np.corrcoef(drug[:, 0], dose[:, 0])[0, 1]) < 0.05
