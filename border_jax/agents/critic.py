"""What all agents with a critic share: the TD target, its loss, and slow copies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import chex
import jax
import jax.numpy as jnp
import optax
from pydantic import Field

from border_jax import backend
from border_jax.agents.base import Agent
from border_jax.config.base import Fraction
from border_jax.core.types import Array, Batch, PyTree

T = TypeVar("T")
Tau = Annotated[Fraction, Field(gt=0)]
HIGHEST_VALUE = "@highest_value"  # If a batch has this extra, no return is above it, in the target network's units.


def td_target(batch: Batch, next_value: Array) -> Array:
    """Return `reward + discount * next_value`, through which no gradient flows.

    Args:
        batch: Samples from replay, which has already put time limits and n-step returns into them.
        next_value: The value of each `next_obs`, as `[..., batch]`.
    """
    chex.assert_equal_shape_suffix([batch.reward, batch.discount, next_value], 1)
    return jax.lax.stop_gradient(batch.reward + batch.discount * next_value)


def at_most_possible(batch: Batch, next_value: Array) -> Array:
    """Return the values, with none above what the rewards so far could add up to, if the batch says what that is.

    A maximum over noisy values is too high, and a long horizon can otherwise let that error feed on itself.
    """
    return jnp.minimum(next_value, batch.extras[HIGHEST_VALUE]) if HIGHEST_VALUE in batch.extras else next_value


def every(period: int, step: Array, change: Callable[[T], T], value: T) -> T:
    """Return `change(value)` on each `period`-th update, and `value` on the others.

    Args:
        period: The number of updates between two changes.
        step: The number of this update, from 0.
        change: A function that keeps the shapes and types of its argument.
        value: Any pytree.
    """
    if period == 1:
        return change(value)
    return backend.current().when((step + 1) % period == 0, change, value)


def polyak_update(params: PyTree, target: PyTree, tau: float) -> PyTree:
    """Return the target network, moved `tau` of the way to `params`. Arrays of integers are copied.

    Args:
        params: The parameters of the network that learns.
        target: Those of its target network.
        tau: The share of the way, from 0 to 1.
    """

    def move(new: Array, old: Array) -> Any:
        return optax.incremental_update(new, old, tau) if jnp.issubdtype(new.dtype, jnp.floating) else new

    return params if tau == 1 else jax.tree.map(move, params, target)


@dataclass(frozen=True, kw_only=True)
class TDAgent(Agent):
    """The base of the agents that learn values from TD errors."""

    has_critic = True

    critic_loss: Literal["mse", "huber"] = "mse"

    def td_loss(self, td_error: Array, batch: Batch) -> Array:
        """The weighted mean over the batch, and over any leading axis of critics."""
        losses = td_error**2 if self.critic_loss == "mse" else optax.huber_loss(td_error)
        chex.assert_equal_shape_suffix([losses, batch.weight], 1)
        return (batch.weight * losses).mean()


@dataclass(frozen=True, kw_only=True)
class CriticAgent(TDAgent):
    """The base of the agents whose critics have a target network, which moves `tau` of the way at a time."""

    tau: Tau = 0.01

    @property
    def target_rate(self) -> float:
        """The share of the way that the target network moves in one gradient update, on average."""
        return self.tau

    def follow(self, params: PyTree, target: PyTree) -> PyTree:
        """Return `polyak_update(params, target, self.tau)`."""
        return polyak_update(params, target, self.tau)
