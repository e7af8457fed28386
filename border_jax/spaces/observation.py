"""Observations: from any nesting of spaces to one vector and some images."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError, suggest

VECTOR = "vector"
_MIN_IMAGE_SIDE = 5
_MIN_GREY_IMAGE_SIDE = 36


@dataclass(frozen=True)
class Field:
    """One array of a possibly nested observation."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str  # as stored: uint8 or float32
    categories: tuple[int, ...] = ()  # of each discrete entry, which becomes one-hot
    starts: tuple[int, ...] = ()
    image: str | None = None  # the order of its axes: hw, hwc or chw
    scale: float = 1.0

    @property
    def size(self) -> int:
        return sum(self.categories) or math.prod(self.shape)

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    def pick(self, observation: Any) -> Any:
        try:
            for step in self.path:
                observation = observation[step]
        except (LookupError, TypeError):
            raise ValueError(f"the observation has no{self._label}, but its space has") from None
        return observation

    def encode(self, value: Any, xp: Any = np) -> Any:
        """A copy of `value`, since environments may change their arrays in place."""
        value = xp.array(value, dtype=np.int32 if self.categories else self.dtype)
        n_leading = value.ndim - len(self.shape)
        if n_leading < 0 or value.shape[n_leading:] != self.shape:
            raise ValueError(f"observation{self._label} has shape {value.shape}, but its space has {self.shape}")
        if self.image or (len(self.shape) == 1 and not self.categories):
            return value
        value = value.reshape(*value.shape[:n_leading], math.prod(self.shape))
        if not self.categories:
            return value
        value = value - np.array(self.starts, np.int32)
        if xp is np and ((value < 0) | (value >= self.categories)).any():
            raise ValueError(f"observation{self._label} is outside its discrete space")
        one_hot = [value[..., i, None] == np.arange(n) for i, n in enumerate(self.categories)]
        return xp.concatenate(one_hot, axis=-1).astype(self.dtype)

    @property
    def _label(self) -> str:
        return f" {self.name!r}" if self.path else ""


def _box_field(space: spaces.Box, path: tuple[str | int, ...]) -> Field:
    shape = tuple(map(int, space.shape))
    dtype = "uint8" if space.dtype in (np.uint8, np.bool_) else "float32"
    image = None
    if len(shape) == 3 and sorted(shape)[1] >= _MIN_IMAGE_SIDE:
        image = "chw" if shape[0] < min(shape[1:]) else "hwc"
        image = image if min(shape[1:] if image == "chw" else shape[:2]) >= _MIN_IMAGE_SIDE else None
    elif len(shape) == 2 and min(shape) >= _MIN_GREY_IMAGE_SIDE:
        image = "hw"
    return Field(path, shape, dtype, image=image, scale=1 / 255 if image and space.high.max() == 255 else 1.0)


def _fields(space: spaces.Space[Any], path: tuple[str | int, ...]) -> Iterator[Field]:
    if isinstance(space, spaces.Box):
        yield _box_field(space, path)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        starts = np.ravel(space.start).tolist()
        yield Field(path, counts.shape, "uint8", tuple(counts.ravel().tolist()), tuple(starts))
    elif isinstance(space, spaces.MultiBinary):
        yield Field(path, tuple(map(int, space.shape)), "uint8")
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        children = sorted(space.items()) if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for step, child in children:
            yield from _fields(child, (*path, step))
    else:
        where = f" at {'/'.join(map(str, path))!r}" if path else ""
        raise ConfigError(
            f"the observation space {type(space).__name__}{where} is not supported; use Box, Discrete, "
            "MultiDiscrete, MultiBinary, Tuple or Dict, or leave it out with obs_keys"
        )


