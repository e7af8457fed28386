"""Weights and optimizer states, as Orbax items that map names to arrays.

Orbax restores a flipped bit, or another shape, without a word. So each array has a checksum in the manifest.
"""

import logging
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from etils import epath

from border_jax.errors import InstallError

_IMPORTING = threading.Lock()


def orbax() -> Any:
    """Imported on first use, since that takes a second."""
    with _IMPORTING:
        try:
            import orbax.checkpoint
        except Exception as error:  # Versions that do not go together fail in many ways.
            raise InstallError(
                f"Orbax cannot be imported ({type(error).__name__}: {error}). No checkpoint is at fault; mend the "
                "install, as with: pip install --upgrade orbax-checkpoint"
            ) from error
    return orbax.checkpoint


@contextmanager
def root_logger_preserved() -> Iterator[None]:
    """Orbax logs through absl, which calls `logging.basicConfig` whenever the root logger has no handler."""
    root, stand_in = logging.getLogger(), logging.lastResort
    if root.handlers or stand_in is None:
        yield
        return
    root.addHandler(stand_in)
    try:
        yield
    finally:
        root.removeHandler(stand_in)


@contextmanager
def plain_path(folder: Path) -> Iterator[epath.Path]:
    """A link to it. Orbax reads brackets in a path as a pattern, and `gs:/` anywhere in one as a URL."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "item").symlink_to(folder.resolve())
        yield epath.Path(scratch, "item")


def checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ravel(array).view(np.uint8).data)


def write_item(path: Path, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Returns the item's entry in the manifest."""
    ocp, keys = orbax(), {name: quote(name, safe="") for name in arrays}
    path.mkdir()
    with plain_path(path) as plain:
        handler = ocp.PyTreeCheckpointHandler()
        handler.save(plain, args=ocp.args.PyTreeSave({keys[name]: arrays[name] for name in keys}))
        handler.finalize(plain)
    return {
        name: {"key": keys[name], "shape": array.shape, "dtype": str(array.dtype), "crc32": checksum(array)}
        for name, array in arrays.items()
    }


@root_logger_preserved()
def read_item(path: Path, keys: Iterable[str]) -> dict[str, Any]:
    ocp = orbax()
    how = dict.fromkeys(keys, ocp.RestoreArgs(restore_type=np.ndarray))
    with plain_path(path) as plain:
        return ocp.PyTreeCheckpointHandler().restore(plain, args=ocp.args.PyTreeRestore(restore_args=how))


def first_line(error: BaseException) -> str:
    """Tensorstore appends pages of context to its errors."""
    return (str(error) or type(error).__name__).splitlines()[0].split(" [")[0]
