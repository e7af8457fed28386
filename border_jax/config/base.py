"""The one mechanism behind every config: a frozen dataclass whose annotations validate it."""

import dataclasses
import os
import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import Field
from pydantic_core import core_schema

from border_jax.config.convert import convert_field
from border_jax.config.yaml_io import ThreeZeros, format_yaml, read_yaml
from border_jax.errors import ConfigError, suggest
from border_jax.utils.files import write_text

CONFIG_VERSION = 1

Count = Annotated[int, Field(ge=1, lt=2**31)]
Natural = Annotated[int, Field(ge=0, lt=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
PathText = Annotated[
    str, Field(min_length=1), pydantic.BeforeValidator(lambda v: str(v) if isinstance(v, os.PathLike) else v)
]


# What a key has a bearing on. Only those of LEARNING are fixed for a run, and pooling ignores those of NOTHING.
LEARNING, SCORES, NOTHING = "learning", "scores", "nothing"


def affects(bearing: str, default: Any, **options: Any) -> Any:
    """A field that changes nothing of what is learned."""
    return dataclasses.field(default=default, metadata={"bearing": bearing}, **options)


@contextmanager
def within(section: str) -> Iterator[None]:
    """Put `section` in front of the key that a ConfigError names."""
    try:
        yield
    except ConfigError as error:
        raise error.under(section) from error.__cause__


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Name the file in a ConfigError."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from error.__cause__


@dataclass(frozen=True)
class Config:
    """Base of all configs. Subclass it as a frozen dataclass, and override `validate` to relate fields."""

    _shorthand: ClassVar[str | None] = None  # A bare string stands for this key.
    _renamed: ClassVar[Mapping[str, str]] = {}  # These are the keys of older layouts.
    _written: ClassVar[frozenset[str]]  # Each instance knows the keys that were not left to a default.

    def __new__(cls, /, *args: Any, **values: Any) -> Self:
        known = [field.name for field in _fields(cls)]
        for key in values:
            if key not in known:
                raise ConfigError(f"unknown key; {suggest(key, known)}", key)
        config, positional = super().__new__(cls), [field.name for field in _fields(cls) if not field.kw_only]
        return config._marked({*positional[: len(args)], *values})

    def _marked(self, written: Collection[str]) -> Self:
        object.__setattr__(self, "_written", frozenset(written))
        return self

    def __post_init__(self) -> None:
        for field in _fields(type(self)):
            with within(field.name):
                value = convert_field(type(self), field.name, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
        self.validate()

    def validate(self) -> None:
        """Raise ConfigError if the fields do not go together."""

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with other values.

        Args:
            **changes: The new values, by key.

        Raises:
            ConfigError: If a key is unknown, or a value is refused.
        """
        return dataclasses.replace(self, **changes)._marked(self._written | changes.keys())

    def with_defaults(self, /, **values: Any) -> Self:
        """Return a copy with other values, which do not count as written by the user."""
        return self.replace(**values)._marked(self._written)

    def written(self) -> set[str]:
        """The dotted keys that the user gave, with the sections that hold them."""
        inner = {f"{name}.{key}" for name, part in self._sections().items() for key in part.written()}
        return {*self._written, *inner}

    def as_written(self, keys: Collection[str], prefix: str = "") -> Self:
        """A copy in which, of the written keys, only those count."""
        parts = {name: part.as_written(keys, f"{prefix}{name}.") for name, part in self._sections().items()}
        return self.replace(**parts)._marked({name for name in self._written if prefix + name in keys})

    def _sections(self) -> dict[str, "Config"]:
        values = {field.name: getattr(self, field.name) for field in _fields(type(self))}
        return {name: value for name, value in values.items() if isinstance(value, Config)}

    @classmethod
    def code_named(cls, key: str, value: Any) -> list[str]:
        """The import paths that this value of that field would have run. Finding them imports nothing.

        The field's type decides, however the value is spelled: a bare string may be short for a whole target.
        """
        with within(key):
            return list(_code_in(convert_field(cls, key, value)))

    @classmethod
    def scope(cls) -> dict[str, str]:
        return {field.name: field.metadata.get("bearing", LEARNING) for field in _fields(cls)}

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        """Return the config that plain data describes.

        Args:
            data: A mapping of keys, as a YAML file has them.

        Raises:
            ConfigError: If a key is unknown, or a value is refused.
        """
        values = cls._as_mapping(data)
        for old, new in cls._renamed.items():
            if old in values and new in values:
                raise ConfigError(f"is the old name of {new}; keep one of the two", old)
        values = {cls._renamed.get(key, key): value for key, value in values.items()}
        cls.__new__(cls, **values)  # A misspelt key explains a missing one, so it is reported first.
        for field in _fields(cls):
            if field.name not in values and _default(field) is dataclasses.MISSING:
                raise ConfigError("is required", field.name)
        return cls(**values)

    @classmethod
    def _has_key(cls, name: str) -> bool:
        return any(field.name == name for field in _fields(cls))

    @classmethod
    def _as_mapping(cls, data: Any) -> dict[str, Any]:
        if isinstance(data, str) and cls._shorthand:
            return {cls._shorthand: data}
        if not isinstance(data, Mapping):
            raise ConfigError(f"should be keys and values, as in {{key: value}} or {{}}, got {reprlib.repr(data)}")
        known = {field.name for field in _fields(cls)}
        values: dict[str, Any] = {}
        for key, value in data.items():
            name = key if key in known else str(key).lower()
            if name in values:
                raise ConfigError("duplicate key; keep one", name)
            values[name] = value
        return values

    def to_dict(self) -> dict[str, Any]:
        """Return the config as plain data.

        A live Python object becomes `{live: its name}`, which does not load again.
        """
        return {field.name: as_plain_data(getattr(self, field.name)) for field in _fields(type(self))}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the config in a YAML file.

        Args:
            path: The file, of this version or an earlier one.

        Raises:
            ConfigError: If the file cannot be read, or is refused.
        """
        with reading(path):
            return cls.from_dict(migrate(read_yaml(Path(path).expanduser())))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the config as a YAML file.

        Args:
            path: The file to write.

        Raises:
            ConfigError: If the config holds a live Python object.
        """
        data = self.to_dict()
        refuse_live(data, "cannot be saved; name it as a target, `package.module:name`")
        write_text(Path(path), format_yaml({"version": CONFIG_VERSION, **data}))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls.from_dict(value)
        )


def _code_in(value: Any) -> Iterator[str]:
    if isinstance(value, Config):
        for field in _fields(type(value)):
            yield from value.code_named(field.name, getattr(value, field.name))
    elif isinstance(value, tuple):
        for entry in value:
            yield from _code_in(entry)


def migrate(data: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config in today's layout, less its version. A new version adds its step here."""
    versions = [value for key, value in data.items() if str(key).lower() == "version"]
    for version in versions:
        if str(version) not in (str(CONFIG_VERSION), f"{CONFIG_VERSION}.0"):
            advice = f"this release reads version {CONFIG_VERSION}; upgrade border-jax for a newer one"
            raise ConfigError(f"is {reprlib.repr(version)}, but {advice}", "version")
    return {key: value for key, value in data.items() if str(key).lower() != "version"}


def refuse_live(data: Any, consequence: str, key: str = "") -> None:
    """Raise if the result of `to_dict` stands for a live Python object anywhere."""
    if isinstance(data, dict) and set(data) == {"live"}:
        raise ConfigError(f"is a live Python object ({data['live']}), which {consequence}", key)
    if isinstance(data, dict | list):
        for name, value in data.items() if isinstance(data, dict) else enumerate(data):
            refuse_live(value, consequence, f"{key}.{name}" if key else str(name))


def _fields(cls: type) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(cls) if field.init]


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def as_plain_data(value: Any) -> Any:
    if isinstance(value, Config):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {key: as_plain_data(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return [as_plain_data(entry) for entry in value]
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, ThreeZeros):
        return float(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    return {"live": getattr(value, "__qualname__", type(value).__qualname__)}
