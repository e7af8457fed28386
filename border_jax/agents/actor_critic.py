"""What agents share that have an actor and an ensemble of critics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import chex
import jax.numpy as jnp
import optax
from pydantic import Field

from border_jax.agents.action_head import ActionHead
from border_jax.agents.critic import CriticAgent
from border_jax.agents.distributions import Continuous, SquashedGaussian
from border_jax.agents.settings import LearningRate
from border_jax.agents.situation import Defaults, Situation, Traits
from border_jax.agents.usual_defaults import hastened
from border_jax.agents.value_tail import ValueTail
from border_jax.config.base import Natural, within
from border_jax.config.target import Target, TargetOrLive
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.errors import ConfigError
from border_jax.nn.modules import ActionValue
from border_jax.nn.network import Ensemble, Model, Network
from border_jax.spaces import ObservationSpec

_RANDOM_STEPS, _HEAD_START = 4_000, 3_000
_RAMP = 20  # The actor has its whole learning rate after so many head starts.


@dataclass(frozen=True, kw_only=True)
class ActorCritic(CriticAgent):
    """`layer_norm` and `dropout` regularise the critics alone, as in DroQ. The state has a field `actor`."""

    actions: ClassVar[str | tuple[str, ...]] = "continuous"
    continuous_distribution: ClassVar[type[Continuous]] = SquashedGaussian

    n_critics: Annotated[int, Field(ge=1, le=100)] = 2
    critic_learning_rate: LearningRate | None = None
    critic_network: TargetOrLive = None
    random_steps: Literal["auto"] | Natural = "auto"
    critic_head_start: Literal["auto"] | Natural = "auto"
    share_encoder: bool = False
    actor_obs_keys: Annotated[tuple[str, ...], Field(min_length=1)] | None = None

    def validate(self) -> None:
        super().validate()
        brings_its_rate = not isinstance(self.optimizer, Target) or "learning_rate" in self.optimizer.kwargs
        if self.critic_learning_rate and self.optimizer is not None and brings_its_rate:
            raise ConfigError("does not combine with an optimizer that has its own rate", "critic_learning_rate")

    def defaults(self, situation: Situation) -> Defaults:
        chosen = super().defaults(situation)
        if self.random_steps == "auto":
            needs_none = situation.has_dataset or situation.has_own_warm_up
            chosen["agent.random_steps"] = 0 if needs_none else hastened(_RANDOM_STEPS, self, situation)
        if self.critic_head_start == "auto":
            chosen["agent.critic_head_start"] = _HEAD_START if situation.continues_a_clone else 0
        return chosen

    @property
    def traits(self) -> Traits:
        return super().traits._replace(is_actor_critic=True)

    @property
    def n_random_steps(self) -> int:
        return 0 if self.random_steps == "auto" else self.random_steps

    @property
    def acts_on_keys(self) -> tuple[str, ...] | None:
        return self.actor_obs_keys

    @property
    def has_own_torso(self) -> bool:
        return super().has_own_torso or self.critic_network is not None

    @cached_property
    def _seen(self) -> ObservationSpec:
        with within("actor_obs_keys"):
            return self.spec.observation.only(self.actor_obs_keys) if self.actor_obs_keys else self.spec.observation

    @cached_property
    def head(self) -> ActionHead:
        """It turns the actor's outputs into a distribution over actions."""
        return ActionHead.of(self.spec.action, self.continuous_distribution)

    @cached_property
    def actor(self) -> Network:
        """The network that acts. `head` gives its outputs their meaning."""
        return self.make_network(self.head.on(self.make_torso(layer_norm=False, dropout=0.0)))

    def make_critic_optimizer(self) -> optax.GradientTransformation:
        return self.make_optimizer(self.critic_learning_rate)

    def _acting_optimizer(self) -> optax.GradientTransformation:
        """Freeze the actor, then ramp up its learning rate, since a new critic would pull a good actor away."""
        if self.critic_head_start in (0, "auto"):
            return self.make_optimizer()
        wait = int(self.critic_head_start) // getattr(self, "policy_delay", 1)
        share = optax.linear_schedule(0, 1, _RAMP * wait, transition_begin=wait)
        return optax.chain(self.make_optimizer(), optax.scale_by_schedule(lambda count: share(count) ** 2))

    @cached_property
    def critics(self) -> Ensemble:
        """`critics(params, obs, action)` is `[critic, batch]`."""
        return self.make_critics()

    def make_critics(self, size: int | None = None, **options: Any) -> Ensemble:
        """Return an ensemble of `n_critics` critics.

        Args:
            size: With a number, each critic gives so many values for a sample.
            **options: Further arguments of `Ensemble`.
        """
        module = ActionValue(self.make_torso("critic_network"), size, self._own_encoder)
        inputs = (self.example_obs, self.critic_input(self.spec.action.zeros()[None]))
        return Ensemble(module, self.make_critic_optimizer(), inputs, self.n_critics, **options)

    def critic_input(self, action: Any) -> Array:
        """Return what the critics get of an action."""
        return self.spec.action.as_input(action)

    def values_of(self, params: PyTree, obs: Observation, action: Array, key: Key | None = None) -> Array:
        """Return the critics' values of actions as replay has them, as `[critic, ..., batch]`.

        Args:
            params: The critics' parameters, or their targets'.
            obs: A batch of observations, ready for a network.
            action: An action for each.
            key: With a key, the critics run in training mode.
        """
        return self.critics(params, obs, self.critic_input(action), key=key)

    def policy(self, state: Any) -> PyTree:
        return state.actor.params

    def act(self, policy: PyTree, obs: Observation, mask: Array | None = None) -> Array:
        return self.head.distribution(self.actor(policy, obs), mask).mode()

    def fit_critics(
        self, critic: Model, batch: Batch, target: Array, key: Key, reduce: Reduce
    ) -> tuple[Model, UpdateInfo]:
        """Take one gradient step of every critic towards a target.

        Args:
            critic: The critics' model.
            batch: Samples from replay.
            target: The TD target of each sample.
            key: A random key.
            reduce: The mean over devices, as `update` gets it.

        Returns:
            The new critics, and the metrics and TD errors.
        """

        def loss_fn(params: PyTree, obs: Observation) -> tuple[Array, tuple[Array, Array]]:
            values = self.values_of(params, obs, batch.action, key)
            chex.assert_shape(values, (self.n_critics, ..., *target.shape))
            loss = self.td_loss(ValueTail.of(batch).error(target, values), batch)
            return loss, (values.reshape(-1, *target.shape), target)

        return self.step_critics(critic, batch, loss_fn, reduce)

    def step_critics(
        self, critic: Model, batch: Batch, loss_fn: Callable[[PyTree, Observation], Any], reduce: Reduce
    ) -> tuple[Model, UpdateInfo]:
        """Take one gradient step of the critics on a loss of your own.

        Args:
            critic: The critics' model.
            batch: Samples from replay.
            loss_fn: A function `(params, obs) -> (loss, (each critic's value, target))`.
            reduce: The mean over devices, as `update` gets it.

        Returns:
            The new critics, and the metrics and TD errors.
        """
        critic, loss, (values, target) = self.critics.step(critic, lambda own: loss_fn(own, batch.obs), reduce)
        metrics, errors = {"loss_critic": loss, "q_value": values.mean()}, ValueTail.of(batch).error(target, values)
        return critic, UpdateInfo(metrics, jnp.abs(errors).mean(0), extras={"loss_critic": loss})
