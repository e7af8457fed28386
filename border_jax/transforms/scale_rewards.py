"""Rewards in any units."""

from collections.abc import Mapping

from border_jax.agents.reward_scale import RewardScale
from border_jax.core.types import Array, Batch, Key
from border_jax.spaces import Extra
from border_jax.transforms.base import Link, Transform, Updated

_IN_REWARD_UNITS = ("q_value", "advantage")


class ScaleRewards(Transform):
    """Divides rewards by the spread of the discounted return (Lee et al., 2025). Values are reported undivided."""

    @property
    def name(self) -> str:
        return self.agent._reward_scale_name

    def declare_extras(self) -> Mapping[str, Extra]:
        return RewardScale.extras(self.agent.fixed_gamma)

    def init(self, key: Key) -> RewardScale:
        return RewardScale.empty()

    def for_policy(self, state: RewardScale) -> RewardScale | None:
        # A scale that is stored among the agent's models is no part of stored policies.
        return None if self.name.startswith("models.") else state

    def reward_unit(self, state: RewardScale) -> Array:
        return state.divisor(self.agent.return_bound)

    def update(self, state: RewardScale, batch: Batch, link: Link) -> Updated:
        state = state.updated(batch, link.reduce)
        unit = self.reward_unit(state)
        states, info = link.call_next(batch._replace(reward=batch.reward / unit), link.key)
        metrics = {name: value * unit if name in _IN_REWARD_UNITS else value for name, value in info.metrics.items()}
        return states | {self.name: state}, info._replace(metrics=metrics)
