"""Actions that are a Dict or a Tuple of others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError
from border_jax.spaces.action import ActionSpec, CategoricalActions
from border_jax.spaces.continuous import ContinuousActions
from border_jax.spaces.discrete import MultiDiscreteActions
from border_jax.utils.dotted import nested

MIXED = "mixed"
Path = tuple[str | int, ...]  # Text is a Dict's key, and a number a Tuple's place.


@dataclass(frozen=True)
class CompositeActions(ActionSpec):
    """Agents see one flat row: the index of each discrete dimension, and then the continuous ones within [-1, 1]."""

    kind, space, advice = "composite", (spaces.Dict, spaces.Tuple), "sac"

    paths: tuple[Path, ...]
    members: tuple[ActionSpec, ...]

    def __post_init__(self) -> None:
        """Accept the members and the paths as JSON has them too."""
        members = (ActionSpec.from_dict(own) if isinstance(own, dict) else own for own in self.members)
        object.__setattr__(self, "members", tuple(members))
        object.__setattr__(self, "paths", tuple(map(tuple, self.paths)))

    @classmethod
    def of_parts(cls, parts: Mapping[Path, ActionSpec]) -> Self:
        if len({_name(path) for path in parts}) < len(parts):
            raise ConfigError("two parts of the action have the same path; rename one")
        return cls(sum(part.size for part in parts.values()), tuple(parts), tuple(parts.values()))

    @classmethod
    def from_space(cls, space: Any) -> Self:
        return cls.of_parts(dict(_members(space, ())))

    def to_dict(self) -> dict[str, Any]:
        members = [member.to_dict() for member in self.members]
        return {"kind": self.kind, "size": self.size, "paths": self.paths, "members": members}

    @property
    def kind_for_agents(self) -> str:
        if self.discrete and self.n_continuous:
            return MIXED
        return (self.discrete or ContinuousActions).kind

    @cached_property
    def parts(self) -> Mapping[str, ActionSpec]:
        return dict(zip(map(_name, self.paths), self.members, strict=True))

    @cached_property
    def discrete(self) -> CategoricalActions | None:
        counts = [count for member in self.members if member.discrete for count in member.discrete.counts]
        return MultiDiscreteActions.from_space(spaces.MultiDiscrete(counts)) if counts else None

    @cached_property
    def n_continuous(self) -> int:
        return sum(member.n_continuous for member in self.members)

    @cached_property
    def _columns(self) -> dict[str, slice]:
        columns, start = {}, 0
        for name, part in sorted(self.parts.items(), key=lambda item: not item[1].discrete):
            columns[name] = slice(start, start := start + part.zeros().size)
        return columns

    def _of_each(self, actions: Any) -> dict[str, Any]:
        examples = {name: part.zeros() for name, part in self.parts.items()}
        return {
            name: actions[..., self._columns[name]].reshape(actions.shape[:-1] + zero.shape).astype(zero.dtype)
            for name, zero in examples.items()
        }

    def from_parts(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([parts[name].reshape(len(parts[name]), -1) for name in self._columns], axis=-1)

    def split(self, actions: Any) -> tuple[Any, Any]:
        at = actions.shape[-1] - self.n_continuous
        return actions[..., :at].astype(np.int32) if at else None, actions[..., at:].astype(np.float32)

    def join(self, discrete: Any, continuous: Any) -> Any:
        if not (self.discrete and self.n_continuous):
            return discrete if self.discrete else continuous
        return continuous.__array_namespace__().concatenate([discrete.astype(continuous.dtype), continuous], axis=-1)

    def named(self, action: Any) -> dict[str, Any]:
        return {_name(path): reduce(getitem, path, action) for path in self.paths}

    def from_named(self, named: Mapping[str, Any]) -> Any:
        return nested({path: named[_name(path)] for path in self.paths})

    def zeros(self) -> np.ndarray:
        return np.zeros(sum(part.zeros().size for part in self.members), np.float32 if self.n_continuous else np.int32)

    def from_uniform(self, draws: Any) -> Any:
        return self.legal_from_uniform(draws, None)

    def legal_from_uniform(self, draws: Any, mask: Any) -> Any:
        at = draws.shape[-1] - self.n_continuous
        return self.join(
            self.discrete and self.discrete.legal_from_uniform(draws[..., :at], mask), 2 * draws[..., at:] - 1
        )

    def to_env(self, action: Any, xp: Any = np) -> Any:
        return self.from_named({name: self.parts[name].to_env(own, xp) for name, own in self._of_each(action).items()})

    def from_env(self, actions: Any) -> np.ndarray:
        return self.from_parts({name: self.parts[name].from_env(own) for name, own in self.named(actions).items()})

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        return self.from_parts({name: self.parts[name].nearest(own) for name, own in self._of_each(actions).items()})

    def as_input(self, actions: Any) -> Any:
        inputs = [self.parts[name].as_input(own) for name, own in self._of_each(actions).items()]
        return actions.__array_namespace__().concatenate(inputs, axis=-1)

    def distance(self, actions: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Where there are choices, whether those differ."""
        ours, theirs = self.split(actions), self.split(others)
        if self.discrete:
            return super().distance(ours[0], theirs[0])
        pairs = zip(self.members, self._of_each(actions).values(), self._of_each(others).values(), strict=True)
        return np.linalg.norm([member.distance(*pair) for member, *pair in pairs], axis=0)

    def perturb(self, action: Any, noise: float, rng: np.random.Generator, mask: Any = None) -> Any:
        named, start = self.named(action), 0
        for name, part in self.parts.items():
            own = mask[start : (start := start + part.size)] if mask is not None and part.discrete else None
            named[name] = part.perturb(named[name], noise, rng, own)
        return self.from_named(named)

    def fits(self, other: ActionSpec) -> bool:
        return list(self.parts) == list(other.parts) and all(
            part.fits(other.parts[name]) for name, part in self.parts.items()
        )

    def __str__(self) -> str:
        return "{" + ", ".join(f"{name}: {part}" for name, part in self.parts.items()) + "}"


def _name(path: Path) -> str:
    return "/".join(map(str, path))


def _members(space: Any, path: Path) -> Iterator[tuple[Path, ActionSpec]]:
    where = f"at {_name(path)!r}, " if path else ""
    if not isinstance(space, CompositeActions.space):
        try:
            member = ActionSpec.of(space)
        except ConfigError as error:
            raise ConfigError(f"{where}{error}") from error
        if not (member.discrete or member.n_continuous):
            raise ConfigError(f"{where}the action space {space} cannot be a part of another")
        yield path, member
        return
    children = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
    if not children or (isinstance(space, spaces.Dict) and not all(isinstance(key, str) for key in children)):
        raise ConfigError(f"{where}the action space {space} should have parts, and a Dict text for its keys")
    for step, child in children.items():
        yield from _members(child, (*path, step))
