"""What a run's bits depend on beside its settings: versions, hardware and threads."""

import logging
import os
import platform
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import psutil

from border_jax import backend
from border_jax.errors import install_hint
from border_jax.parallel.layout import Layout
from border_jax.training.planning.plan import Plan
from border_jax.training.planning.size import suits_one_cpu_thread

logger = logging.getLogger(__name__)
_PACKAGES = ("border-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "gymnasium", "numpy")
_SIMULATORS = {"mujoco": "mujoco", "ale_py": "ale-py", "Box2D": "Box2D", "gymnax": "gymnax", "warp": "warp-lang"}
_JAX_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_disable_most_optimizations")
_ACCELERATOR_PLUGINS = ("jax-cuda12-plugin", "jax-cuda13-plugin", "libtpu")


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


@cache
def versions() -> dict[str, str | None]:
    return {"python": platform.python_version(), **{package: _version(package) for package in _PACKAGES}}


@cache
def _cpu_model() -> str:
    """A virtual machine's name for it may cover several generations, so the numbers count too."""
    listing = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    found = re.findall(r"^(?:model name|cpu family|model|CPU implementer|CPU part)\s*: (.*)", listing, re.MULTILINE)
    return " ".join(dict.fromkeys(found)) or platform.processor()


def describe_machine(layout: Layout, rounds_alike_on_any_cores: bool) -> dict[str, Any]:
    device = layout.devices[0]
    machine: dict[str, Any] = {**versions(), "device": f"{device.device_kind} ({platform.machine()})"}
    machine |= {"backend": backend.current().name, "repeats": backend.current().repeats(layout.deterministic)}
    machine |= {"cpu": _cpu_model(), "XLA_FLAGS": " ".join(sorted(set(os.environ.get("XLA_FLAGS", "").split())))}
    machine |= {name: jax.config.values[name] for name in _JAX_SETTINGS}
    machine |= {package: _version(package) for module, package in _SIMULATORS.items() if module in sys.modules}
    if device.platform == "cpu" and not rounds_alike_on_any_cores:
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
        machine["threads"] = int(os.environ.get("PJRT_NPROC") or cores or 1)
    return machine


def reasons_to_differ(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Why a run that continues on the `new` machine may not end as it would have on the `old` one."""
    keys = (old.keys() & new.keys() | {"cpu"}) - {"repeats"}
    reasons = [
        f"{key} was {old.get(key, 'not recorded')} and is {new[key]}" for key in keys if old.get(key) != new[key]
    ]
    repeats = old.get("repeats", True) and new["repeats"]
    return sorted(reasons) + ([] if repeats else ["trainer.deterministic is or was false"])


def announce_devices(plan: Plan) -> None:
    device = plan.layout.devices[0]
    logger.info("Devices: %d x %s", len(plan.layout.devices), device.device_kind)
    advise_on_device(plan)


def advise_on_device(plan: Plan) -> None:
    if plan.layout.devices[0].platform != "cpu":
        if plan.steps.buffer and suits_one_cpu_thread(plan.config, plan.env, plan.learner.spec):
            logger.info(
                "With a network this small on a host env, a step is mostly transfers. A CPU is likely several times "
                "faster: set JAX_PLATFORMS=cpu."
            )
    elif os.environ.get("JAX_PLATFORMS") != "cpu":
        if installed := [name for name in _ACCELERATOR_PLUGINS if _version(name)]:
            problem = f"{installed[0]} is installed, but JAX fell back to the CPU. Check the driver"
        elif gpu := _nvidia_gpu():
            problem = f"JAX is not using this machine's {gpu}. It needs the extra cuda13, or cuda; "
            problem += install_hint("cuda13")
        else:
            return
        logger.warning("%s, or set JAX_PLATFORMS=cpu if you mean it.", problem)


def _nvidia_gpu() -> str | None:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(r"^GPU \d+: ([^(\n]+)", listing, re.MULTILINE)
    return found[1].strip() if found else None
