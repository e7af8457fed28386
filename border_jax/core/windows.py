"""Replay gives a window of consecutive steps for each sample. An agent's view makes a batch of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import jax.numpy as jnp

from border_jax.core.types import Array, Batch, Transition


class Window(NamedTuple):
    # It reads the transitions so many steps ahead: a number, `[sample]` or `[sample, step]`.
    at: Callable[[Any], Transition]
    n_newer: Array  # So many steps are stored after each sample's first.
    n_older: Array
    weight: Array
    extras_at: Mapping[str, str]  # For each declared extra, its `at`.
    slot: Any = 0  # Where replay has each sample.
    n_stored: Any = 1  # The transitions that there are to draw from.
    agent_state: Mapping[str, Any] = MappingProxyType({})  # A transform's view may follow its state, by its name.

    def earlier(self, steps: Array) -> "Window":
        """The window that starts so many steps before."""
        return self._replace(
            at=lambda ahead: self.at(ahead - (steps[:, None] if jnp.ndim(ahead) > 1 else steps)),
            n_newer=self.n_newer + steps,
            n_older=self.n_older - steps,
        )

    def extras(self, first: Transition, last: Transition, summed: Callable[[str], Array]) -> dict[str, Array]:
        """Return the extras of the steps from `first` to `last`. `summed(name)` gives the discounted sum of one."""
        found = {}
        for name in first.extras:
            at = self.extras_at.get(name, "first")
            found[name] = summed(name) if at == "sum" else (last if at == "last" else first).extras[name]
        return found

    def leading(self, length: int) -> tuple[Transition, Array]:
        """Return `[sample, step]` transitions, and how many are stored and belong to the first one's episode."""
        ahead = jnp.arange(length)
        steps = self.at(ahead[None])
        continues = (ahead[1:] <= self.n_newer[:, None]) & ~steps.terminated[:, :-1] & ~steps.first[:, 1:]
        return steps, jnp.where(continues, length, ahead[1:]).min(-1, initial=length)


View = Callable[[Window], Batch]


def discounted_sum(values: Array, counted: Array, discounts: Any) -> Array:
    """Sum over the last axis of `counted`, which is that of the steps. `values` may have further axes after it."""
    own_axes = (..., *[None] * (values.ndim - counted.ndim))
    return jnp.where(counted[own_axes], discounts[own_axes] * values, 0).sum(counted.ndim - 1, dtype=jnp.float32)


@dataclass(frozen=True)
class NSteps:
    """A view of replay in which several steps count as one, with an n-step return.

    Attributes:
        gamma: The discount.
        n: The most steps.
        next_action: Whether the extras have the action that followed, and `has_next_action`.
        may_shorten: Whether the user has left `n` open, so that a transform may use fewer steps.
    """

    gamma: Any
    n: int = 1
    next_action: bool = False
    may_shorten: bool = False

    def __call__(self, window: Window) -> Batch:
        return self.up_to(window, None)[0]

    def up_to(self, window: Window, most: Any) -> tuple[Batch, Transition, Array]:
        """Return the batch of at most so many steps, each sample's last transition, and its number of steps."""
        start = last = window.at(0)
        n_steps = jnp.ones((), jnp.int32)
        if self.n > 1:
            steps, n_steps = window.leading(self.n)
            n_steps = n_steps if most is None else jnp.minimum(n_steps, most)
            last = window.at(n_steps - 1)

        def summed(pick: Callable[[Transition], Array]) -> Array:
            if self.n == 1:
                return pick(start)
            return discounted_sum(pick(steps), jnp.arange(self.n) < n_steps[:, None], self.gamma ** jnp.arange(self.n))

        reward = summed(lambda own: own.reward)
        discount = jnp.where(last.terminated, 0, self.gamma**n_steps).astype(jnp.float32)
        extras = window.extras(start, last, lambda name: summed(lambda own: own.extras[name]))
        if self.next_action:
            after = window.at(n_steps)
            extras |= {"next_action": after.action, "has_next_action": (n_steps <= window.n_newer) & ~after.first}
        return Batch(start.obs, start.action, reward, last.next_obs, discount, window.weight, extras), last, n_steps


@dataclass(frozen=True)
class Sequences:
    """A view whose batch is `[sample, step]`. Steps past an episode's end, or past the newest one, have no weight.

    Attributes:
        gamma: The discount.
        length: The number of steps in a sample.
    """

    gamma: float
    length: int

    def __call__(self, window: Window) -> Batch:
        steps, n_steps = window.leading(self.length)
        weight = jnp.where(jnp.arange(self.length) < n_steps[:, None], window.weight[:, None], 0)
        discount = jnp.where(steps.terminated, 0, self.gamma).astype(jnp.float32)
        return Batch(steps.obs, steps.action, steps.reward, steps.next_obs, discount, weight, steps.extras)


@dataclass(frozen=True)
class Latest:
    """A view whose batch is `[env, step]`: all that replay holds, across episodes. The extras have `continues`.

    Attributes:
        gamma: The discount.
        length: The number of steps of each env.
    """

    gamma: float
    length: int

    def __call__(self, window: Window) -> Batch:
        steps = window.at(jnp.arange(self.length)[None])
        stored = jnp.arange(self.length) <= window.n_newer[:, None]
        continues = jnp.pad((stored & ~steps.first)[:, 1:], [(0, 0), (0, 1)])
        discount = jnp.where(steps.terminated, 0, self.gamma).astype(jnp.float32)
        extras = steps.extras | {"continues": continues}
        return Batch(
            steps.obs, steps.action, steps.reward, steps.next_obs, discount, stored.astype(jnp.float32), extras
        )
