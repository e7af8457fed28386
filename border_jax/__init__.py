"""Fast off-policy and offline reinforcement learning in JAX that resumes bit for bit.

The public names are listed in `__init__.pyi`. They load on first use, so importing the package imports no JAX.
"""

import importlib.util

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# Without the modules, or `import *` would replace a program's `logging`.
__all__ = [name for name in _names if not importlib.util.find_spec(f"{__name__}.{name}")]
