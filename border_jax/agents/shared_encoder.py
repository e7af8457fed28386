"""One encoder in front of an actor and its critics, which the critics' loss alone trains (Yarats et al., 2021)."""

from dataclasses import dataclass, replace
from functools import cached_property

import flax.linen as nn
import jax
import jax.numpy as jnp

from border_jax.agents.actor_critic import OBS_GRADIENT, ActorCritic
from border_jax.agents.transforms import Link, Transform, Updated
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree
from border_jax.errors import ConfigError
from border_jax.nn.layers import Dense
from border_jax.nn.modules import Flatten
from border_jax.nn.network import Model, Network
from border_jax.spaces import Field, ObservationSpec, Spec

_INIT = 2**30  # folded into a key, beyond any split of it
_FEATURES = 50  # of an image, so that a few proprioceptive inputs are not drowned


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


@dataclass(frozen=True, eq=False)
class SharedEncoder(Transform):
    """The agent behind it is bound to `spec`, in which each image has become a vector of the same name."""

    name = "encoder"

    on_images: ActorCritic

    @cached_property
    def network(self) -> Network:
        agent = self.on_images
        module = _Features(agent.spec.observation, agent._own_encoder)
        return Network(module, agent.make_optimizer(agent.critic_learning_rate), (agent.example_obs,))

    @cached_property
    def spec(self) -> Spec:
        network, spec = self.network, self.on_images.spec
        shapes = jax.eval_shape(lambda: network(network.init(root_key(0)).params, *network.example_inputs))
        pairs = zip(spec.observation.fields, shapes, strict=True)
        fields = tuple(Field(field.path, features.shape[1:], "float32") for field, features in pairs)
        return replace(spec, observation=ObservationSpec(fields))

    def init(self, key: Key) -> Model:
        return self.network.init(jax.random.fold_in(key, _INIT))

    def for_policy(self, state: Model) -> PyTree:
        return state.params

    def apply(self, part: PyTree, obs: Observation, key: Key | None = None) -> Array:
        return jnp.concatenate(self.network(part, obs, key=key), axis=-1)

    def update(self, state: Model, batch: Batch, link: Link) -> Updated:
        own_key, onward_key = jax.random.split(link.key)
        next_obs = self.apply(state.params, batch.next_obs)

        def loss_fn(params: PyTree) -> tuple[Array, Updated]:
            features = self.apply(params, batch.obs, own_key)
            states, info = link.onward(
                batch._replace(obs=jax.lax.stop_gradient(features), next_obs=next_obs), onward_key
            )
            if OBS_GRADIENT not in info.extras:
                problem = "needs the UpdateInfo of fit_critics or step_critics"
                raise ConfigError(f"{problem}, which {self.on_images.name} does not return", "agent.share_encoder")
            # This has the gradient of the critics' loss, without a second pass through them.
            return (features * info.extras[OBS_GRADIENT].reshape(features.shape)).sum(), (states, info)

        state, _, (states, info) = self.network.step(state, loss_fn, link.reduce)
        return states | {self.name: state}, info._replace(extras={})
