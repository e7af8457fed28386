"""Flax modules: the default torso, and the heads that agents put on any torso."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from border_jax.core.types import Array, Observation
from border_jax.errors import ConfigError
from border_jax.nn.layers import Dense, square_conv

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "tanh": nn.tanh,
    "elu": nn.elu,
    "gelu": nn.gelu,
    "silu": nn.silu,
}
LOG_STD = "log_std"  # A Gaussian actor has this one layer that a deterministic one lacks.
LOG_STD_RANGE = (-20.0, 2.0)
# Filters, kernel and stride: Mnih et al. (2015), and Young and Tian (2019) for images too small for those.
_NATURE_CNN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_MINATAR_CNN = ((16, 3, 1),)
_NATURE_MIN_SIDE = 36


class Flatten(nn.Module):
    """Any observation as one vector, with each image passed through a CNN, or through its own copy of `encoder`."""

    encoder: nn.Module | None = None

    @nn.compact
    def __call__(self, obs: Observation, train: bool = False) -> Array:
        features = []
        for index, x in enumerate(jax.tree.leaves(obs)):
            if x.ndim == 4 and self.encoder:
                x = self.encoder.copy(name=f"image_{index}", parent=self)(x, train)
            elif x.ndim == 4:
                for filters, kernel, stride in _NATURE_CNN if min(x.shape[1:3]) >= _NATURE_MIN_SIDE else _MINATAR_CNN:
                    x = nn.relu(square_conv(filters, kernel, stride)(x))
            features.append(x.reshape(len(x), -1))
        return jnp.concatenate(features, axis=-1)


def _flatten(encoder: nn.Module | None) -> Flatten:
    return Flatten(encoder, name="images" if encoder else "encoder")  # A given one has taken that name.


class MLP(nn.Module):
    """Dense layers. Images pass through a CNN first.

    Attributes:
        hidden: The width of each layer.
        activation: One of relu, tanh, elu, gelu and silu.
        layer_norm: Whether each layer is normalised before its activation.
        dropout: The share of units that is dropped in training.
    """

    hidden: tuple[int, ...]
    activation: str = "relu"
    layer_norm: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Observation, train: bool) -> Array:
        x = Flatten(name="encoder")(x)
        for index, width in enumerate(self.hidden):
            x = Dense(width, name=f"dense_{index}")(x)
            if self.dropout:
                x = nn.Dropout(self.dropout, deterministic=not train)(x)
            if self.layer_norm:
                x = nn.LayerNorm(use_fast_variance=False, name=f"norm_{index}")(x)
            x = ACTIVATIONS[self.activation](x)
        return x


class WithInputs(nn.Module):
    """A torso that gets only what `choose` leaves of an observation, as one vector if there is an `encoder`."""

    seer: nn.Module  # This is the torso. Checkpoints have this name for it.
    choose: Callable[[Observation], Observation] | None
    encoder: nn.Module | None

    @nn.compact
    def __call__(self, x: Observation, train: bool) -> Array:
        x = self.choose(x) if self.choose else x
        return self.seer(_flatten(self.encoder)(x, train) if self.encoder else x, train)


class Head(nn.Module):
    """Base of the modules that turn a torso's features into an agent's outputs."""

    torso: nn.Module

    def features(self, x: Observation, train: bool) -> Array:
        features = self.torso(x, train)
        if getattr(features, "ndim", None) != 2:
            shape = jax.tree.map(jnp.shape, features)
            raise ConfigError(f"{type(self.torso).__name__} should return [batch, features], not {shape}")
        return features


def with_state_value(features: Array, advantages: Array) -> Array:
    """Return the action values of a dueling head. Call it inside a module, which gets the layer `value`."""
    return Dense(1, name="value")(features) + advantages - advantages.mean(-1, keepdims=True)


def _action_values(features: Array, n_actions: int, dueling: bool) -> Array:
    values = Dense(n_actions, name="output")(features)
    return with_state_value(features, values) if dueling else values


class Outputs(Head):
    """A linear layer: action values, logits, or an action before its tanh.

    Attributes:
        torso: The module that gives the features.
        size: The number of outputs.
        dueling: Whether it adds a value of the state to centred advantages (Wang et al., 2016).
    """

    size: int
    dueling: bool = False

    @nn.compact
    def __call__(self, obs: Observation, train: bool) -> Array:
        return _action_values(self.features(obs, train), self.size, self.dueling)


class Gaussian(Head):
    """Gives the mean and the log of the standard deviation of each action dimension.

    Attributes:
        torso: The module that gives the features.
        size: The number of dimensions.
        smooth: Whether a tanh keeps the log between -10 and 2, so that its gradient never ends at a clip.
    """

    size: int
    smooth: bool = False

    @nn.compact
    def __call__(self, obs: Observation, train: bool) -> tuple[Array, Array]:
        features = self.features(obs, train)
        log_std = Dense(self.size, name=LOG_STD)(features)
        log_std = -10 + 12 * (1 + jnp.tanh(log_std)) / 2 if self.smooth else jnp.clip(log_std, *LOG_STD_RANGE)
        return Dense(self.size, name="output")(features), log_std


class Hybrid(Head):
    """Gives the mean and the log deviation of an action's continuous part, and the logits of its discrete part."""

    n_logits: int
    size: int
    gaussian: bool = True

    @nn.compact
    def __call__(self, obs: Observation, train: bool) -> tuple[Array, Array, Array]:
        features = self.features(obs, train)
        logits = Dense(self.n_logits, name="logits")(features)
        mean = Dense(self.size, name="output")(features)
        log_std = Dense(self.size, name=LOG_STD)(features) if self.gaussian else jnp.zeros_like(mean)
        return mean, jnp.clip(log_std, *LOG_STD_RANGE), logits


