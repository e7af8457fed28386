"""Between an environment's spaces and the arrays that replay and agents use.

The conversions take NumPy or `jax.numpy` as `xp`, and keep any leading axes.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from border_jax.spaces.action import ActionSpec, ContinuousActions, DiscreteActions
from border_jax.spaces.extra import Extra
from border_jax.spaces.observation import VECTOR, Field, ObservationSpec

__all__ = ["VECTOR", "ActionSpec", "ContinuousActions", "DiscreteActions", "Extra", "ObservationSpec", "Spec"]


@dataclass(frozen=True)
class Spec:
    observation: ObservationSpec
    action: ActionSpec
    extras: Mapping[str, Extra] = field(default_factory=dict, hash=False)  # in training; a policy needs none

    @property
    def info_extras(self) -> dict[str, Extra]:
        """Those that come from the env."""
        return {name: extra for name, extra in self.extras.items() if extra.info}

    def fits(self, other: "Spec") -> bool:
        """Whether a policy for one works in the other. Spaces read off a dataset differ from its env's in type."""
        ours, theirs = (
            ([(field.name, field.size) for field in spec.observation.fields], spec.observation.frame_stack)
            for spec in (self, other)
        )
        return ours == theirs and self.action.fits(other.action)

    def to_dict(self) -> dict[str, Any]:
        return {"observation": dataclasses.asdict(self.observation), "action": self.action.to_dict()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Spec":
        def frozen(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

        fields = tuple(Field(**frozen(field)) for field in data["observation"]["fields"])
        return cls(ObservationSpec(fields, data["observation"]["frame_stack"]), ActionSpec.from_dict(data["action"]))

    def __str__(self) -> str:
        parts = self.observation.split(self.observation.zeros())
        seen = ", ".join(f"{name.rstrip('/')} {part.dtype}{list(part.shape)}" for name, part in parts.items())
        return f"observations: {seen}; actions: {self.action}"
