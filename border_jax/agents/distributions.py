"""A policy's distribution over actions. There is one for each kind of action, and agents need not tell them apart."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from border_jax.agents.choices import Choices
from border_jax.core.types import Array, Key
from border_jax.nn import gaussians
from border_jax.spaces import ActionSpec

_NEVER = -1e30  # It stands for the log of 0, and can still be multiplied by 0.
_DISCRETE_ENTROPY = 0.2  # The share of a uniform choice's entropy that a soft policy aims for.


class Draw(NamedTuple):
    """A sample of the continuous part of an action, with the probabilities of the discrete part.

    An expectation over the discrete part is then exact (Delalleau et al., 2019).
    """

    continuous: Array
    log_prob: Array  # It is `[batch]`. Mixed actions have a row for the continuous part, and one for the discrete.
    probabilities: Array | None = None

    def soft_value(self, values: Array, ent_coef: Array) -> Array:
        """Return the expected value plus the entropy bonus, from the critic's value of each discrete action."""
        if self.probabilities is not None:
            values = (self.probabilities * values.reshape(self.probabilities.shape)).sum(-1).mean(-1)
        chex.assert_rank(values, 1)
        chex.assert_equal_shape_suffix([self.log_prob, values], 1)
        return values - (ent_coef @ self.log_prob if self.log_prob.ndim > 1 else ent_coef * self.log_prob)


class Distribution(ABC):
    """A batch of distributions over actions, as agents see those: an index from 0, or a number within [-1, 1]."""

    @abstractmethod
    def mode(self) -> Array:
        """Return the action of the deterministic policy."""

    @abstractmethod
    def sample(self, key: Key, discrete_key: Key | None = None) -> Array:
        """Draw one action for each row. Any discrete part is drawn with `discrete_key`, if that is given."""

    @abstractmethod
    def log_prob(self, action: Array) -> Array:
        """Return the log of each action's probability or density, as `[batch]`."""

    @abstractmethod
    def entropy(self, key: Key) -> Array:
        """Return each row's entropy. Where it has no closed form, it is estimated from one sample."""

    def draw(self, key: Key) -> Draw:
        """Return what a soft value needs."""
        action = self.sample(key)
        return Draw(action, self.log_prob(action))

    @abstractmethod
    def target_entropy(self, given: float | None) -> Any:
        """Return the entropy that a soft policy aims for: the `given` one, or else the usual one."""


@dataclass(frozen=True)
class Categorical(Distribution):
    """The softmax of a network's outputs, over the actions that `mask` allows."""

    choices: Choices
    outputs: Array
    mask: Array | None = None

    @cached_property
    def logits(self) -> Array:
        """The outputs as `[batch, ..., head, choice]`, with minus infinity for an illegal choice."""
        return self.choices.heads(self.outputs, self.mask)

    @cached_property
    def log_probabilities(self) -> Array:
        """They have the shape of `logits`, and are finite."""
        return jax.nn.log_softmax(jnp.maximum(self.logits, _NEVER))

    def mode(self) -> Array:
        return self.choices.best(self.logits)

    def sample(self, key: Key, discrete_key: Key | None = None) -> Array:
        return self.choices.sample(self.logits, key if discrete_key is None else discrete_key)

    def log_prob(self, action: Array) -> Array:
        return self.choices.taken(self.log_probabilities, action).sum(-1)

    def entropy(self, key: Key) -> Array:
        return -(jnp.exp(self.log_probabilities) * self.log_probabilities).sum((-2, -1))

    def draw(self, key: Key) -> Draw:
        # Values are means over the heads, so the entropy is one too.
        probabilities = jnp.exp(self.log_probabilities)
        return Draw(self.outputs[:, :0], (probabilities * self.log_probabilities).sum(-1).mean(-1), probabilities)

    def target_entropy(self, given: float | None) -> Any:
        if given is not None:
            return given
        flat = jnp.zeros((1 if self.mask is None else len(self.mask), self.choices.size), jnp.float32)
        return _DISCRETE_ENTROPY * jax.nn.logsumexp(self.choices.heads(flat, self.mask), -1).mean()

    def uniform(self, draws: Array) -> Array:
        """Turn draws in [0, 1), of the actions' shape, into legal actions that are all equally likely."""
        return self.choices.space.legal_from_uniform(draws, self.mask)


