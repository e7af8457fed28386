"""What agents share that have an actor and an ensemble of critics."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import chex
import jax.numpy as jnp
from pydantic import Field

from border_jax.agents.base import LearningRate
from border_jax.agents.critic import CriticAgent
from border_jax.config.target import Target, TargetOrLive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.modules import ActionValue, Gaussian
from border_jax.nn.network import Ensemble, Model, Network


@dataclass(frozen=True, kw_only=True)
class ActorCritic(CriticAgent):
    """`layer_norm` and `dropout` regularise the critics alone, as in DroQ. The state has a field `actor`."""

    actions = "continuous"

    n_critics: Annotated[int, Field(ge=1, le=100)] = 2
    critic_learning_rate: LearningRate | None = None
    critic_network: TargetOrLive = None

    def validate(self) -> None:
        super().validate()
        brings_its_rate = not isinstance(self.optimizer, Target) or "learning_rate" in self.optimizer.kwargs
        if self.critic_learning_rate and self.optimizer is not None and brings_its_rate:
            raise ConfigError("does not combine with an optimizer that has its own rate", "critic_learning_rate")

    @cached_property
    def actor(self) -> Network:
        return self.make_network(Gaussian(self.make_torso(layer_norm=False, dropout=0.0), self.spec.action.size))

    @cached_property
    def critics(self) -> Ensemble:
        """`critics(params, obs, action)` is `[critic, batch]`."""
        module = ActionValue(self.make_torso("critic_network"))
        inputs = (self.example_obs, self.spec.action.zeros()[None])
        return Ensemble(module, self.make_optimizer(self.critic_learning_rate), inputs, self.n_critics)

    def policy(self, state: Any) -> PyTree:
        return state.actor.params

    def act(self, policy: PyTree, obs: Observation) -> Array:
        mean, _ = self.actor(policy, obs)
        return jnp.tanh(mean)

    def fit_critics(
        self, critic: Model, batch: Batch, target: Array, key: Key, reduce: Reduce
    ) -> tuple[Model, UpdateInfo]:
        """One gradient step of every critic towards `target`."""

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            values = self.critics(params, batch.obs, batch.action, key=key)
            chex.assert_shape(values, (self.n_critics, *target.shape))
            return self.td_loss(target - values, batch), values

        critic, loss, values = self.critics.step(critic, loss_fn, reduce)
        return critic, UpdateInfo({"loss_critic": loss, "q_value": values.mean()}, jnp.abs(target - values).mean(0))
