"""Observations: from any nesting of spaces to one vector and some images."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from border_jax.errors import ConfigError, suggest
from border_jax.utils.dotted import nested

VECTOR, MASK = "vector", "@mask"
_FAR = 2**12
_EXACT_INTEGERS = 2**24
_MIN_IMAGE_SIDE = 5
_MIN_GREY_IMAGE_SIDE = 36


class Masked(NamedTuple):
    """An env's observation, with the legal actions that it gave elsewhere.

    Attributes:
        observation: The observation itself.
        mask: For each discrete action, whether it is legal.
    """

    observation: Any
    mask: Any


def changes_in_cast(value: Any, dtype: Any, xp: Any = np) -> Any:
    """A plain False where the types alone tell."""
    value = xp.asarray(value)
    if np.dtype(dtype).kind == "f" or np.can_cast(value.dtype, dtype):
        return False
    with np.errstate(invalid="ignore"):
        return (value.astype(dtype) != value).any()


def far_from_zero(low: Any, high: Any) -> Any:
    """`low`, where float32 would lose much of a variation up to `high`, as that of Unix times; else 0."""
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    return np.where((high > low) & (np.abs(low) > _FAR * (high - low)), low, 0.0)


@dataclass(frozen=True)
class Field:
    """One array of a possibly nested observation."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str  # It is stored as uint8 or float32.
    categories: tuple[int, ...] = ()  # Each discrete entry has so many, and becomes one-hot.
    starts: tuple[int, ...] = ()
    image: str | None = None  # These are its axes, such as hw, hwc or chw. Those of a stack count as channels.
    scale: float = 1.0
    binary: bool = dataclasses.field(default=False, compare=False)
    # It is taken away before the cast to float32.
    offset: tuple[float, ...] = dataclasses.field(default=(), compare=False)
    codes: tuple[int, ...] = ()  # Its entries are indices below these, or -1, which become one-hot only in a batch.

    @property
    def is_quantity(self) -> bool:
        return not (self.image or self.categories or self.binary or self.codes)

    @property
    def size(self) -> int:
        return sum(self.categories) or math.prod(self.shape)

    @property
    def sides(self) -> tuple[int, ...]:
        """An image's height and width."""
        assert self.image
        return self.shape[self.image.index("h") :][:2]

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def cast(self) -> str:
        """What the env's values become first."""
        return "int32" if self.categories else self.dtype

    def pick(self, observation: Any) -> Any:
        try:
            for step in self.path:
                observation = observation[step]
        except (LookupError, TypeError):
            raise ValueError(f"the observation has no{self._label}, but its space has") from None
        return observation

    def encode(self, value: Any, xp: Any = np) -> Any:
        """A copy of `value`, since environments may change their arrays in place."""
        if self.offset and xp is np and np.shape(value)[np.ndim(value) - len(self.shape) :] == self.shape:
            value = np.asarray(value, np.float64) - np.reshape(self.offset, self.shape)
        value = xp.array(value, dtype=self.cast)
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

    def decode(self, stored: Any, xp: Any = np) -> Any:
        """The inverse of `encode`."""
        leading = stored.shape[: stored.ndim - (len(self.shape) if self.image else 1)]
        if self.categories:
            one_hots = xp.split(stored, np.cumsum(self.categories)[:-1], axis=-1)
            stored = xp.stack([one_hot.argmax(-1) for one_hot in one_hots], -1) + np.array(self.starts, np.int32)
        return (stored + np.array(self.offset) if self.offset else stored).reshape(leading + self.shape)

    def around(self, values: np.ndarray) -> "Field":
        """Return the field with the offset that such a batch needs."""
        low, high = values.min(0).ravel(), values.max(0).ravel()
        # A large feature that has not moved yet may do so later, by less than float32 could show.
        offset = np.where((low == high) & (np.abs(low) > _EXACT_INTEGERS), low, far_from_zero(low, high))
        return replace(self, offset=tuple(offset.tolist())) if self.is_quantity and offset.any() else self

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
    elif len(shape) > 3:
        at = int(np.argmax(np.minimum(shape[:-1], shape[1:])))
        if min(shape[at : at + 2]) > max(_MIN_IMAGE_SIDE - 1, *shape[:at], *shape[at + 2 :]):
            image = "c" * at + "hw" + "c" * (len(shape) - at - 2)
    scale = 1 / 255 if image and space.high.max() == 255 else 1.0
    return Field(path, shape, dtype, image=image, scale=scale, binary=space.dtype == np.bool_)