@dataclass(frozen=True)
class ObservationSpec:
    """Each image stays an array of its own, and all else shares one vector, in which `named` finds it again."""

    fields: tuple[Field, ...]
    frame_stack: int = 1

    @classmethod
    def of(
        cls, space: spaces.Space[Any], obs_keys: Sequence[str] | None = None, frame_stack: int = 1
    ) -> "ObservationSpec":
        if obs_keys is not None:
            if not isinstance(space, spaces.Dict):
                raise ConfigError(f"needs a Dict observation, not {type(space).__name__}", "obs_keys")
            for key in obs_keys:
                if key not in space.spaces:
                    raise ConfigError(f"the observation has no {key!r}; {suggest(key, space.keys())}", "obs_keys")
            found = [field for key in obs_keys for field in _fields(space[key], (key,))]
        else:
            found = list(_fields(space, ()))
        if not any(field.size for field in found):
            raise ConfigError("the observation is empty", "obs_keys" if obs_keys is not None else "")
        return cls(tuple(found), frame_stack)

    @cached_property
    def parts(self) -> dict[str, tuple[Field, ...]]:
        vector = tuple(field for field in self.fields if not field.image)
        images = {f"image/{field.name}": (field,) for field in self.fields if field.image}
        return {**images, VECTOR: vector} if vector else dict(images)

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return (self.frame_stack,) if self.frame_stack > 1 else ()

    def join(self, parts: Mapping[str, Any]) -> Any:
        return next(iter(parts.values())) if len(parts) == 1 else dict(parts)

    def split(self, observation: Any) -> dict[str, Any]:
        return dict.fromkeys(self.parts, observation) if len(self.parts) == 1 else dict(observation)

    def named(self, observation: Any) -> dict[str, Any]:
        """The fields of stored observations, by their path in the env's, as in `achieved_goal` or `arm/0`.

        Each is flat, or one-hot, unless it is an image. For NumPy arrays they are views.
        """
        found = {}
        for name, part in self.split(observation).items():
            offset = 0
            for field in self.parts[name]:
                found[field.name] = part if field.image else part[..., offset : offset + field.size]
                offset += field.size
        return found

    def parts_of(self, inputs: Any) -> dict[str, Any]:
        """As `named`, for the batches that agents and networks get. A stack's frames lie end to end."""
        parts = self.split(inputs)
        if VECTOR in parts:
            parts[VECTOR] = parts[VECTOR].reshape(len(parts[VECTOR]), self.frame_stack, -1)
        named = self.named(self.join(parts))
        return {name: part if part.ndim == 4 else part.reshape(len(part), -1) for name, part in named.items()}

    def with_parts(self, inputs: Any, changes: Mapping[str, Any]) -> Any:
        """Such a batch, with other values for some of its parts."""
        named = self.parts_of(inputs)
        for name in changes.keys() - named.keys():
            raise ConfigError(f"the observation has no {name!r}; {suggest(name, named)}")
        named, parts = named | dict(changes), self.split(inputs)
        for name, fields in self.parts.items():
            own, xp = [named[field.name] for field in fields], parts[name].__array_namespace__()
            if name == VECTOR:
                frames = xp.concatenate([part.reshape(len(part), self.frame_stack, -1) for part in own], axis=-1)
                own = [frames.reshape(len(frames), -1)]
            parts[name] = own[0]
        return self.join(parts)

    def encode(self, observation: Any, xp: Any = np) -> Any:
        if len(self.fields) == 1:
            return self.fields[0].encode(self.fields[0].pick(observation), xp)
        return self.join(
            {
                name: xp.concatenate([field.encode(field.pick(observation), xp) for field in fields], axis=-1)
                for name, fields in self.parts.items()
            }
        )

    def zeros(self) -> Any:
        """One encoded observation."""
        parts = {}
        for name, fields in self.parts.items():
            shape = (sum(field.size for field in fields),) if name == VECTOR else fields[0].shape
            parts[name] = np.zeros((*self.stack_shape, *shape), np.result_type(*(f.dtype for f in fields)))
        return self.join(parts)

    def network_input(self, observations: Any) -> Any:
        """A batch in float32: the vector flat, images scaled with their channels last, stacks merged into both."""
        parts = {}
        for name, part in self.split(observations).items():
            field, size = self.parts[name][0], len(part)
            if name == VECTOR:
                parts[name] = part.reshape(size, -1).astype(np.float32)
                continue
            if field.image == "hwc":
                height, width, channels = field.shape
                part = part.reshape(size, self.frame_stack, height, width, channels).transpose(0, 2, 3, 1, 4)
            else:
                height, width = field.shape[-2:]
                part = part.reshape(size, -1, height, width).transpose(0, 2, 3, 1)
            parts[name] = part.reshape(size, height, width, -1).astype(np.float32) * field.scale
        return self.join(parts)
