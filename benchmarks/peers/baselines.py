"""Build a model of Stable-Baselines3 or SBX, which share one interface."""

import importlib

import torch
from stable_baselines3.common.logger import configure

MODULES = {"SB3": "stable_baselines3", "SBX": "sbx"}


def build_model(library: str, algorithm: str, policy: str, env, **settings):
    """A model that logs to TensorBoard in the working directory."""
    if library == "SBX":
        # It only wraps batches in tensors, and torch's idle threads would spin against XLA's.
        torch.set_num_threads(1)
    model_class = getattr(importlib.import_module(MODULES[library]), algorithm.upper())
    model = model_class(policy, env, **settings)
    model.set_logger(configure("tensorboard", ["tensorboard"]))
    return model


def describe_device(library: str, model) -> str:
    if library == "SBX":
        # Imported here, so that SB3's start-up does not pay for it.
        import jax

        return jax.devices()[0].device_kind
    if model.device.type == "cuda":
        return torch.cuda.get_device_name(model.device)
    return f"cpu, threads: {torch.get_num_threads()}"
