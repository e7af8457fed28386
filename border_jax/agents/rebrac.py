"""ReBRAC (Tarasov et al., 2023): TD3 whose actor and target both pay for leaving the data's actions."""

from dataclasses import dataclass

from border_jax.agents.deterministic import DeterministicActorCritic, size_of
from border_jax.config.base import NonNegative
from border_jax.core.types import Array, Batch, Reduce
from border_jax.core.windows import NSteps, View


@dataclass(frozen=True, kw_only=True)
class ReBRAC(DeterministicActorCritic):
    """TD3 that keeps close to a dataset of continuous actions (Tarasov et al., 2023).

    Each coefficient weighs the squared distance from the dataset's action, for the actor or for the target.
    """

    _layers = "mlp"

    actor_bc_coef: NonNegative = 0.01
    critic_bc_coef: NonNegative = 0.01

    def replay_view(self, n_step: int) -> View:
        return NSteps(self.gamma, n_step, next_action=True)

    def next_value(self, values: Array, action: Array, batch: Batch) -> Array:
        distance = batch.extras["has_next_action"] * ((action - batch.extras["next_action"]) ** 2).sum(-1)
        return values.min(0) - self.critic_bc_coef * distance

    def actor_losses(self, values: Array, action: Array, batch: Batch, reduce: Reduce) -> Array:
        value = values.min(0)
        return self.actor_bc_coef * ((action - batch.action) ** 2).sum(-1) - value / size_of(value, reduce)
