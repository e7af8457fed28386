"""Values of choices that may be ordered, such as the sizes of an order. Neighbours share what they learn."""

from functools import cache

import flax.linen as nn
import numpy as np

from border_jax.core.types import Array, Observation, PyTree
from border_jax.nn.layers import Dense
from border_jax.nn.modules import Head, with_state_value

Digits = tuple[tuple[int, ...], ...]
SHARED = "shared"  # This is the layer that weights the bumps.
FEWEST_ORDERED = 4
_BUMPS_ACROSS = (3, 6, 12, 24)
_BUMP_WIDTH = 0.8  # It is in distances between two bumps.
_GAIN = 0.25  # Several bumps move each value at once.


class OrderedValues(Head):
    """Each action's value is an output of its own, plus a weighted sum of smooth bumps along each dimension.

    What is true of many neighbours is learned fast through the bumps. Choices with no order lose little, since each
    can still have any value.
    """

    digits: Digits
    dueling: bool

    @nn.compact
    def __call__(self, obs: Observation, train: bool) -> Array:
        features, basis = self.features(obs, train), bumps(self.digits)
        own, shared = Dense(basis.shape[1], name="output")(features), Dense(len(basis), name=SHARED)(features)
        values = _GAIN * (own + shared @ basis)
        return with_state_value(features, values) if self.dueling else values


@cache
def bumps(digits: Digits) -> np.ndarray:
    """Return `[bump, action]`. Those of one dimension and one width add up to 1."""
    rows = []
    for choice in map(np.array, digits):
        for n_bumps in (n for n in _BUMPS_ACROSS if n <= choice.max() or n == _BUMPS_ACROSS[0]):
            distances = choice * (n_bumps - 1) / max(choice.max(), 1) - np.arange(n_bumps)[:, None]
            heights = np.exp(-0.5 * (distances / _BUMP_WIDTH) ** 2)
            rows.append(np.where(choice >= 0, heights / heights.sum(0), 0))
    return np.concatenate(rows).astype(np.float32)


def as_one_layer(params: PyTree, digits: Digits) -> PyTree:
    """Return the parameters of a plain output layer that ranks the actions in the same way."""
    output = {
        name: np.asarray(own) + np.asarray(params[SHARED][name]) @ bumps(digits)
        for name, own in params["output"].items()
    }
    return {name: layer for name, layer in params.items() if name != SHARED} | {"output": output}
