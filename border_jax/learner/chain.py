"""Which transforms an agent's settings call for, and in what order."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from border_jax.agents import ActorCritic, Agent
from border_jax.agents.dqn import DQN, MOST_ACTIONS_TO_SEEK, can_seek
from border_jax.agents.value import GreedyAgent
from border_jax.config.base import within
from border_jax.config.target import Target
from border_jax.errors import ConfigError
from border_jax.learner.averaging import AVERAGE
from border_jax.learner.pool import POOL
from border_jax.spaces import VECTOR, ObservationSpec, Spec
from border_jax.transforms.await_reward import AwaitReward
from border_jax.transforms.base import Transform
from border_jax.transforms.counterfactuals import Counterfactuals
from border_jax.transforms.horizon import Horizon
from border_jax.transforms.one_hots import OneHots
from border_jax.transforms.price_costs import PriceCosts
from border_jax.transforms.recurrent import Remember
from border_jax.transforms.reward_outliers import RewardOutliers
from border_jax.transforms.ruin import Ruin
from border_jax.transforms.scale_rewards import ScaleRewards
from border_jax.transforms.seek_untried import SeekUntried
from border_jax.transforms.shared_encoder import SharedEncoder
from border_jax.transforms.shift_images import ShiftImages
from border_jax.transforms.show_prices import ShowPrices
from border_jax.transforms.shrinkage import Shrinkage
from border_jax.transforms.standardise import Standardise
from border_jax.transforms.value_scale import ValueScale
from border_jax.transforms.zoom_actions import ZoomActions

_AGENTS_OWN = ("models", "params", AVERAGE, POOL)


@dataclass(frozen=True, eq=False)
class Chain:
    """The transforms from replay to the agent, and the agent as it is bound to what the last of them gives."""

    transforms: tuple[Transform, ...]
    agent: Any

    @classmethod
    def of(cls, agent: Agent, spec: Spec, fixed_statistics: bool) -> "Chain":
        """Build the chain for those spaces. With `fixed_statistics`, a dataset gives those of its observations."""
        chain = cls((), agent.bind(replace(spec, observation=spec.observation.unmasked)))
        agent = chain.agent
        if agent.counterfactuals and (agent.gamma != "auto" or spec.limits):
            problem = "applies only where the run finds its horizon, and not with constraints; remove it"
            raise ConfigError(problem, "counterfactuals")
        chain = chain._then(*_for_exploration(agent, spec))
        if agent.transforms:
            # A user's transform gets the env's own units, and what it returns is standardised like any observation.
            chain = chain._then(*_for_categories(chain._observation))
            with within("transforms"):
                chain = chain._then(*map(_users_transform, agent.transforms))
        chain = chain._then(*[PriceCosts()] * bool(spec.limits), *_for_rewards(agent))
        chain = chain._then(*_for_units(agent, chain._observation, fixed_statistics and not agent.transforms))
        chain = chain._then(*_for_categories(chain._observation))
        chain = chain._then(*_for_images(agent, chain._observation))
        chain = chain._then(*_for_actions(agent))
        chain = chain._then(*_for_horizon(agent, spec))
        chain = chain._then(Remember(agent.memory)) if agent.memory else chain
        return chain._then(ShowPrices()) if spec.limits else chain

    def reward_unit(self, states: Mapping[str, Any]) -> Any:
        """Return the factor from the values that the agent learns to the user's units."""
        return math.prod(transform.reward_unit(states.get(transform.name)) for transform in self.transforms)

    def value_offset(self, states: Mapping[str, Any]) -> Any:
        """Return what has to be added to those values, in the user's units."""
        return sum(transform.value_offset(states.get(transform.name)) for transform in self.transforms)

    @property
    def _observation(self) -> ObservationSpec:
        return self.agent.spec.observation

    def _then(self, *transforms: Transform) -> "Chain":
        chain = self
        for transform in transforms:
            bound = transform.bind(chain.agent)
            if bound.name in (*_AGENTS_OWN, *(earlier.name for earlier in chain.transforms)):
                raise ConfigError(f"two parts have the name {bound.name!r}; give your transform another `name`")
            chain = Chain((*chain.transforms, bound), bound.next_agent)
        return chain


def _users_transform(given: Any) -> Transform:
    transform = given() if isinstance(given, Target) else given
    if not isinstance(transform, Transform):
        raise ConfigError(f"should be instances of border_jax.Transform, got {transform!r}")
    return transform


def _for_exploration(agent: Agent, spec: Spec) -> Iterator[Transform]:
    if isinstance(agent, DQN) and agent.seek_untried:
        if not can_seek(spec):
            problem = f"needs up to {MOST_ACTIONS_TO_SEEK} Discrete actions, with no mask and no images; remove it"
            raise ConfigError(problem, "seek_untried")
        yield SeekUntried()


def _for_rewards(agent: Agent) -> Iterator[Transform]:
    if isinstance(agent, GreedyAgent) and agent.await_reward:
        yield AwaitReward()
    if agent.wants_scaled_rewards and agent.gamma != "auto":
        yield ScaleRewards()


def _for_actions(agent: Agent) -> Iterator[Transform]:
    if agent.zoom_actions and (agent.memory or not agent.spec.action.n_continuous):
        raise ConfigError("applies only to continuous actions, and not with memory; remove it", "zoom_actions")
    if agent.zoom_actions:
        yield ZoomActions()


def _for_horizon(agent: Agent, spec: Spec) -> Iterator[Transform]:
    if agent.gamma == "auto":
        yield RewardOutliers()
        if agent.spec.action.n_continuous:
            yield Ruin()
        yield from (
            Horizon(),
            *[Counterfactuals(has_masks=bool(spec.observation.mask))] * agent.counterfactuals,
            ValueScale(),
        )
        if agent.optimizer is None and isinstance(agent.learning_rate, float) and not agent.has_own_torso:
            yield Shrinkage()


def _for_units(agent: Agent, observation: ObservationSpec, fixed_statistics: bool) -> Iterator[Transform]:
    everything = agent.normalize_obs is True
    if everything and VECTOR not in observation.parts:
        raise ConfigError("does not apply to images, which are scaled already; remove it", "normalize_obs")
    if everything or (agent.normalize_obs and any(field.is_quantity for field in observation.fields)):
        yield Standardise(everything, learns=not fixed_statistics, robust=agent.robust_scaling and not everything)


def _for_categories(observation: ObservationSpec) -> Iterator[Transform]:
    if any(field.codes for field in observation.fields):
        yield OneHots()


def _for_images(agent: Agent, observation: ObservationSpec) -> Iterator[Transform]:
    shares_encoder = isinstance(agent, ActorCritic) and agent.share_encoder
    for key, is_set in (("encoder", agent.encoder), ("share_encoder", shares_encoder), ("augment", agent.augment)):
        if is_set and not observation.has_image:
            raise ConfigError("applies only to images, and the observation has none; remove it", key)
    if agent.augment:
        yield ShiftImages()
    if shares_encoder:
        yield SharedEncoder()
