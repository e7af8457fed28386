"""What DQN and IQN share beyond a `ValueAgent`: several dimensions, Munchausen's bonus and CQL's penalty."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import jax
import jax.numpy as jnp

from border_jax.agents.choices import Branches, Choices
from border_jax.agents.situation import Defaults, Situation
from border_jax.agents.value import ValueAgent
from border_jax.config.base import Config, Fraction, NonNegative, Positive
from border_jax.core.types import Array, Batch
from border_jax.spaces.discrete import DISCRETE_KINDS

_CQL_ALPHA, _CQL_ALPHA_IF_CENTRED = 0.05, 0.2  # Centred values have a smaller unit.
_CAUTION_WITHOUT_A_FUTURE = 0.005  # Where nothing follows a step, no backup makes an error grow.


@dataclass(frozen=True)
class Munchausen(Config):
    """Vieillard et al. (2020). The policy is the softmax of the target network's values over `temperature`.

    It chooses no next action, so `double_dqn` has no effect.
    """

    alpha: Fraction = 0.9
    temperature: Positive = 0.03

    def soft_value(self, heads: Array) -> Array:
        """The policy's mean of value - temperature * log(policy)."""
        return self.temperature * jax.nn.logsumexp(heads / self.temperature, axis=-1)

    def bonus(self, heads: Array, taken: Array) -> Array:
        return self.alpha * jnp.clip(taken - self.soft_value(heads), -1, 0).mean(-1)


@dataclass(frozen=True, kw_only=True)
class QLearning(ValueAgent):
    """The base of DQN and IQN."""

    actions = DISCRETE_KINDS

    branches: Branches = "auto"
    munchausen: Munchausen | None = None
    cql_alpha: Literal["auto"] | NonNegative = "auto"

    def defaults(self, situation: Situation) -> Defaults:
        chosen = super().defaults(situation)
        if self.cql_alpha == "auto":
            alpha = _CQL_ALPHA_IF_CENTRED if self.finds_horizon(situation) else _CQL_ALPHA
            chosen["agent.cql_alpha"] = alpha if situation.has_dataset else 0.0
        return chosen

    @cached_property
    def choices(self) -> Choices:
        return Choices.of(self.spec.discrete, self.branches)

    @property
    def conservative(self) -> bool:
        """A run has replaced `auto` by a number. Without one there is no dataset."""
        return self.cql_alpha not in (0, "auto")

    def with_bonus(self, batch: Batch, target_values: Array) -> Batch:
        """`target_values` are those of `batch.obs`."""
        assert self.munchausen
        heads = self.head.at_obs(target_values, batch).logits
        bonus = self.munchausen.bonus(heads, self.choices.taken(heads, batch.action))
        return batch._replace(reward=batch.reward + bonus)

    def conservative_penalty(self, values: Array, batch: Batch) -> Array:
        """Kumar et al. (2020): it lowers the values of the legal actions that the data did not take."""
        heads = self.head.at_obs(values, batch).logits
        gaps = jax.nn.logsumexp(heads, axis=-1) - self.choices.taken(heads, batch.action)
        if self.gamma == "auto":
            gaps = gaps * jnp.where(batch.discount > 0, 1, _CAUTION_WITHOUT_A_FUTURE)[:, None]
        return float(self.cql_alpha) * (batch.weight * gaps.mean(-1)).mean()