class ActionValue(Head):
    """Gives the value of an observation and an action.

    Attributes:
        torso: The module that gives the features.
        size: With a number, it gives so many outputs for each sample, such as the quantiles of its return.
        encoder: The module that each image passes through, in place of the usual CNN.
    """

    size: int | None = None
    encoder: nn.Module | None = None

    @nn.compact
    def __call__(self, obs: Observation, action: Array, train: bool) -> Array:
        x = jnp.concatenate([_flatten(self.encoder)(obs, train), action], axis=-1)
        values = Dense(self.size or 1, name="output")(self.features(x, train))
        return values if self.size else values[:, 0]


class StateValue(Head):
    """Gives a state's value. Its torso gets one vector, as that of `ActionValue` does, so one module can serve both.

    Attributes:
        torso: The module that gives the features.
        encoder: The module that each image passes through, in place of the usual CNN.
    """

    encoder: nn.Module | None = None

    @nn.compact
    def __call__(self, obs: Observation, train: bool) -> Array:
        x = _flatten(self.encoder)(obs, train)
        return Dense(1, name="output")(self.features(x, train))[:, 0]


class Quantiles(Head):
    """Gives quantiles of the return, as `[batch, fraction, action]` (Dabney et al., 2018).

    Attributes:
        torso: The module that gives the features.
        size: The number of actions.
        dueling: Whether it adds a value of the state to centred advantages (Wang et al., 2016).
        n_cosines: The number of cosines that embed a fraction.
        mixer: The layers after the product of the features and that embedding.
    """

    size: int
    dueling: bool
    n_cosines: int
    mixer: nn.Module

    @nn.compact
    def __call__(self, obs: Observation, fractions: Array, train: bool) -> Array:
        features = self.features(obs, train)
        cosines = jnp.cos(jnp.pi * jnp.arange(self.n_cosines) * fractions[..., None])
        embedding = nn.relu(Dense(features.shape[-1], name="embedding")(cosines))
        mixed = self.mixer((features[:, None] * embedding).reshape(-1, features.shape[-1]), train)
        return _action_values(mixed, self.size, self.dueling).reshape(len(features), -1, self.size)
