"""Fitting another run's weights to this one's constraints. The policy stays the same function."""

import re

import numpy as np

from border_jax.checkpoint.format import Arrays
from border_jax.spaces import Spec
from border_jax.training.planning.plan import Plan
from border_jax.transforms.price_costs import Prices
from border_jax.transforms.show_prices import NAME, without_prices

_READS_PRICES = re.compile(r"((?:models|average\.policy\.params)\..*torso\.dense_0)\.kernel")


def fitted_to_the_constraints(plan: Plan, theirs: Spec, arrays: Arrays) -> Arrays:
    """Return that run's arrays without the inputs for its prices, and with weights of zero for ours.

    Where the costs are the same, the prices are taken over too, and nothing changes.
    """
    ours, agent = plan.learner.spec, plan.learner.agent
    if list(ours.limits) == list(theirs.limits):
        return arrays
    fitted = {name: array for name, array in arrays.items() if not {NAME, "price_costs"} & set(name.split("."))}
    if agent.has_own_torso or agent.acts_on_keys or ours.observation.has_image or ours.observation.stack_shape:
        return fitted  # It is not known where these networks read the prices, so their shapes are refused.
    # With a table, that run's inputs may be fewer than ours.
    widened = len(ours.table.features(True)) - len(theirs.table.features(True)) if ours.table and theirs.table else 0
    first_row = agent.example_obs.shape[1] - len(ours.limits) - (0 if agent.memory else widened)
    for layer in [found[1] for name in arrays if (found := _READS_PRICES.fullmatch(name)) and "opt_state" not in name]:
        if theirs.limits:
            owner = "average.policy" if layer.startswith("average") else NAME
            prices = Prices._make(arrays[f"{owner}.prices.{name}"] for name in Prices._fields)
            fitted |= without_prices(fitted, layer, first_row, prices)
        fitted[f"{layer}.kernel"] = np.insert(fitted[f"{layer}.kernel"], [first_row] * len(ours.limits), 0, -2)
    return fitted