def _by_key(space: spaces.Dict) -> list[tuple[Any, Any]]:
    """Keys name the parts in checkpoints, datasets and ONNX."""
    keys: list[Any] = list(space.spaces)
    if all(isinstance(key, int | np.integer) for key in keys):
        return [(int(key), space[key]) for key in sorted(keys)]
    if not all(isinstance(key, str) for key in keys):
        raise ConfigError(f"the observation's keys {keys} should be all text, or all whole numbers")
    return [(key, space[key]) for key in sorted(keys)]


def flat_mask(mask: Any, size: int, xp: Any = np) -> Any:
    """The dimensions' masks end to end. Gymnasium has an array for each dimension."""
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        parts = [flat_mask(part, size, xp) for part in mask]
        if parts[0].ndim and parts[0].shape[-1] != size:  # Otherwise they are a batch.
            return xp.concatenate(parts, axis=-1)
        mask = parts
    mask = xp.asarray(mask)
    by_rows = mask.ndim > 1 and mask.shape[-1] != size and math.prod(mask.shape[-2:]) == size
    return mask.reshape(*mask.shape[:-2], size) if by_rows else mask


def _fields(space: spaces.Space[Any], path: tuple[str | int, ...]) -> Iterator[Field]:
    if isinstance(space, spaces.Box):
        yield _box_field(space, path)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        starts = np.ravel(space.start).tolist()
        yield Field(path, counts.shape, "uint8", tuple(counts.ravel().tolist()), tuple(starts))
    elif isinstance(space, spaces.MultiBinary):
        yield Field(path, tuple(map(int, space.shape)), "uint8", binary=True)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        children = _by_key(space) if isinstance(space, spaces.Dict) else enumerate(space.spaces)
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
    """Describes observations. Each image stays an array of its own, and all else shares one vector."""

    fields: tuple[Field, ...]
    frame_stack: int = 1
    # It is a part of its own, which no network sees. It has a path if it is in the observation.
    mask: Field | None = None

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
        if len(names := [field.name for field in found]) > len(set(names)):
            raise ConfigError(f"two parts of the observation have the path {max(names, key=names.count)!r}; rename one")
        return cls(tuple(found), frame_stack)

    @property
    def has_image(self) -> bool:
        return any(field.image for field in self.fields)

    @cached_property
    def parts(self) -> dict[str, tuple[Field, ...]]:
        vector = tuple(field for field in self.fields if not field.image)
        images = {f"image/{field.name}": (field,) for field in self.fields if field.image}
        others = {VECTOR: vector, MASK: (self.mask,) if self.mask else ()}
        return images | {name: fields for name, fields in others.items() if fields}

    @cached_property
    def unmasked(self) -> "ObservationSpec":
        return replace(self, mask=None)

    def as_stored(self, stored: "ObservationSpec") -> "ObservationSpec":
        """Return the spec with that run's offsets. One that took a stack of images for a vector goes on so."""
        flat = (replace(field, image=None, scale=1.0) if len(field.shape) > 3 else field for field in self.fields)
        if stored != self:
            return stored if replace(self, fields=tuple(flat)) == stored else self
        pairs = zip(self.fields, stored.fields, strict=True)
        return replace(self, fields=tuple(replace(own, offset=theirs.offset) for own, theirs in pairs))

    def decode(self, observations: Any) -> Any:
        """Stored observations, nested as the env gave them."""
        named = self.named(observations)
        return nested({field.path: field.decode(named[field.name]) for field in self.fields})

    def without_mask(self, observations: Any) -> tuple[Any, Any]:
        """Stored observations as those of `unmasked`, and their masks, if any."""
        if not self.mask:
            return observations, None
        parts = self.split(observations)
        masks = parts.pop(MASK)
        return self.join(parts), (masks[..., -1, :] if self.stack_shape else masks) != 0

    def only(self, keys: Sequence[str]) -> "ObservationSpec":
        """Return the spec of those keys of a Dict."""
        known = {str(field.path[0]) for field in self.fields if field.path}
        if not known:
            raise ConfigError("needs a Dict observation")
        for key in set(keys) - known:
            raise ConfigError(f"the observation has no {key!r}; {suggest(key, known)}")
        return replace(self, fields=tuple(field for field in self.fields if str(field.path[0]) in keys))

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
                own = part if field.image else part[..., offset : offset + field.size]
                found[MASK if name == MASK else field.name] = own
                offset += field.size
        return found

    def from_named(self, named: Mapping[str, Any], xp: Any = np) -> Any:
        """The inverse of `named`."""
        own = {
            name: [MASK] if name == MASK else [field.name for field in fields] for name, fields in self.parts.items()
        }
        return self.join({name: xp.concatenate([named[key] for key in keys], axis=-1) for name, keys in own.items()})

    def parts_of(self, inputs: Any) -> dict[str, Any]:
        """Return the fields by their paths, for the batches that agents and networks get.

        A stack's frames lie end to end.
        """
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
        return self.from_parts(named | dict(changes))

    def from_parts(self, named: Mapping[str, Any]) -> Any:
        """The inverse of `parts_of`. Parts that it does not have are left out."""
        parts = {}
        for name, fields in self.parts.items():
            own = [named[field.name] for field in fields]
            if name == VECTOR:
                xp = next((part for part in own if not isinstance(part, np.ndarray)), own[0]).__array_namespace__()
                frames = xp.concatenate([part.reshape(len(part), self.frame_stack, -1) for part in own], axis=-1)
                own = [frames.reshape(len(frames), -1)]
            parts[name] = own[0]
        return self.join(parts)

    def encode(self, observation: Any, xp: Any = np) -> Any:
        if self.mask:
            given = observation if isinstance(observation, Masked) else (observation, self.mask.pick(observation))
            parts = self.unmasked.split(self.unmasked.encode(given[0], xp))
            return parts | {MASK: self._encode_mask(flat_mask(given[1], self.mask.size, xp), xp)}
        if len(self.fields) == 1:
            return self.fields[0].encode(self.fields[0].pick(observation), xp)
        return self.join(
            {
                name: xp.concatenate([field.encode(field.pick(observation), xp) for field in fields], axis=-1)
                for name, fields in self.parts.items()
            }
        )

    def _encode_mask(self, mask: Any, xp: Any) -> Any:
        assert self.mask
        if mask.shape[-1:] != self.mask.shape:
            raise ValueError(f"the action mask has shape {mask.shape}, but the actions need {self.mask.shape}")
        if xp is np and mask.dtype != bool and ((mask != 0) & (mask != 1)).any():
            raise ValueError("the action mask should hold true or 1 for a legal action, and else false or 0")
        return (mask != 0).astype(np.uint8)

    @cached_property
    def _integer_fields(self) -> list[Field]:
        return [field for field in self.fields if field.cast != "float32"]

    def lost_in_encoding(self, observation: Any, xp: Any = np) -> Any:
        """Whether it has a value that the integers of its space cannot hold."""
        observation, lost = observation.observation if isinstance(observation, Masked) else observation, False
        for field in self._integer_fields:
            lost |= changes_in_cast(field.pick(observation), field.cast, xp)
        return lost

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
            assert field.image
            height, width, *after = field.shape[field.image.index("h") :]
            part = part.reshape(size, -1, height, width, math.prod(after)).transpose(0, 2, 3, 1, 4)
            parts[name] = part.reshape(size, height, width, -1).astype(np.float32) * field.scale
        return self.join(parts)
