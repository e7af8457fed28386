"""What is tuned for one kind of device. The rest of the code asks `current()`, and does not know which it got."""

import os

import jax

from border_jax.backend.accelerator import Accelerator
from border_jax.backend.base import Backend
from border_jax.backend.cpu import Cpu
from border_jax.errors import ConfigError, suggest

VARIABLE = "BORDER_JAX_BACKEND"
_BACKENDS = {backend.name: backend for backend in (Cpu(), Accelerator())}


def current() -> Backend:
    """Return the backend of JAX's default device, unless the variable names another: either runs on any device."""
    name = os.environ.get(VARIABLE, "").strip().lower() or ("cpu" if jax.default_backend() == "cpu" else "accelerator")
    if name not in _BACKENDS:
        raise ConfigError(f"is {name!r}; {suggest(name, _BACKENDS)}", VARIABLE)
    return _BACKENDS[name]
