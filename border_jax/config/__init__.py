"""Typed, frozen, validated and versioned configs."""

from border_jax.config.base import Config
from border_jax.config.data import (
    ActorManagerConfig,
    DatasetConfig,
    HindsightConfig,
    InitFrom,
    PerConfig,
    ReplayBufferConfig,
    StepProcessorConfig,
)
from border_jax.config.env import AtariConfig, EnvConfig
from border_jax.config.target import Target
from border_jax.config.trainer import AsyncTrainerConfig, TrainerConfig

__all__ = [
    "ActorManagerConfig",
    "AsyncTrainerConfig",
    "AtariConfig",
    "Config",
    "DatasetConfig",
    "EnvConfig",
    "HindsightConfig",
    "InitFrom",
    "PerConfig",
    "ReplayBufferConfig",
    "StepProcessorConfig",
    "Target",
    "TrainerConfig",
]
