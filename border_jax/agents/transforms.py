"""What stands between replay and an agent's update. Each transform is one link, and knows nothing of the others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.reward_scale import RewardScale
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.nn.augment import shift
from border_jax.nn.normalizer import Normalizer, faded, floored_deviation, moments, relative_deviation
from border_jax.spaces import VECTOR, Field, ObservationSpec

_AUGMENT = 2**30 + 1  # folded into a key, beyond any split of it
_RETURNS_WITHIN = 5.0
_IN_REWARD_UNITS = ("q_value", "advantage")

Updated = tuple[dict[str, PyTree], UpdateInfo]  # the new states by name, from this link to the agent's `models`


class Link(NamedTuple):
    """What a transform's update gets beside the batch."""

    key: Key
    reduce: Reduce
    typical: Observation  # uniformly drawn ones, where the batch's are not
    onward: Callable[[Batch, Key], Updated]  # the rest of the chain


class Transform:
    name: ClassVar[str]  # of its state, in the agent's and the policy's

    def init(self, key: Key) -> PyTree:
        return None

    def for_policy(self, state: Any) -> PyTree:
        return state

    def apply(self, part: Any, obs: Observation) -> Observation:
        """When acting, with what `for_policy` gave."""
        return obs

    def update(self, state: Any, batch: Batch, link: Link) -> Updated:
        raise NotImplementedError


class ScaleRewards(Transform):
    """Divides them by the spread of the discounted return (Lee et al., 2025). Values are reported undivided."""

    name = "reward_scale"

    def init(self, key: Key) -> RewardScale:
        return RewardScale.empty()

    @staticmethod
    def divisor(state: RewardScale) -> Array:
        return state.divisor(_RETURNS_WITHIN)

    def update(self, state: RewardScale, batch: Batch, link: Link) -> Updated:
        state = state.updated(batch, link.reduce)
        states, info = link.onward(batch._replace(reward=batch.reward / self.divisor(state)), link.key)
        metrics = {name: x * self.divisor(state) if name in _IN_REWARD_UNITS else x for name, x in info.metrics.items()}
        return states | {self.name: state}, info._replace(metrics=metrics)


@dataclass(frozen=True)
class Standardise(Transform):
    """The statistics come from batches rather than from collecting: one rule then serves every source of data."""

    name = "normalizer"

    observation: ObservationSpec
    everything: bool  # one-hot parts too, with absolute floors
    learns: bool  # false where a dataset has given the statistics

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
        deviation = (floored_deviation if self.everything else relative_deviation)(mean, variance, xp)
        if not self.chosen.all():
            mean, deviation = xp.where(self.chosen, mean, 0), xp.where(self.chosen, deviation, 1)
        return Normalizer(mean, variance, n_batches, deviation)

    def init(self, key: Key) -> Normalizer:
        zeros = jnp.zeros(len(self.chosen), jnp.float32)
        return self.of_moments(zeros, zeros + self.everything, jnp.zeros((), jnp.float32))

    def apply(self, part: Normalizer, obs: Observation) -> Observation:
        parts = self.observation.split(obs)
        return self.observation.join(parts | {VECTOR: part(parts[VECTOR])})

    def update(self, state: Normalizer, batch: Batch, link: Link) -> Updated:
        if self.learns:
            vectors = self.observation.split(batch.obs if link.typical is None else link.typical)[VECTOR]
            state = self.of_moments(*faded(state, *moments(vectors, link.reduce)))
        batch = batch._replace(obs=self.apply(state, batch.obs), next_obs=self.apply(state, batch.next_obs))
        states, info = link.onward(batch, link.key)
        return states | {self.name: state}, info


class ShiftImages(Transform):
    name = "augment"

    def update(self, state: None, batch: Batch, link: Link) -> Updated:
        obs, next_obs = shift((batch.obs, batch.next_obs), jax.random.fold_in(link.key, _AUGMENT))
        return link.onward(batch._replace(obs=obs, next_obs=next_obs), link.key)


@dataclass(frozen=True)
class OneHots(Transform):
    """A table's categories are stored as codes, since as one-hot rows they would fill the memory."""

    name = "one_hots"

    observation: ObservationSpec

    @property
    def expanded(self) -> ObservationSpec:
        fields = (
            Field(own.path, (sum(own.codes),), "float32", binary=True) if own.codes else own
            for own in self.observation.fields
        )
        return ObservationSpec(tuple(fields))

    def apply(self, part: None, obs: Observation) -> Observation:
        named = self.observation.parts_of(obs)
        for field in filter(lambda field: field.codes, self.observation.fields):
            one_hots = [named[field.name][:, i, None] == np.arange(count) for i, count in enumerate(field.codes)]
            named[field.name] = jnp.concatenate(one_hots, axis=-1).astype(np.float32)
        return self.expanded.from_parts(named)

    def update(self, state: None, batch: Batch, link: Link) -> Updated:
        return link.onward(
            batch._replace(obs=self.apply(None, batch.obs), next_obs=self.apply(None, batch.next_obs)), link.key
        )
