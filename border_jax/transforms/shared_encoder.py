"""One encoder in front of an actor and its critics, which the critics' loss alone trains (Yarats et al., 2021)."""

from functools import cached_property

import flax.linen as nn
import jax
import jax.numpy as jnp

from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree
from border_jax.nn.layers import Dense
from border_jax.nn.modules import Flatten
from border_jax.nn.network import Model, Network
from border_jax.spaces import Field, ObservationSpec
from border_jax.transforms.base import Carry, Link, Transform, Updated, loss_to_descend

_INIT = 2**30  # It is folded into a key, and lies beyond any split of that.
_FEATURES = 50  # An image gives only so many, so that a few proprioceptive inputs are not drowned.


class _Features(nn.Module):
    observation: ObservationSpec
    encoder: nn.Module | None

    @nn.compact
    def __call__(self, obs: Observation, train: bool) -> list[Array]:
        """One vector for each field."""
        parts, features = self.observation.parts_of(obs), []
        for index, field in enumerate(self.observation.fields):
            x = parts[field.name]
            if field.image:
                x = Flatten(self.encoder, name=f"field_{index}")(x, train)
                x = x if self.encoder else jnp.tanh(nn.LayerNorm(use_fast_variance=False)(Dense(_FEATURES)(x)))
            features.append(x)
        return features


class SharedEncoder(Transform):
    """Turns each image into a vector of the same name."""

    name = "encoder"

    @cached_property
    def network(self) -> Network:
        """It gives one vector for each field of the observation."""
        module = _Features(self.observation, self.agent._own_encoder)
        return Network(module, self.agent.make_critic_optimizer(), (self.agent.example_obs,))

    @cached_property
    def output(self) -> ObservationSpec:
        network = self.network
        shapes = jax.eval_shape(lambda: network(network.init(root_key(0)).params, *network.example_inputs))
        pairs = zip(self.observation.fields, shapes, strict=True)
        return ObservationSpec(tuple(Field(field.path, features.shape[1:], "float32") for field, features in pairs))

    def init(self, key: Key) -> Model:
        return self.network.init(jax.random.fold_in(key, _INIT))

    def for_policy(self, state: Model) -> PyTree:
        return state.params

    def apply(self, state: PyTree, carry: Carry, obs: Observation) -> tuple[Array, Carry]:
        return self._encode(state, obs), carry

    def _encode(self, params: PyTree, obs: Observation, key: Key | None = None) -> Array:
        return jnp.concatenate(self.network(params, obs, key=key), axis=-1)

    def update(self, state: Model, batch: Batch, link: Link) -> Updated:
        own_key, next_key = jax.random.split(link.key)
        next_obs = self._encode(state.params, batch.next_obs)

        def loss_fn(params: PyTree) -> tuple[Array, Updated]:
            encoded = batch._replace(obs=self._encode(params, batch.obs, own_key), next_obs=next_obs)
            states, info = link.call_next(encoded, next_key)
            return loss_to_descend(info, self.agent, "agent.share_encoder"), (states, info)

        state, _, (states, info) = self.network.step(state, loss_fn, link.reduce)
        return states | {self.name: state}, info
