"""TD3 (Fujimoto et al., 2018), and with `bc_alpha` TD3+BC (Fujimoto and Gu, 2021)."""

from dataclasses import dataclass

from border_jax.agents.deterministic import DeterministicActorCritic, size_of
from border_jax.config.base import Positive
from border_jax.core.types import Array, Batch, Reduce


@dataclass(frozen=True, kw_only=True)
class TD3(DeterministicActorCritic):
    """Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018), for continuous actions.

    With `bc_alpha`, the actor also imitates the batch's actions, and its values are weighted by that number.
    """

    _layers = "mlp"

    bc_alpha: Positive | None = None

    def next_value(self, values: Array, action: Array, batch: Batch) -> Array:
        return values.min(0)

    def actor_losses(self, values: Array, action: Array, batch: Batch, reduce: Reduce) -> Array:
        if not self.bc_alpha:
            return -values[0]
        return self.bc_alpha / size_of(values[0], reduce) * -values[0] + ((action - batch.action) ** 2).mean(-1)
