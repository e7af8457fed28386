"""Observations in any units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Batch, Key, Observation
from border_jax.nn.normalizer import Normalizer, faded, floored_deviation, moments, relative_deviation, robustly_faded
from border_jax.spaces import VECTOR, ObservationSpec
from border_jax.transforms.base import Carry, Link, Transform


@dataclass(frozen=True)
class Standardise(Transform):
    """Gives each feature a mean of 0 and a deviation of 1.

    The statistics come from batches rather than from collecting, so one rule serves every source of data.

    Attributes:
        everything: Whether it scales one-hot parts too, with absolute floors.
        learns: False where a dataset has given the statistics.
        robust: Whether its statistics ignore wild values, and it squashes those by a logarithm.
    """

    name = "normalizer"

    everything: bool
    learns: bool
    robust: bool = False

    @property
    def output(self) -> ObservationSpec:
        return self.observation

    @cached_property
    def chosen(self) -> np.ndarray:
        """Which entries of the vector it scales."""
        fields = self.observation.parts[VECTOR]
        frame = np.repeat(
            [(self.everything and not field.codes) or field.is_quantity for field in fields],
            [field.size for field in fields],
        )
        return np.tile(frame, self.observation.frame_stack)

    def of_moments(self, mean: Any, variance: Any, n_batches: Any, xp: Any = jnp) -> Normalizer:
        """Return the state that has those statistics."""
        deviation = (floored_deviation if self.everything else relative_deviation)(mean, variance, xp)
        if not self.chosen.all():
            mean, deviation = xp.where(self.chosen, mean, 0), xp.where(self.chosen, deviation, 1)
        return Normalizer(mean, variance, n_batches, deviation)

    def init(self, key: Key) -> Normalizer:
        zeros = jnp.zeros(len(self.chosen), jnp.float32)
        return self.of_moments(zeros, zeros + self.everything, jnp.zeros((), jnp.float32))

    def apply(self, state: Normalizer, carry: Carry, obs: Observation) -> tuple[Observation, Carry]:
        parts = self.observation.split(obs)
        return self.observation.join(parts | {VECTOR: state(parts[VECTOR], self.robust)}), carry

    def fit(self, state: Normalizer, batch: Batch, link: Link) -> Normalizer:
        if not self.learns:
            return state
        obs = batch.obs if link.uniform_obs is None else link.as_seen(link.uniform_obs)
        vectors = self.observation.split(obs)[VECTOR]
        if self.robust:
            return link.now_and_then(lambda old: self.of_moments(*robustly_faded(old, vectors, link.reduce)), state)
        return self.of_moments(*faded(state, *moments(vectors, link.reduce)))
