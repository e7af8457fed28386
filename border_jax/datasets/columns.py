"""Datasets as named columns, read one at a time. Parts of a nested observation are `observations/<path>`."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from border_jax.errors import ConfigError, import_extra, suggest
from border_jax.utils.files import replacing

DATASET_VERSION = 1
_VERSION_KEY = "border_jax_version"
_HDF5_SIGNATURE = b"\x89HDF"
READ_ERRORS = (OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Columns:
    names: list[str]
    _read: Callable[[str], Any]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise ConfigError(f"has no key {name!r}; {suggest(name, self.names)}")
        try:
            column = np.asarray(self._read(name))
        except READ_ERRORS as error:
            raise ConfigError(f"{name!r} is damaged, or holds Python objects instead of numbers ({error})") from error
        if column.dtype.kind not in "biuf":
            raise ConfigError(f"{name!r} should hold numbers, not {column.dtype}")
        return column


def flatten_columns(tree: Mapping[str, Any]) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(dict(tree))
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def write_npz(path: Path, columns: Mapping[str, Any]) -> None:
    arrays: dict[str, Any] = {_VERSION_KEY: DATASET_VERSION, **flatten_columns(columns)}
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


@contextmanager
def open_file(path: Path) -> Iterator[Columns]:
    """An `.npz` or HDF5 file, whatever its name."""
    try:
        with path.open("rb") as raw:
            signature = raw.read(len(_HDF5_SIGNATURE))
        if signature == _HDF5_SIGNATURE:
            file = import_extra("h5py", "offline").File(path, "r")
            names: list[str] = []
            file.visititems(lambda name, entry: names.append(name) if hasattr(entry, "shape") else None)
        elif signature.startswith(b"PK"):
            file = np.load(path, allow_pickle=False)
            names = file.files
        else:
            raise ConfigError("is neither an .npz nor an HDF5 file")
    except ConfigError:
        raise
    except READ_ERRORS as error:
        raise ConfigError(
            f"cannot be read: {getattr(error, 'strerror', None) or f'cut off or damaged ({error})'}"
        ) from error
    with file:
        columns = Columns(names, file.__getitem__)
        if _VERSION_KEY in names and columns[_VERSION_KEY] > DATASET_VERSION:
            raise ConfigError(f"has format version {columns[_VERSION_KEY]}; upgrade border-jax to read it")
        yield columns
