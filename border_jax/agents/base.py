"""What every agent is: settings, and pure functions of a state that lives elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import flax.linen as nn
import jax
import optax
from pydantic import Field

from border_jax.agents.held_noise import block_start
from border_jax.agents.settings import USUAL_GAMMA, LearningRate, MemoryConfig
from border_jax.agents.situation import Defaults, Situation, Traits
from border_jax.agents.usual_defaults import usual_defaults
from border_jax.config.base import Config, Count, Fraction, NonNegative, Number, Positive, within
from border_jax.config.target import Target, TargetOrLive, import_object
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.core.windows import NSteps, View
from border_jax.errors import ConfigError, suggest
from border_jax.nn.modules import MLP, WithInputs
from border_jax.nn.network import Network
from border_jax.nn.users_modules import as_torso
from border_jax.spaces import ActionSpec, Extra, ObservationSpec, Spec
from border_jax.utils.abilities import inherit_unless_overridden

BUILT_IN = {
    "dqn": "border_jax.agents.dqn:DQN",
    "iqn": "border_jax.agents.iqn:IQN",
    "pqn": "border_jax.agents.pqn:PQN",
    "sac": "border_jax.agents.sac:SAC",
    "td3": "border_jax.agents.td3:TD3",
    "tqc": "border_jax.agents.tqc:TQC",
    "flashsac": "border_jax.agents.flashsac:FlashSAC",
    "rebrac": "border_jax.agents.rebrac:ReBRAC",
    "awac": "border_jax.agents.awac:AWAC",
    "iql": "border_jax.agents.iql:IQL",
    "bc": "border_jax.agents.bc:BC",
}


# A subclass that replaces one of these may no longer keep to masks, or may act with other layers.
_MEET_MASKS = ("act", "explore", "update")
_MAKE_LAYERS = ("act", "action_values", "policy", "actor", "critic", "critics", "value", "head")
_MAKE_LAYERS += ("make_torso", "make_network", "make_critics", "_default_torso")  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class Agent(Config, ABC):
    """Base of all agents. An agent never sees replay, so it serves every trainer and layout.

    Its methods get batches of observations that are ready for a network, and actions as
    indices from 0 or within [-1, 1]. The trainer calls `bind` first, which sets `spec`.
    """

    _shorthand = "name"
    # The kinds of action that it takes, such as `discrete` or `continuous`.
    actions: ClassVar[str | tuple[str, ...]] = "any"
    needs_dataset: ClassVar[bool] = False
    has_critic: ClassVar[bool] = False
    # Whether its view of replay is `Latest`, so that it learns from the latest steps alone.
    learns_from_latest: ClassVar[bool] = False
    # Whether it gets rewards unscaled, since it ignores them or scales them itself.
    takes_raw_rewards: ClassVar[bool] = False
    # Whether `act` and `explore` take `mask=`, and `update` heeds the masks in `batch.extras`.
    honours_masks: ClassVar[bool] = False
    # Whether `probability` is true to `explore`.
    knows_probabilities: ClassVar[bool] = False
    # Whether its update takes any discount and any offset of its values from the batch, as `gamma: auto` needs.
    _takes_any_horizon: ClassVar[bool] = False
    # The built-in layers that it acts and learns with: `mlp` or `quantile mlp`.
    _layers: ClassVar[str | None] = None
    # The parts of its state that `init_from` may fill from another part.
    _starts_as: ClassVar[Mapping[str, str]] = {}
    # The name under which checkpoints hold the scale of its rewards.
    _reward_scale_name: ClassVar[str] = "reward_scale"

    spec: Spec = field(default=None, init=False, repr=False)  # type: ignore[assignment]

    hidden: tuple[Count, ...] = (64, 64)
    activation: Literal["relu", "tanh", "elu", "gelu", "silu"] = "relu"
    layer_norm: bool = True
    dropout: Annotated[Fraction, Field(lt=1)] = 0.0
    network: TargetOrLive = None
    encoder: TargetOrLive = None
    augment: Literal["shift"] | None = None
    learning_rate: LearningRate = 1e-3
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive | None = None
    optimizer: TargetOrLive = None
    batch_size: Count = 120  # This is below the size from which XLA shares a product among threads.
    n_updates_per_opt: Count = 1
    gamma: Literal["auto"] | Fraction = "auto"
    max_gamma: Annotated[Fraction, Field(lt=1)] = 0.9995
    reward_scale: Literal["auto"] | Number = "auto"
    reward_shift: Number = 0.0
    normalize_obs: Literal["auto"] | bool = "auto"
    robust_scaling: bool = False
    zoom_actions: bool = False
    average_over: Fraction = 0.0
    counterfactuals: bool = False
    compute_dtype: Literal["float32", "bfloat16"] = "float32"
    max_hold: Literal["auto"] | Annotated[int, Field(ge=1, le=256)] = "auto"
    memory: MemoryConfig | None = None
    transforms: tuple[TargetOrLive, ...] = ()

    def __new__(cls, /, *args: Any, **values: Any) -> Self:
        agent = super().__new__(cls, *args, **values)
        return agent._marked({*agent._written, "name"})

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        inherit_unless_overridden(cls, "honours_masks", _MEET_MASKS, False)
        inherit_unless_overridden(cls, "knows_probabilities", ["explore"], False)
        inherit_unless_overridden(cls, "_layers", _MAKE_LAYERS, None)
        inherit_unless_overridden(cls, "_takes_any_horizon", ("update", "replay_view", "declare_extras"), False)

    @abstractmethod
    def init(self, key: Key) -> PyTree:
        """Return the first state: all weights, targets and optimizer states.

        Args:
            key: A random key.
        """

    @abstractmethod
    def policy(self, state: PyTree) -> PyTree:
        """Return the part of the state that acting needs.

        Args:
            state: What `init` or `update` returned.
        """

    @abstractmethod
    def act(self, policy: PyTree, obs: Observation) -> Array:
        """Return the deterministic action for each observation.

        Args:
            policy: What `policy` returned.
            obs: A batch of observations, ready for a network.
        """

    def explore(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array) -> Array:
        """Return the action for each observation while the run collects experience.

        Args:
            policy: What `policy` returned.
            obs: A batch of observations, ready for a network.
            key: A random key for this step.
            env_steps: The env steps so far, for a schedule such as that of epsilon.
        """
        return self.act(policy, obs)

    def probability(self, policy: PyTree, obs: Observation, key: Key, env_steps: Array, action: Array) -> Array:
        """Return the probability that `explore` takes each discrete action. It needs `knows_probabilities`.

        Args:
            policy: What `policy` returned.
            obs: A batch of observations, ready for a network.
            key: The key that `explore` got.
            env_steps: The env steps so far.
            action: An action for each observation.
        """
        raise NotImplementedError

    def noise_step(self, key: Key, step: Array) -> Array:
        """Return the step whose key `explore` gets at this one, so that noise can be held for several steps.

        Args:
            key: A random key, which is the same at every step.
            step: The number of steps of all envs so far.
        """
        return self.warm_up_noise_step(key, step)

    def warm_up_noise_step(self, key: Key, step: Array) -> Array:
        """Return the step whose key the random actions of warm-up get at this one."""
        return step if self.max_hold in (1, "auto") else block_start(key, step, int(self.max_hold))

    def replay_view(self, n_step: int) -> View:
        """Return how a window of consecutive steps from replay becomes a batch.

        Args:
            n_step: The run's `replay.n_step`.
        """
        return NSteps(self.fixed_gamma, n_step)

    @abstractmethod
    def update(self, state: Any, batch: Batch, key: Key, step: Array, reduce: Reduce) -> tuple[Any, UpdateInfo]:
        """Run one gradient update.

        Args:
            state: What `init` or the last update returned.
            batch: Samples from replay, with scaled observations and rewards.
            key: A random key for this update.
            step: The number of this update, from 0.
            reduce: The mean over devices. Gradients, and statistics of the batch that change the state, go through it.

        Returns:
            The next state, and the metrics and TD errors of this update.
        """

    def defaults(self, situation: Situation) -> Defaults:
        """Return the settings that suit this agent in that run, by dotted key. What the user wrote comes first.

        A subclass adds its own to those of `super().defaults(situation)`.

        Args:
            situation: The spaces, and whether the run has a dataset or starts from another run.
        """
        return usual_defaults(self, situation)

    def finds_horizon(self, situation: Situation) -> bool:
        """Return whether `gamma: auto` follows the task in that run. Otherwise it is 0.99."""
        keeps_its_units = situation.parent is None or situation.parent.finds_horizon
        return self._can_find_horizon(situation.spec) and keeps_its_units and not situation.relabels_goals

    def _can_find_horizon(self, spec: Spec) -> bool:
        is_scaled = self.reward_scale == "auto" and self.normalize_obs is not False
        sees_a_state = not (self.memory or spec.observation.has_image)
        return self.gamma == "auto" and self._takes_any_horizon and is_scaled and sees_a_state

    @property
    def traits(self) -> Traits:
        """What a run that starts from this agent has to know about it."""
        return Traits(self.has_critic, is_actor_critic=False, finds_horizon=self.gamma == "auto")

    @property
    def default_num_envs(self) -> int:
        """The number of envs that it collects with, unless the user says another."""
        return 1

    @property
    def n_random_steps(self) -> int:
        """The env steps at the start in which it wants random actions, even after warm-up."""
        return 0

    @property
    def acts_on_keys(self) -> tuple[str, ...] | None:
        """The keys of a Dict observation that acting needs, or None for all."""
        return None

    @property
    def has_own_torso(self) -> bool:
        """Whether the user gave a module in place of one of its MLPs."""
        return self.network is not None

    def schedules(self, env_steps: int) -> dict[str, float]:
        """Return the series to record that follow from the env steps alone, such as epsilon."""
        return {}

    def declare_extras(self) -> Mapping[str, Extra]:
        """Return the arrays that it needs in `batch.extras`, by name."""
        return {}

    def validate(self) -> None:
        if hasattr(self, "remember") and hasattr(type(self), "memory_size"):
            raise ConfigError(
                f"{type(self).__name__} keeps a memory of its own, with memory_size and remember. Use agent.memory, or "
                "move it into a Transform with a carry, as the changelog describes",
                "name",
            )
        if self.optimizer is not None and self.weight_decay:
            raise ConfigError("does not combine with optimizer; set it in that optimizer", "weight_decay")

    def bind(self, spec: Any) -> Self:
        """Return a copy that knows its environment's spaces.

        Args:
            spec: The spaces, or a Gymnasium or JAX env that has them.

        Raises:
            ConfigError: If this agent cannot take those actions.
        """
        if not isinstance(spec, Spec):
            if not (hasattr(spec, "observation_space") and hasattr(spec, "action_space")):
                raise ConfigError(f"bind takes an env, with observation_space and action_space, not {spec!r}")
            spec = Spec(ObservationSpec.of(spec.observation_space), ActionSpec.of(spec.action_space))
        action = spec.action
        if not self._takes(action):
            kinds = " or ".join(kind for kind in self._kinds if not kind.startswith("multi-"))
            raise ConfigError(
                f"{self.name} needs {kinds} actions, but the action space is {action.kind_for_agents} "
                f"({action}); use {action.advice}",
                "name",
            )
        stays = self.gamma != "auto" or self._can_find_horizon(spec)
        bound = self.replace() if stays else self.replace(gamma=USUAL_GAMMA)
        object.__setattr__(bound, "spec", spec)
        return bound

    @property
    def _kinds(self) -> tuple[str, ...]:
        return (self.actions,) if isinstance(self.actions, str) else self.actions

    def _takes(self, action: ActionSpec) -> bool:
        return "any" in self._kinds or action.kind_for_agents in self._kinds

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with other settings, which is bound to the same spaces."""
        other = super().replace(**changes)
        object.__setattr__(other, "spec", self.spec)
        return other

    def shape_reward(self, reward: Array) -> Array:
        """Return rewards after a number for `reward_scale`, and after `reward_shift`."""
        return (1.0 if self.reward_scale == "auto" else self.reward_scale) * reward + self.reward_shift

    @property
    def fixed_gamma(self) -> float:
        """`gamma`, or 0.99 if that is `auto`. Estimates from logs use it, so that two runs' can be compared."""
        return USUAL_GAMMA if self.gamma == "auto" else self.gamma

    @property
    def wants_scaled_rewards(self) -> bool:
        """Whether its rewards are divided by the spread of the returns."""
        return self.reward_scale == "auto" and not self.takes_raw_rewards

    @property
    def return_bound(self) -> float:
        """Rewards are scaled so that no return so far lies beyond plus or minus this."""
        return 5.0

    @cached_property
    def example_obs(self) -> Observation:
        """A batch of one observation, as its networks get it."""
        observation = self.spec.observation
        return observation.network_input(jax.tree.map(lambda part: part[None], observation.zeros()))

    def make_torso(self, key: str = "network", **changes: Any) -> nn.Module:
        """Return the user's module, or else the MLP that the settings describe.

        Args:
            key: The setting that may name a user's module.
            **changes: Fields of the MLP that differ from the settings.
        """
        torso = self._users_module(key) or self._default_torso(key, **changes)
        if key != "network" or (self._seen == self.spec.observation and not self._own_encoder):
            return torso
        return WithInputs(torso, None if self._seen == self.spec.observation else self._pick_seen, self._own_encoder)

    def _users_module(self, key: str) -> nn.Module | None:
        with within(key):
            return None if getattr(self, key) is None else as_torso(getattr(self, key))

    @property
    def _own_encoder(self) -> nn.Module | None:
        """The encoder that each network has a copy of. Behind a shared one, they see no images."""
        return self._users_module("encoder") if self.spec.observation.has_image else None

    @property
    def _seen(self) -> ObservationSpec:
        """The part of the observation that the acting network sees."""
        return self.spec.observation

    def _pick_seen(self, obs: Observation) -> Observation:
        return self._seen.from_parts(self.spec.observation.parts_of(obs))

    def _default_torso(self, key: str, **changes: Any) -> nn.Module:
        return MLP(self.hidden, self.activation, self.layer_norm, self.dropout).clone(**changes)

    def make_optimizer(self, learning_rate: LearningRate | None = None) -> optax.GradientTransformation:
        """Return the optimizer that its settings describe, with that learning rate or else its own."""
        rate = learning_rate or self.learning_rate
        clipping = [optax.clip_by_global_norm(self.max_grad_norm)] if self.max_grad_norm else []
        if self.optimizer is None:
            adam = optax.adamw(rate, weight_decay=self.weight_decay) if self.weight_decay else optax.adam(rate)
            # The norm of one vector takes two operations, and that of a tree two for each array.
            return optax.flatten(optax.chain(*clipping, adam)) if clipping else adam
        with within("optimizer"):
            given = self.optimizer(learning_rate=rate) if isinstance(self.optimizer, Target) else self.optimizer
            if not isinstance(given, optax.GradientTransformation):
                raise ConfigError(f"should be an Optax gradient transformation, got {given!r}")
        return optax.chain(*clipping, given)

    def make_network(self, module: nn.Module, *example_inputs: Any, **options: Any) -> Network:
        """Return a `Network` with this agent's optimizer.

        Args:
            module: It is called as `module(obs, *inputs, train)`.
            *example_inputs: A batch of each further input.
            **options: Further arguments of `Network`.
        """
        return Network(module, self._acting_optimizer(), (self.example_obs, *example_inputs), **options)

    def make_critic_optimizer(self) -> optax.GradientTransformation:
        """Return the optimizer for a critic, or for a network that the critic's loss trains."""
        return self.make_optimizer()

    def _acting_optimizer(self) -> optax.GradientTransformation:
        return self.make_optimizer()

    @property
    def name(self) -> str:
        """Its name in a config: that of a built-in agent, or its import path."""
        path = f"{type(self).__module__}:{type(self).__qualname__}"
        return next((name for name, built_in in BUILT_IN.items() if built_in == path), path)

    def to_dict(self) -> dict[str, Any]:
        importable = not self.name.startswith(("__main__:", "__mp_main__:")) and "<locals>" not in self.name
        return {"name": self.name if importable else {"live": type(self).__qualname__}, **super().to_dict()}

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        values = cls._as_mapping(data)
        if "name" not in values and cls is Agent:
            raise ConfigError(f"is required; choose from {', '.join(BUILT_IN)}", "name")
        with within("name"):
            kind = agent_class(str(values.pop("name")), cls) if "name" in values else cls
        return super(Agent, kind).from_dict(kind._without_retired(values))  # type: ignore[misc]

    @classmethod
    def _without_retired(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Drop the keys that configs of earlier releases hold, and that it has no use for."""
        return values


def agent_class(name: str, base: Any) -> Any:
    """The subclass of `base` that a built-in name or an import path stands for."""
    path = name if ":" in name else BUILT_IN.get(name.strip().lower())
    if path is None:
        if name.strip().lower() == "cql":
            raise ConfigError("for discrete CQL use dqn with cql_alpha: 1; for continuous actions, rebrac or iql")
        raise ConfigError(f"unknown agent {name!r}; {suggest(name.lower(), BUILT_IN)}")
    kind = import_object(path)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise ConfigError(f"{name} is not a subclass of {base.__name__}")
    if missing := getattr(kind, "__abstractmethods__", ()):
        raise ConfigError(f"{name} does not define {', '.join(sorted(missing))}")
    return kind
