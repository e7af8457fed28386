"""The agents, one file each, and the parts that a new one is written from."""

from border_jax.agents.actor_critic import ActorCritic
from border_jax.agents.base import Agent
from border_jax.agents.critic import CriticAgent, every, td_target
from border_jax.agents.value import ValueAgent
from border_jax.core.types import Batch, UpdateInfo
from border_jax.nn.modules import Gaussian, Outputs
from border_jax.nn.network import Model, Network
from border_jax.spaces import ActionSpec, Extra

__all__ = [
    "ActionSpec",
    "ActorCritic",
    "Agent",
    "Batch",
    "CriticAgent",
    "Extra",
    "Gaussian",
    "Model",
    "Network",
    "Outputs",
    "UpdateInfo",
    "ValueAgent",
    "every",
    "td_target",
]
