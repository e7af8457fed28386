"""From what a user gave as `network`, `critic_network` or `encoder` to a linen module."""

import inspect
import sys
from typing import Any

import flax.linen as nn

from border_jax.config.target import Target, import_object
from border_jax.errors import ConfigError


def as_torso(given: Any) -> nn.Module:
    """A module, a target that gives one, or a function from `rngs` to an NNX module."""
    factory = import_object(given.target) if isinstance(given, Target) else given
    # The signature of an NNX class is that of its metaclass.
    maker = inspect.getattr_static(factory, "__init__") if isinstance(factory, type) else factory
    if not _is_module(factory) and callable(maker) and "rngs" in inspect.signature(maker).parameters:
        kwargs = given.kwargs if isinstance(given, Target) else {}
        return _from_nnx(lambda rngs: factory(**(kwargs | {"rngs": rngs})))
    module = given() if isinstance(given, Target) else given
    if not _is_module(module):
        raise ConfigError(f"should be an instance of a Flax linen module or of an NNX one, got {module!r}")
    if not isinstance(module, nn.Module):
        return _from_nnx(lambda rngs: sys.modules["flax.nnx"].clone(module))
    try:
        inspect.signature(module.__call__).bind("x", "train")
    except TypeError as error:
        raise ConfigError(f"{type(module).__name__}.__call__ should take (x, train): {error}") from error
    return module.clone()


def _is_module(value: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return isinstance(value, nn.Module) or bool(nnx and isinstance(value, nnx.Module))


def _from_nnx(build: Any) -> nn.Module:
    from border_jax.nn.from_nnx import FromNNX  # NNX is slow to import

    return FromNNX(build)
