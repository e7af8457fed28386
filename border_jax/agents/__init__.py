"""The agents, one file each, and the parts that a new one is written from."""

from border_jax.agents.action_head import ActionHead
from border_jax.agents.actor_critic import ActorCritic
from border_jax.agents.base import Agent
from border_jax.agents.choices import Choices, value_of
from border_jax.agents.critic import CriticAgent, every, polyak_update, td_target
from border_jax.agents.deterministic import DeterministicActorCritic
from border_jax.agents.distributions import Distribution
from border_jax.agents.held_noise import hold_start
from border_jax.agents.reward_scale import RewardScale
from border_jax.agents.situation import Situation
from border_jax.agents.soft import SoftActorCritic
from border_jax.agents.value import ValueAgent
from border_jax.core.types import Batch, UpdateInfo
from border_jax.core.windows import Latest, NSteps, Sequences
from border_jax.nn.gaussians import bounded_mean_log_prob, bounded_mean_sample, squashed_draw
from border_jax.nn.modules import MLP, ActionValue, Gaussian, Outputs, Quantiles, StateValue
from border_jax.nn.network import Ensemble, Model, Network, gradient_step
from border_jax.nn.residual import Residual, unit_weights
from border_jax.nn.returns import Atoms, quantile_losses
from border_jax.spaces import ActionSpec, Extra

__all__ = [
    "MLP",
    "ActionHead",
    "ActionSpec",
    "ActionValue",
    "ActorCritic",
    "Agent",
    "Atoms",
    "Batch",
    "Choices",
    "CriticAgent",
    "DeterministicActorCritic",
    "Distribution",
    "Ensemble",
    "Extra",
    "Gaussian",
    "Latest",
    "Model",
    "NSteps",
    "Network",
    "Outputs",
    "Quantiles",
    "Residual",
    "RewardScale",
    "Sequences",
    "Situation",
    "SoftActorCritic",
    "StateValue",
    "UpdateInfo",
    "ValueAgent",
    "bounded_mean_log_prob",
    "bounded_mean_sample",
    "every",
    "gradient_step",
    "hold_start",
    "polyak_update",
    "quantile_losses",
    "squashed_draw",
    "td_target",
    "unit_weights",
    "value_of",
]
