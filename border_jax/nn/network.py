"""A module with its optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import optax

from border_jax import backend
from border_jax.core.types import Array, Key, PyTree, Reduce
from border_jax.errors import ConfigError
from border_jax.nn.layers import computing_in


class Model(NamedTuple):
    params: PyTree
    opt_state: PyTree


def gradient_step(
    model: Model,
    loss_fn: Callable[[PyTree], tuple[Array, Any]],
    optimizer: optax.GradientTransformation,
    reduce: Reduce,
) -> tuple[Model, Array, Any]:
    """Descend `loss_fn(params) -> (loss, extra)`. Returns the new model, the loss and the extra."""
    (loss, extra), gradient = backend.current().value_and_grad(loss_fn, model.params)
    with computing_in("float32"):
        updates, opt_state = optimizer.update(reduce(gradient), model.opt_state, model.params)
    return Model(optax.apply_updates(model.params, updates), opt_state), loss, extra


@dataclass(frozen=True)
class Network:
    """Behaviour only: its arrays are a `Model`."""

    module: nn.Module
    optimizer: optax.GradientTransformation
    example_inputs: tuple[Any, ...]

    def init(self, key: Key) -> Model:
        params = self._init_params(key)
        return Model(params, self.optimizer.init(params))

    def _init_params(self, key: Key) -> PyTree:
        variables = self.module.init({"params": key, "dropout": key}, *self.example_inputs, train=True)
        if mutable := sorted(set(variables) - {"params"}):
            name = type(getattr(self.module, "torso", self.module)).__name__
            raise ConfigError(
                f"the network {name} keeps {', '.join(mutable)} beside its parameters, which is not "
                "supported; use LayerNorm or normalize_obs instead of running statistics"
            )
        return variables["params"]

    def __call__(self, params: PyTree, *inputs: Any, key: Key | None = None) -> Any:
        """With a key the module runs in training mode, as dropout needs."""
        rngs = None if key is None else {"dropout": key}
        return self.module.apply({"params": params}, *inputs, train=key is not None, rngs=rngs)

    def step(
        self, model: Model, loss_fn: Callable[[PyTree], tuple[Array, Any]], reduce: Reduce
    ) -> tuple[Model, Array, Any]:
        return gradient_step(model, loss_fn, self.optimizer, reduce)


@dataclass(frozen=True)
class Ensemble(Network):
    """Independent copies of one module. Outputs gain a leading axis."""

    size: int

    def _init_params(self, key: Key) -> PyTree:
        return [Network._init_params(self, member) for member in jax.random.split(key, self.size)]

    def __call__(self, params: PyTree, *inputs: Any, key: Key | None = None) -> Array:
        keys = None if key is None else jax.random.split(key, len(params))
        return backend.current().ensemble(lambda own, key: Network.__call__(self, own, *inputs, key=key), params, keys)
