"""A module with its optimizer."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import optax

from border_jax import backend
from border_jax.core.types import Array, Key, PyTree, Reduce
from border_jax.nn.layers import computing_in
from border_jax.nn.state import STATE, agreed, has_state, join_state, members, split_state

LossFn = Callable[[PyTree], tuple[Array, Any]]
# It holds the params of the gradient step under way.
_learning: ContextVar[PyTree] = ContextVar("learning", default=None)


class Model(NamedTuple):
    """The arrays of a `Network`.

    Attributes:
        params: Its weights, and the module's state if it has any.
        opt_state: The optimizer's state.
    """

    params: PyTree
    opt_state: PyTree


def gradient_step(
    model: Model, loss_fn: LossFn, optimizer: optax.GradientTransformation, reduce: Reduce
) -> tuple[Model, Array, Any]:
    """Take one step of gradient descent.

    Args:
        model: The parameters and the state of the optimizer.
        loss_fn: A function from the parameters to the loss and anything else.
        optimizer: An Optax optimizer.
        reduce: The mean over devices, as `update` gets it.

    Returns:
        The new model, the loss, and the second result of `loss_fn`.
    """
    weights, states = split_state(model.params)

    def loss_and_states(weights: PyTree) -> tuple[Array, Any]:
        before = _learning.set(params := join_state(weights, states))
        try:
            loss, extra = loss_fn(params)
        finally:
            _learning.reset(before)
        return loss, (extra, split_state(params)[1])

    (loss, (extra, moved)), gradients = backend.current().value_and_grad(loss_and_states, weights)
    with computing_in("float32"):
        updates, opt_state = optimizer.update(reduce(gradients), model.opt_state, weights)
    params = join_state(optax.apply_updates(weights, updates), agreed(moved, reduce))
    return Model(params, opt_state), loss, extra


@dataclass(frozen=True)
class Network:
    """A Flax module with its optimizer. It holds no arrays: those are a `Model`.

    Attributes:
        module: It is called with the inputs, and then `train`.
        optimizer: An Optax optimizer.
        example_inputs: A batch of each input, from which the shapes of the weights follow.
        constrain: A function that is applied to the weights at the start, and after each step.
    """

    module: nn.Module
    optimizer: optax.GradientTransformation
    example_inputs: tuple[Any, ...]
    constrain: Callable[[PyTree], PyTree] | None = field(default=None, kw_only=True)

    def init(self, key: Key) -> Model:
        """Return a fresh model, whose weights are drawn with that key."""
        params = self._constrained(self._init_params(key))
        return Model(params, self.optimizer.init(split_state(params)[0]))

    def _init_params(self, key: Key) -> PyTree:
        state = dict(self.module.init({"params": key, "dropout": key}, *self.example_inputs, train=True))
        return join_state(state.pop("params", {}), [state] if state else [])

    def __call__(self, params: PyTree, *inputs: Any, key: Key | None = None) -> Any:
        """Run the module. With a key it runs in training mode, as dropout needs.

        One with state does so only in its own gradient step, which then keeps the new state.
        """
        if key is None or params is not _learning.get():
            return self._apply(params, inputs, None if has_state(params) else key)[0]
        outputs, states = self._apply(params, inputs, key)
        for member, state in zip(members(params), states, strict=False):
            member[STATE] = state
        return outputs

    def in_training_mode(self, params: PyTree, *inputs: Any, key: Key) -> Any:
        """Run the module on the batch's own statistics, outside a gradient step. The state stays as it was."""
        return self._apply(params, inputs, key)[0]

    def _apply(self, params: PyTree, inputs: tuple[Any, ...], key: Key | None) -> tuple[Any, list[PyTree]]:
        weights, states = split_state(params)
        variables, rngs = dict(*states, params=weights), None if key is None else {"dropout": key}
        if key is None or not states:
            return self.module.apply(variables, *inputs, train=key is not None, rngs=rngs), []
        outputs, state = self.module.apply(variables, *inputs, train=True, rngs=rngs, mutable=list(states[0]))
        return outputs, [jax.tree.map(lambda new, old: jax.numpy.asarray(new, old.dtype), dict(state), states[0])]

    def step(self, model: Model, loss_fn: LossFn, reduce: Reduce) -> tuple[Model, Array, Any]:
        """Take one gradient step.

        Args:
            model: What `init` or the last step returned.
            loss_fn: A function from the parameters to the loss and anything else.
            reduce: The mean over devices, as `update` gets it.

        Returns:
            The new model, the loss, and the second result of `loss_fn`.
        """
        model, loss, extra = gradient_step(model, loss_fn, self.optimizer, reduce)
        return model._replace(params=self._constrained(model.params)), loss, extra

    def _constrained(self, params: PyTree) -> PyTree:
        weights, states = split_state(params)
        return join_state(self.constrain(weights), states) if self.constrain else params


@dataclass(frozen=True)
class Ensemble(Network):
    """Independent copies of one module. Outputs gain a leading axis.

    Attributes:
        size: The number of copies.
    """

    size: int

    def _init_params(self, key: Key) -> PyTree:
        return [Network._init_params(self, member) for member in jax.random.split(key, self.size)]

    def _apply(self, params: PyTree, inputs: tuple[Any, ...], key: Key | None) -> tuple[Any, list[PyTree]]:
        keys = None if key is None else jax.random.split(key, len(params))
        outputs, states = backend.current().ensemble(
            lambda own, key: Network._apply(self, own, inputs, key), params, keys
        )
        return outputs, [jax.tree.map(lambda x, i=i: x[i], state) for state in states for i in range(len(params))]