@dataclass(frozen=True)
class Continuous(Distribution):
    """The base of the distributions around `tanh(mean)`."""

    mean: Array
    log_std: Any = None

    def mode(self) -> Array:
        return jnp.tanh(self.mean)

    def entropy(self, key: Key) -> Array:
        return -self.draw(key).log_prob

    def target_entropy(self, given: float | None) -> Any:
        return -self.mean.shape[-1] if given is None else given


class SquashedGaussian(Continuous):
    """The tanh of a Gaussian, as in SAC (Haarnoja et al., 2018)."""

    def draw(self, key: Key) -> Draw:
        return Draw(*gaussians.squashed_draw(self.mean, self.log_std, key))

    def sample(self, key: Key, discrete_key: Key | None = None) -> Array:
        return self.draw(key).continuous

    def log_prob(self, action: Array) -> Array:
        inside = 1 - jnp.finfo(jnp.float32).eps  # The density is not defined on the bounds.
        noise = (jnp.arctanh(jnp.clip(action, -inside, inside)) - self.mean) * jnp.exp(-self.log_std)
        return gaussians.squashed_sample(self.mean, self.log_std, noise)[1]


class ClippedGaussian(Continuous):
    """A Gaussian around `tanh(mean)`, as in AWAC and IQL. Its density is finite on the bounds, where logs often are."""

    def sample(self, key: Key, discrete_key: Key | None = None) -> Array:
        noise = jax.random.normal(key, self.mean.shape, self.mean.dtype)
        return gaussians.bounded_mean_sample(self.mean, self.log_std, noise)

    def log_prob(self, action: Array) -> Array:
        return gaussians.bounded_mean_log_prob(self.mean, self.log_std, action)


class Deterministic(Continuous):
    """Always `tanh(mean)`. Its `log_prob` is minus the mean squared error: a Gaussian's, but for a constant."""

    def sample(self, key: Key, discrete_key: Key | None = None) -> Array:
        return self.mode()

    def log_prob(self, action: Array) -> Array:
        return -((self.mode() - action) ** 2).mean(-1)

    def entropy(self, key: Key) -> Array:
        return jnp.full(len(self.mean), -math.inf)


@dataclass(frozen=True)
class Mixed(Distribution):
    """A discrete and a continuous part, which are independent."""

    space: ActionSpec
    discrete: Categorical
    continuous: Continuous

    def mode(self) -> Array:
        return self.space.join(self.discrete.mode(), self.continuous.mode())

    def sample(self, key: Key, discrete_key: Key | None = None) -> Array:
        discrete_key = jax.random.fold_in(key, 1) if discrete_key is None else discrete_key
        return self.space.join(self.discrete.sample(discrete_key), self.continuous.sample(key))

    def log_prob(self, action: Array) -> Array:
        discrete, continuous = self.space.split(action)
        return self.continuous.log_prob(continuous) + self.discrete.log_prob(discrete)

    def entropy(self, key: Key) -> Array:
        return self.continuous.entropy(key) + self.discrete.entropy(key)

    def draw(self, key: Key) -> Draw:
        continuous, discrete = self.continuous.draw(key), self.discrete.draw(key)
        return Draw(continuous.continuous, jnp.stack([continuous.log_prob, discrete.log_prob]), discrete.probabilities)

    def target_entropy(self, given: float | None) -> Any:
        return jnp.stack([self.continuous.target_entropy(given), self.discrete.target_entropy(None)])
