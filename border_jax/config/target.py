"""Naming a user's class or function in a config."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import pydantic

from border_jax.config.base import Config
from border_jax.errors import ConfigError
from border_jax.utils.secrets import scrubbed, with_secrets


def import_object(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        advice = "install it, run this in the folder that holds it, or add that folder to PYTHONPATH"
        raise ConfigError(f"cannot import {name!r} ({error}); {advice}") from error
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"cannot import {name!r} ({error}); the form is package.module:name") from error


@dataclass(frozen=True)
class Target(Config):
    """A callable by its import path, and the keyword arguments to call it with."""

    _shorthand = "target"

    target: str
    kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def code_named(cls, key: str, value: Any) -> list[str]:
        return [value] if key == "target" else []

    def __call__(self, *args: Any, **defaults: Any) -> Any:
        """Call it. `defaults` fill the parameters of those names that `kwargs` leaves open."""
        factory, kwargs = import_object(self.target), with_secrets(self.kwargs)
        try:
            accepted = inspect.signature(factory).parameters
            offered = {name: value for name, value in defaults.items() if name in accepted}
            return factory(*args, **(offered | kwargs))
        except (TypeError, ValueError, AssertionError) as error:
            raise ConfigError(scrubbed(f"calling {self.target} with {self.kwargs} failed: {error}")) from error


def _target_or_live(value: Any) -> Any:
    if isinstance(value, str | Mapping):
        return Target.from_dict(value)
    if isinstance(value, int | float | list):
        raise ConfigError(f"should be {{target: package.module:name, kwargs: {{}}}}, got {value!r}")
    return value


TargetOrLive = Annotated[Any, pydantic.PlainValidator(_target_or_live)]
