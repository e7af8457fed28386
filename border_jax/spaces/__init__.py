"""Between an environment's spaces and the arrays that replay and agents use.

The conversions take NumPy or `jax.numpy` as `xp`, and keep any leading axes.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from border_jax.spaces.action import ActionSpec, CategoricalActions
from border_jax.spaces.composite import MIXED, CompositeActions
from border_jax.spaces.continuous import ContinuousActions
from border_jax.spaces.discrete import DiscreteActions
from border_jax.spaces.extra import Extra
from border_jax.spaces.observation import MASK, VECTOR, Field, Masked, ObservationSpec
from border_jax.spaces.table import Table
from border_jax.spaces.team import Team

__all__ = [
    "MASK",
    "MIXED",
    "VECTOR",
    "ActionSpec",
    "CategoricalActions",
    "CompositeActions",
    "ContinuousActions",
    "DiscreteActions",
    "Extra",
    "Masked",
    "ObservationSpec",
    "Spec",
]


@dataclass(frozen=True)
class Spec:
    observation: ObservationSpec
    action: ActionSpec
    extras: Mapping[str, Extra] = field(default_factory=dict, hash=False)  # Only training has any.
    # When envs that cannot be told to do so start their next episode by themselves.
    autoreset: Literal["same step", "next step"] | None = field(default=None, compare=False)
    may_idle: bool = field(default=False, compare=False)  # Whether an env may sit a step out.
    # It is that of the env's episodes, where that is known.
    time_limit: int | None = field(default=None, compare=False)
    table: Table | None = field(default=None, compare=False)  # Its observations come from these columns.
    team: Team | None = field(default=None, compare=False)  # The learners, if the env has several agents.
    # For each cost that has a constraint, the most that an episode's total may be on average.
    limits: Mapping[str, float] = field(default_factory=dict, compare=False)

    @property
    def discrete(self) -> CategoricalActions:
        assert self.action.discrete
        return self.action.discrete

    @property
    def several(self) -> Team | None:
        """The team, if more than one agent learns."""
        return self.team if self.team and self.team.has_several else None

    @property
    def info_extras(self) -> dict[str, Extra]:
        """The extras that come from the env's info."""
        return {name: extra for name, extra in self.extras.items() if extra.info}

    @property
    def running_extras(self) -> dict[str, Extra]:
        return {name: extra for name, extra in self.extras.items() if extra.running}

    def fits(self, other: "Spec") -> bool:
        """Whether a policy for one works in the other. Spaces read off a dataset differ from its env's in type."""
        ours, theirs = (
            ([(field.name, field.size) for field in spec.observation.fields], spec.observation.frame_stack)
            for spec in (self, other)
        )
        return ours == theirs and self.action.fits(other.action)

    def to_dict(self) -> dict[str, Any]:
        def plain(items: Any) -> dict[str, Any]:
            return {key: value for key, value in items if value or key not in ("mask", "offset", "codes")}

        spaces: dict[str, Any] = {
            "observation": dataclasses.asdict(self.observation, dict_factory=plain),
            "action": self.action.to_dict(),
        }
        spaces |= {"team": dataclasses.asdict(self.team)} if self.team else {}
        spaces |= {"limits": [[*pair] for pair in self.limits.items()]} if self.limits else {}
        return spaces | ({"table": dataclasses.asdict(self.table)} if self.table else {})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Spec":
        def frozen(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

        stored = data["observation"]
        fields, mask = tuple(Field(**frozen(field)) for field in stored["fields"]), stored.get("mask")
        observation = ObservationSpec(fields, stored["frame_stack"], mask and Field(**frozen(mask)))
        table = Table.from_dict(data["table"]) if "table" in data else None
        team = Team(**frozen(data["team"])) if "team" in data else None
        return cls(
            observation,
            ActionSpec.from_dict(data["action"]),
            table=table,
            team=team,
            limits=dict(data.get("limits", ())),
        )

    def __str__(self) -> str:
        parts = self.observation.unmasked.split(self.observation.unmasked.zeros())
        seen = ", ".join(f"{name.rstrip('/')} {part.dtype}{list(part.shape)}" for name, part in parts.items())
        return f"observations: {seen}; actions: {self.action}{', masked' if self.observation.mask else ''}"
