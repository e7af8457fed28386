"""A table's categories as one-hot features."""

from functools import cached_property

import jax.numpy as jnp
import numpy as np

from border_jax.core.types import Observation
from border_jax.spaces import Field, ObservationSpec
from border_jax.transforms.base import Carry, Transform


class OneHots(Transform):
    """Expands the codes under which categories are stored. As one-hot rows, those would fill the RAM."""

    @cached_property
    def output(self) -> ObservationSpec:
        fields = (
            Field(own.path, (sum(own.codes),), "float32", binary=True) if own.codes else own
            for own in self.observation.fields
        )
        return ObservationSpec(tuple(fields))

    def apply(self, state: None, carry: Carry, obs: Observation) -> tuple[Observation, Carry]:
        named = self.observation.parts_of(obs)
        for field in filter(lambda field: field.codes, self.observation.fields):
            one_hots = [named[field.name][:, i, None] == np.arange(count) for i, count in enumerate(field.codes)]
            named[field.name] = jnp.concatenate(one_hots, axis=-1).astype(np.float32)
        return self.output.from_parts(named), carry
