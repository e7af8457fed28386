"""Which of two evaluations keeps its policy, where the policy is a running average."""

import numpy as np
import pytest

from border_jax.training.experiment import make_source
from border_jax.training.run_folder.best import Best, Scores
from tests.support.sources import planned

STEADY = np.array([-120.0, -130, -5, -240, -125, -118, -122, -235, -2, -128])
NOISE = np.array([30.0, -50, 20, -60, 40, -30, 10, -40, 30, -50])  # Its mean is -10, with a standard error of 12.


@pytest.fixture(scope="module")
def plan_and_agent():
    plan = planned({"agent.average_over": 0.1})
    return plan, make_source(plan).init_state().agent


@pytest.mark.parametrize(
    ("earlier", "later", "is_replaced"),
    [
        pytest.param(STEADY, STEADY + NOISE, True, id="behind by chance"),
        pytest.param(STEADY, STEADY + NOISE - 20, False, id="clearly behind"),
        pytest.param(STEADY[:4], (STEADY + NOISE)[:4], False, id="too few episodes to tell"),
        pytest.param(STEADY, STEADY - 1_200 * (np.arange(10) < 1), False, id="one ruinous episode"),
        pytest.param(STEADY, STEADY - 1_200 * (np.arange(10) < 3), False, id="three of them"),
        pytest.param([500.0] * 10, [500.0] * 9 + [60.0], False, id="a fall after a perfect score"),
        pytest.param([500.0] * 10, [500.0] * 10, True, id="a tie"),
    ],
)
def test_a_later_policy_is_kept_only_if_chance_explains_its_lower_score(plan_and_agent, earlier, later, is_replaced):
    plan, agent = plan_and_agent
    best = Best(plan, None, {})
    for step, returns in enumerate((earlier, later), start=1):
        best.offer(agent, Scores([np.mean(returns)], [list(returns)]), step)
    assert best.step == (2 if is_replaced else 1)
