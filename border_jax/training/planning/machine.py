"""What a run's bits depend on beside its settings: versions, hardware and threads."""

import logging
import os
import platform
from functools import cache
from importlib import metadata
from typing import Any

import jax
import psutil

from border_jax.agents.base import BUILT_IN, Agent
from border_jax.parallel.layout import Layout
from border_jax.spaces import Spec
from border_jax.training.planning.config import ExperimentConfig
from border_jax.training.planning.plan import Environments

logger = logging.getLogger(__name__)
_PACKAGES = ("border-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "gymnasium", "numpy")
_SMALLEST_SHARED_SIDE = 128
_ACCELERATOR_PLUGINS = ("jax-cuda12-plugin", "jax-cuda13-plugin", "libtpu")


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


@cache
def versions() -> dict[str, str | None]:
    return {"python": platform.python_version(), **{package: _version(package) for package in _PACKAGES}}


def is_small(agent: Agent, spec: Spec) -> bool:
    """Whether no matrix product is large enough for XLA to share among threads, which can change its rounding."""
    if agent.name not in BUILT_IN or agent.name == "iqn" or agent.network or getattr(agent, "critic_network", None):
        return False
    observation = spec.observation
    inputs = sum(field.size for field in observation.fields) * observation.frame_stack + spec.action.size
    has_image = any(field.image for field in observation.fields)
    return not has_image and max(inputs, agent.batch_size, *agent.hidden) < _SMALLEST_SHARED_SIDE


def choose_threads(config: ExperimentConfig, environments: Environments) -> None:
    """For a small network, handing work between threads costs more than the work. JAX must not have started yet."""
    env, _, spec = environments
    if env and spec and env.on_host and len(config.seeds) == config.devices == 1 and is_small(config.agent, spec):
        os.environ.setdefault("PJRT_NPROC", "1")
        if not config.actors and "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
            jax.config.update("jax_cpu_enable_async_dispatch", False)


def describe_machine(layout: Layout, small: bool) -> dict[str, Any]:
    device = layout.devices[0]
    machine: dict[str, Any] = {**versions(), "device": f"{device.device_kind} ({platform.machine()})"}
    if device.platform == "cpu" and not small:
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
        machine["threads"] = int(os.environ.get("PJRT_NPROC") or cores or 1)
    return machine


def announce_devices(layout: Layout) -> None:
    device = layout.devices[0]
    logger.info("Devices: %d x %s", len(layout.devices), device.device_kind)
    installed = [name for name in _ACCELERATOR_PLUGINS if _version(name)]
    if device.platform == "cpu" and installed and os.environ.get("JAX_PLATFORMS") != "cpu":
        logger.warning(
            "%s is installed, but JAX fell back to the CPU. Check the driver, or set JAX_PLATFORMS=cpu if you mean it.",
            installed[0],
        )
