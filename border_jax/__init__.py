"""Fast off-policy and offline reinforcement learning in JAX that resumes bit for bit.

Names load on first use, so importing the package imports no JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from border_jax.agents import Agent
    from border_jax.agents.awac import AWAC
    from border_jax.agents.bc import BC
    from border_jax.agents.dqn import DQN
    from border_jax.agents.flashsac import FlashSAC
    from border_jax.agents.iql import IQL
    from border_jax.agents.iqn import IQN
    from border_jax.agents.rebrac import ReBRAC
    from border_jax.agents.sac import SAC
    from border_jax.agents.td3 import TD3
    from border_jax.agents.tqc import TQC
    from border_jax.config import (
        ActorManagerConfig,
        AsyncTrainerConfig,
        AtariConfig,
        DatasetConfig,
        EnvConfig,
        HindsightConfig,
        InitFrom,
        PerConfig,
        ReplayBufferConfig,
        StepProcessorConfig,
        TrainerConfig,
    )
    from border_jax.envs.protocol import HostEnvs, JaxEnv, JaxEnvs
    from border_jax.errors import CheckpointError, ConfigError, EnvError, NonFiniteError
    from border_jax.policies.evaluator import Evaluator
    from border_jax.policies.loading import load_policy
    from border_jax.policies.policy import Policy
    from border_jax.record import (
        MemoryRecorder,
        MlflowRecorder,
        NullRecorder,
        Recorder,
        TensorboardRecorder,
        WandbRecorder,
    )
    from border_jax.spaces import Masked
    from border_jax.sweeps.sweep import sweep
    from border_jax.training.async_trainer import AsyncTrainer
    from border_jax.training.experiment import train
    from border_jax.training.stepping.sampler import StepProcessor, SyncSampler
    from border_jax.training.stepping.state import TrainState
    from border_jax.training.trainer import Trainer

_EXPORTS = {
    "training.async_trainer": ("AsyncTrainer",),
    "agents": ("Agent",),
    "agents.awac": ("AWAC",),
    "agents.bc": ("BC",),
    "agents.dqn": ("DQN",),
    "agents.flashsac": ("FlashSAC",),
    "agents.iql": ("IQL",),
    "agents.iqn": ("IQN",),
    "agents.rebrac": ("ReBRAC",),
    "agents.sac": ("SAC",),
    "agents.td3": ("TD3",),
    "agents.tqc": ("TQC",),
    "config": (
        "ActorManagerConfig",
        "AsyncTrainerConfig",
        "AtariConfig",
        "DatasetConfig",
        "EnvConfig",
        "HindsightConfig",
        "InitFrom",
        "PerConfig",
        "ReplayBufferConfig",
        "StepProcessorConfig",
        "TrainerConfig",
    ),
    "envs.protocol": ("HostEnvs", "JaxEnv", "JaxEnvs"),
    "errors": ("CheckpointError", "ConfigError", "EnvError", "NonFiniteError"),
    "spaces": ("Masked",),
    "training.experiment": ("train",),
    "record": ("MemoryRecorder", "MlflowRecorder", "NullRecorder", "Recorder", "TensorboardRecorder", "WandbRecorder"),
    "sweeps.sweep": ("sweep",),
    "policies.evaluator": ("Evaluator",),
    "policies.policy": ("Policy",),
    "training.stepping.sampler": ("StepProcessor", "SyncSampler"),
    "policies.loading": ("load_policy",),
    "training.stepping.state": ("TrainState",),
    "training.trainer": ("Trainer",),
}
_MODULES = ("agents", "config", "distributed", "logging", "numpy_policy", "record", "tensorboard")

__all__ = [
    "AWAC",
    "BC",
    "DQN",
    "IQL",
    "IQN",
    "SAC",
    "TD3",
    "TQC",
    "ActorManagerConfig",
    "Agent",
    "AsyncTrainer",
    "AsyncTrainerConfig",
    "AtariConfig",
    "CheckpointError",
    "ConfigError",
    "DatasetConfig",
    "EnvConfig",
    "EnvError",
    "Evaluator",
    "FlashSAC",
    "HindsightConfig",
    "HostEnvs",
    "InitFrom",
    "JaxEnv",
    "JaxEnvs",
    "Masked",
    "MemoryRecorder",
    "MlflowRecorder",
    "NonFiniteError",
    "NullRecorder",
    "PerConfig",
    "Policy",
    "ReBRAC",
    "Recorder",
    "ReplayBufferConfig",
    "StepProcessor",
    "StepProcessorConfig",
    "SyncSampler",
    "TensorboardRecorder",
    "TrainState",
    "Trainer",
    "TrainerConfig",
    "WandbRecorder",
    "load_policy",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
