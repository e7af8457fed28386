"""Datasets as named columns, read one at a time. Parts of a nested observation are `observations/<path>`."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from border_jax.config.data import TABLE_SUFFIXES
from border_jax.errors import ConfigError, import_extra, suggest
from border_jax.utils.files import replacing

DATASET_VERSION = 1
ROW, NEXT_ROW = "@row", "@next_row"  # For a table, these columns number a row and its successor in the file.
_VERSION_KEY = "border_jax_version"
_VALUES_AT_A_TIME = 2**17  # This keeps temporaries small beside the dataset.
READ_ERRORS = (OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Columns:
    names: list[str]
    _read: Callable[[str], Any]
    # How to name some row of a column, and one entry of that row, to whoever made the file.
    place: Callable[[str, int, int], str] = lambda name, row, entry: f"in row {row} (counting from 0)"
    used: set[str] = field(default_factory=set)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise ConfigError(f"has no key {name!r}; {suggest(name, self.names)}")
        self.used.add(name)
        try:
            column = np.asarray(self._read(name))
        except READ_ERRORS as error:
            raise ConfigError(f"{name!r} is damaged, or holds Python objects instead of numbers ({error})") from error
        if column.dtype.kind not in "biuf":
            raise ConfigError(f"{name!r} should hold numbers, not {column.dtype}")
        return column

    def has(self, key: str) -> bool:
        return any(name.split("/")[0] == key for name in self.names)

    def checked(self, name: str, count: int | None = None) -> np.ndarray:
        column = self[name]
        if column.ndim == 0 or column.size == 0:
            raise ConfigError(f"{name!r} has no rows")
        if count is not None and len(column) != count:
            raise ConfigError(f"{name!r} has {len(column):,} rows, but 'rewards' has {count:,}")
        if column.dtype.kind == "f":
            largest = np.finfo(np.float32).max
            self.refuse_rows(name, column, lambda x: ~(np.abs(x) <= largest), "is NaN, or infinite in float32")
        return column

    def scalars(self, name: str, count: int | None = None) -> np.ndarray:
        column = self.checked(name, count)
        if column.size != len(column):
            raise ConfigError(f"{name!r} should have one value a row, not shape {column.shape}")
        return column.reshape(-1)

    def flags(self, name: str, count: int, read: Any = scalars) -> np.ndarray:
        column = read(self, name, count)
        self.refuse_rows(name, column, lambda x: (x != 0) & (x != 1), "is neither 0 nor 1")
        return column.astype(bool)

    def refuse_rows(self, name: str, column: np.ndarray, is_bad: Any, problem: str) -> None:
        for rows in slices(column):
            if (bad := is_bad(column[rows])).any():
                row, entry = np.argwhere(bad.reshape(len(bad), -1))[0]
                raise ConfigError(f"{name!r} {problem} {self.place(name, rows.start + row, entry)}")


def slices(array: np.ndarray) -> list[slice]:
    rows = max(1, _VALUES_AT_A_TIME // max(1, array[:1].size))
    return [slice(start, start + rows) for start in range(0, len(array), rows)]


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
            is_zip = raw.read(2) == b"PK"
        if is_zip:
            file = np.load(path, allow_pickle=False)
            names = file.files
        elif path.suffix.lower() in TABLE_SUFFIXES or not import_extra("h5py", "offline").is_hdf5(path):
            raise ConfigError("is neither an .npz nor an HDF5 file; a CSV or Parquet table needs dataset.columns")
        else:
            file, names = import_extra("h5py", "offline").File(path, "r"), []
            file.visititems(lambda name, entry: names.append(name) if hasattr(entry, "shape") else None)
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
