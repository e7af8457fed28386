"""A model of which actions are legal, for states that a log does not have."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
import optax

from border_jax.core.types import Array, Batch, Key, PyTree, Reduce
from border_jax.nn.modules import MLP, Outputs
from border_jax.nn.network import Model, Network
from border_jax.spaces import CategoricalActions

_HIDDEN, _LEARNING_RATE = (64,), 3e-3


@dataclass(frozen=True)
class MaskModel:
    """Learns each entry of the mask from the observation, as a classifier."""

    n_features: int
    space: CategoricalActions

    @cached_property
    def _network(self) -> Network:
        layers = Outputs(MLP(_HIDDEN, "silu", layer_norm=True), self.space.size)
        return Network(layers, optax.adam(_LEARNING_RATE), (np.zeros((1, self.n_features), np.float32),))

    def init(self, key: Key) -> Model:
        """Return the first state."""
        return self._network.init(key)

    def moved(self, model: Model, mask: Array, logged_obs: Array, obs: Array) -> Array:
        """Return the mask at `obs`, given that at `logged_obs`. Only entries that the model expects to differ do."""
        expected = self._network(model.params, obs) > 0
        moved = jnp.where(expected == (self._network(model.params, logged_obs) > 0), mask, expected)
        return jnp.where(self.space.has_legal(moved)[:, None], moved, mask)

    def fit(self, model: Model, batch: Batch, reduce: Reduce) -> Model:
        """Take one gradient step."""

        def loss_fn(params: PyTree) -> tuple[Array, None]:
            logits = self._network(params, batch.obs)
            return optax.sigmoid_binary_cross_entropy(logits, batch.extras["action_mask"]).mean(), None

        return self._network.step(model, loss_fn, reduce)[0]
