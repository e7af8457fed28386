"""What a network keeps beside its weights, such as BatchNorm's statistics.

It lies inside `params`, so it goes wherever they do: into targets, policies, actors and checkpoints.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from border_jax.core.types import PyTree, Reduce

STATE = "_state"
device_axis: ContextVar[str | None] = ContextVar("device_axis", default=None)


def members(params: PyTree) -> list[PyTree]:
    """An ensemble's params are a list."""
    return params if isinstance(params, list) else [params]


def has_state(params: PyTree) -> bool:
    return any(isinstance(member, dict) and STATE in member for member in members(params))


def split_state(params: PyTree) -> tuple[PyTree, list[PyTree]]:
    """The weights, and the state of each member."""
    if not has_state(params):
        return params, []
    weights = [{name: part for name, part in member.items() if name != STATE} for member in members(params)]
    return weights if isinstance(params, list) else weights[0], [member[STATE] for member in members(params)]


def join_state(weights: PyTree, states: list[PyTree]) -> PyTree:
    if not states:
        return weights
    params = [member | {STATE: state} for member, state in zip(members(weights), states, strict=True)]
    return params if isinstance(weights, list) else params[0]


def agreed(states: list[PyTree], reduce: Reduce) -> list[PyTree]:
    """The mean over devices. Counters are the same on all."""
    leaves, structure = jax.tree.flatten(states)
    floats = {index: leaf for index, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)}
    means = reduce(floats) if floats else {}
    return jax.tree.unflatten(structure, [means.get(index, leaf) for index, leaf in enumerate(leaves)])


def over_devices(module: Any) -> Any:
    """Tell the BatchNorm layers of an NNX module which axis of devices they run over."""
    from flax import nnx  # NNX is slow to import, and only runs with such a module need it.

    module.set_attributes(nnx.BatchNorm, axis_name=device_axis.get(), raise_if_not_found=False)
    return module


@contextmanager
def one_batch_over(axis: str) -> Iterator[None]:
    """BatchNorm then sees the shares of all devices as the one batch that they are."""

    def share(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if isinstance(context.module, nn.BatchNorm):
            object.__setattr__(context.module, "axis_name", axis)
        elif build := getattr(context.module, "nnx_class", None):
            object.__setattr__(
                context.module, "nnx_class", lambda *given, **named: over_devices(build(*given, **named))
            )
        return call(*args, **kwargs)

    before = device_axis.set(axis)
    try:
        with nn.intercept_methods(share):
            yield
    finally:
        device_axis.reset(before)
