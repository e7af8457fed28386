"""Learning the coefficient of a soft policy's entropy bonus (Haarnoja et al., 2018)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import optax

from border_jax.core.types import Array, Reduce
from border_jax.nn.network import Model, gradient_step


@dataclass(frozen=True)
class EntropyTuner:
    """Keeps the log of the coefficient, which falls while the entropy is above its target, and rises while below.

    The paper's loss is the coefficient times the excess entropy. With `on_the_log` it is the log times the excess, as
    in the authors' code, so that a small coefficient moves as fast as a large one.
    """

    learning_rate: Any
    on_the_log: bool

    def init(self, coefficient: Array) -> Model:
        """Return the state for that first coefficient."""
        log = jnp.log(coefficient)
        return Model(log, optax.adam(self.learning_rate).init(log))

    def step(self, log_coefficient: Model, excess_entropy: Array, reduce: Reduce) -> Model:
        """Take one gradient step."""

        def loss_fn(log: Array) -> tuple[Array, None]:
            return ((log if self.on_the_log else jnp.exp(log)) * excess_entropy).sum(), None

        return gradient_step(log_coefficient, loss_fn, optax.adam(self.learning_rate), reduce)[0]
