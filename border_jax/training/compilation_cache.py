"""JAX's persistent cache. It is a setting of the process, so the library leaves it to the command line."""

import os
import re
import warnings
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from border_jax.utils.files import cache_home

MAX_BYTES = 2**30
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.<>-]+)'")


def cache_compilations() -> None:
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = cache_home() / "border-jax"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # JAX's own limit takes a lock for every read, and fails on entries that were written without it.
        with suppress(OSError):  # another process may be doing the same
            _drop_oldest(folder)
        _replace_torn_entries(folder)


def _drop_oldest(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.glob("*-cache")]
    entries.sort(key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime))
    for total, (_, path) in zip(accumulate(status.st_size for status, _ in entries), entries, strict=True):
        if total > MAX_BYTES:
            path.unlink()


def _replace_torn_entries(folder: Path) -> None:
    """A kill can tear an entry, which JAX then warns of for ever. It names only the program, so all of that name go."""
    show = warnings.showwarning

    def mend_or_show(message: Any, *details: Any, **more: Any) -> None:
        found = _UNREADABLE.match(str(message))
        entries = list(folder.glob(f"{found[1]}-*")) if found else []
        with suppress(OSError):
            for path in entries:
                path.unlink()
            if entries:
                return
        show(message, *details, **more)

    warnings.showwarning = mend_or_show
