"""Flax NNX modules as torsos."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx

from border_jax.core.generator import standard_key
from border_jax.core.types import Array, Observation
from border_jax.nn.state import over_devices


class FromNNX(nn.Module):
    """`build(rngs)` makes the module anew in each trace, where only its structure is used: its arrays are ours."""

    build: Callable[[nnx.Rngs], nnx.Module]

    @nn.compact
    def __call__(self, x: Observation, train: bool) -> Array:
        module = self.build(nnx.Rngs(standard_key(self.make_rng("params")) if self.is_initializing() else 0))
        module.train() if train else module.eval()
        over_devices(module)
        if train:
            _reseed(module, self.make_rng("dropout"))

        stored = {
            (collection, name): self.variable(collection, name, lambda first=first: first)
            for (collection, name), first in _arrays(module).items()
        }
        state = nnx.state(module, _KEPT)
        nnx.update(module, jax.tree.unflatten(jax.tree.structure(state), [own.value for own in stored.values()]))
        takes_flag = "train" in inspect.signature(module.__call__).parameters
        features = module(x, train=train) if takes_flag else module(x)
        if self.is_mutable_collection("nnx") and not self.is_initializing():
            for place, array in _arrays(module).items():
                if place[0] == "nnx":
                    stored[place].value = array
        return features


_KEPT = nnx.Not(nnx.RngState)


def _arrays(module: nnx.Module) -> dict[tuple[str, str], Any]:
    """Return a module's arrays by linen's collection, and by name."""
    weights = {path for path, _ in jax.tree.leaves_with_path(nnx.state(module, nnx.Param))}
    return {
        ("params" if path in weights else "nnx", jax.tree_util.keystr(path, simple=True, separator="_")): array
        for path, array in jax.tree.leaves_with_path(nnx.state(module, _KEPT))
    }


def _reseed(module: nnx.Module, key: Array) -> None:
    streams = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngStream)]
    for index, stream in enumerate(streams):
        stream.key.set_value(standard_key(jax.random.fold_in(key, index)))
