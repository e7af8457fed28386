"""Between an environment's spaces and the arrays that replay and agents use.

The conversions take NumPy or `jax.numpy` as `xp`, and keep any leading axes.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from border_jax.spaces.action import ActionSpec
from border_jax.spaces.observation import VECTOR, Field, ObservationSpec

__all__ = ["VECTOR", "ActionSpec", "ObservationSpec", "Spec"]


@dataclass(frozen=True)
class Spec:
    observation: ObservationSpec
    action: ActionSpec

    def fits(self, other: "Spec") -> bool:
        """Whether a policy for one works in the other. Spaces read off a dataset differ from its env's in type."""

        def essentials(spec: Spec) -> tuple[Any, ...]:
            fields = [(field.name, field.size) for field in spec.observation.fields]
            return (
                fields,
                spec.observation.frame_stack,
                spec.action.size,
                spec.action.start,
                spec.action.discrete,
            )

        bounds = [np.array([spec.action.low, spec.action.high]) for spec in (self, other)]
        return essentials(self) == essentials(other) and np.allclose(bounds[0], bounds[1], rtol=0.01)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Spec":
        def frozen(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

        fields = tuple(Field(**frozen(field)) for field in data["observation"]["fields"])
        return cls(ObservationSpec(fields, data["observation"]["frame_stack"]), ActionSpec(**frozen(data["action"])))

    def __str__(self) -> str:
        parts = self.observation.split(self.observation.zeros())
        seen = ", ".join(f"{name.rstrip('/')} {part.dtype}{list(part.shape)}" for name, part in parts.items())
        action = self.action
        bounds = f"Box{list(action.shape)} within {min(action.low, default=0):g}..{max(action.high, default=0):g}"
        return f"observations: {seen}; actions: {f'Discrete({action.size})' if action.discrete else bounds}"
