"""JAX's persistent cache. It is a setting of the process, which the library puts back when it is done."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from border_jax.utils.files import cache_home

MAX_BYTES = 2**30
_FOR_GOOD = ExitStack()
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.<>-]+)'")


def cache_compilations() -> None:
    """Keep compiled programs on disk, for the rest of the process."""
    _FOR_GOOD.enter_context(caching_compilations())


@contextmanager
def caching_compilations() -> Iterator[None]:
    """A cache that the user has set up is left alone."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    if "JAX_COMPILATION_CACHE_DIR" in os.environ or jax.config.values["jax_compilation_cache_dir"]:
        yield
        return
    folder = cache_home() / "border-jax"
    # JAX's own limit takes a lock for every read, and fails on entries that were written without it.
    with suppress(OSError):  # Another process may be doing the same.
        drop_oldest(folder)
    ours = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": 0}
    with ExitStack() as undo:
        undo.callback(reset_cache)
        for name, value in ours.items():
            undo.callback(jax.config.update, name, jax.config.values[name])
            jax.config.update(name, value)
        undo.callback(setattr, warnings, "showwarning", warnings.showwarning)
        _replace_torn_entries(folder)
        reset_cache()  # JAX decides once whether it has one
        yield


def drop_oldest(folder: Path) -> None:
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
