"""Records of training, and the recorders that keep them. Nothing here needs JAX."""

from border_jax.record.base import MemoryRecorder, NullRecorder, Record, Recorder, RunInfo
from border_jax.record.mlflow import MlflowRecorder
from border_jax.record.tensorboard import TensorboardRecorder
from border_jax.record.wandb import WandbRecorder

__all__ = [
    "MemoryRecorder",
    "MlflowRecorder",
    "NullRecorder",
    "Record",
    "Recorder",
    "RunInfo",
    "TensorboardRecorder",
    "WandbRecorder",
]
