"""One checkpoint: Orbax items that map names to arrays, and a JSON manifest with their checksums.

Orbax restores a flipped bit, or another shape, without a word. So every array is checked here.
"""

import json
import logging
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from border_jax.core.types import PyTree
from border_jax.distributed import is_main_process
from border_jax.errors import CheckpointError, ConfigError
from border_jax.parallel.hosts import exchange

CHECKPOINT_VERSION = 1
MANIFEST = "manifest"
ITEMS = ("policy", "agent", "experience")
ENTRIES = {MANIFEST, *ITEMS, "_CHECKPOINT_METADATA", "commit_success.txt"}
_CHUNK_BYTES = 16 * 2**20  # restores several times faster than whole arrays, in less memory
_SAVE_TIMEOUT_SECONDS = 3600
_IMPORTING = threading.Lock()


def orbax() -> Any:
    """Imported on first use, since that takes a second."""
    with _IMPORTING:
        import orbax.checkpoint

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


def name_leaves(tree: PyTree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _stored_leaves(tree: PyTree) -> dict[str, Any]:
    """Orbax takes no empty array."""
    return {name: leaf for name, leaf in name_leaves(tree).items() if leaf.size}


def _checksums(array: Any, first_rows: Iterable[str] = ("0",)) -> dict[str, int]:
    """Of the pieces that are on this process's devices, by their first row. A NumPy array is cut at `first_rows`."""
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if isinstance(array, jax.Array):
        pieces = {(s.index[0].start or 0) if s.index else 0: s.data for s in array.addressable_shards}
    else:
        rows = sorted(map(int, first_rows))
        pieces = dict(zip(rows, np.split(np.atleast_1d(array), rows[1:]), strict=True))
    return {str(row): zlib.crc32(np.ravel(piece).view(np.uint8).data) for row, piece in pieces.items()}


def _seal(content: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


class Writer:
    """Saves in the background, one checkpoint at a time. All processes must call it together."""

    def __init__(self, name: str) -> None:
        ocp = orbax()
        self._checkpointer = ocp.AsyncCheckpointer(
            ocp.CompositeCheckpointHandler(),
            async_options=ocp.options.AsyncOptions(
                timeout_secs=_SAVE_TIMEOUT_SECONDS, create_directories_asynchronously=False
            ),
            multiprocessing_options=ocp.options.MultiprocessingOptions(barrier_sync_key_prefix=name),
        )
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(
        self, path: Path, items: Mapping[str, PyTree], info: Mapping[str, Any], on_commit: Callable[[], None]
    ) -> None:
        """Returns once the arrays are copied. `on_commit` runs on the main process when `path` is whole."""
        ocp = orbax()
        arrays = {item: leaves for item, tree in items.items() if (leaves := _stored_leaves(tree))}
        by_process = exchange(jax.tree.map(_checksums, arrays))
        index = {
            item: {
                name: {
                    "shape": leaf.shape,
                    "dtype": str(leaf.dtype),
                    "crc32": {row: crc for sums in by_process[::-1] for row, crc in sums[item][name].items()},
                }
                for name, leaf in leaves.items()
            }
            for item, leaves in arrays.items()
        }
        content = json.loads(json.dumps({"version": CHECKPOINT_VERSION, "info": info, "arrays": index}))
        chunked = ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES)
        args = {item: ocp.args.PyTreeSave(leaves, dict.fromkeys(leaves, chunked)) for item, leaves in arrays.items()}
        args[MANIFEST] = ocp.args.JsonSave({"crc32": _seal(content), "content": content})
        self._checkpointer.save(path.resolve(), args=ocp.args.Composite(**args))
        self._pending = self._thread.submit(self._finish, on_commit if is_main_process() else lambda: None)

    def _finish(self, on_commit: Callable[[], None]) -> None:
        self._checkpointer.wait_until_finished()
        on_commit()

    def wait(self) -> None:
        if self._pending:
            self._pending.result()

    def check(self) -> None:
        if self._pending and self._pending.done():
            self.wait()


@cache
def _reader() -> Any:
    """Reading needs no other process."""
    return orbax().PyTreeCheckpointHandler()


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    info: dict[str, Any]
    arrays: dict[str, dict[str, Any]]

    @classmethod
    def open(cls, path: Path) -> "Checkpoint":
        try:
            envelope = json.loads((path / MANIFEST / "metadata").read_bytes())
            content, intact = envelope["content"], envelope["crc32"] == _seal(envelope["content"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise CheckpointError(f"{path} is damaged: its manifest cannot be read ({error})") from error
        if not intact:
            raise CheckpointError(f"{path} is damaged: its manifest fails its checksum")
        if content["version"] > CHECKPOINT_VERSION:
            raise ConfigError(f"{path} has format version {content['version']}; upgrade border-jax to read it")
        return cls(path, content["info"], content["arrays"])

    def read(self, item: str, template: PyTree) -> PyTree:
        """Leaves of `template` with a sharding come back on its devices, and the others as NumPy arrays."""
        wanted, stored = _stored_leaves(template), self.arrays.get(item, {})
        for name in sorted({*wanted, *stored}):
            found = f"{stored[name]['dtype']}{stored[name]['shape']}" if name in stored else "nothing"
            needed = f"{wanted[name].dtype}{list(wanted[name].shape)}" if name in wanted else "nothing"
            if found != needed:
                raise ConfigError(f"{self.path} holds {found} for {item} {name}, but this agent and env need {needed}")
        arrays = self.read_arrays(item, {name: getattr(leaf, "sharding", None) for name, leaf in wanted.items()})
        leaves = [
            arrays[name] if leaf.size else np.zeros(leaf.shape, leaf.dtype)
            for name, leaf in name_leaves(template).items()
        ]
        return jax.tree.unflatten(jax.tree.structure(template), leaves)

    @root_logger_preserved()
    def read_arrays(self, item: str, shardings: Mapping[str, Any] | None = None) -> dict[str, Any]:
        ocp, stored = orbax(), self.arrays.get(item, {})
        if not stored:
            return {}
        how = {
            name: ocp.ArrayRestoreArgs(sharding=sharding)
            if (sharding := (shardings or {}).get(name))
            else ocp.RestoreArgs(restore_type=np.ndarray)
            for name in stored
        }
        try:
            arrays = _reader().restore(
                epath.Path(self.path.resolve() / item), args=ocp.args.PyTreeRestore(restore_args=how)
            )
        except MemoryError:
            raise
        except Exception as error:
            raise CheckpointError(f"{self.path} is damaged: {item} cannot be read ({first_line(error)})") from error
        if arrays.keys() != stored.keys():
            raise CheckpointError(f"{self.path} is damaged: {item} has the wrong arrays")
        for name, array in arrays.items():
            expected = stored[name]["crc32"]
            if not _checksums(array, expected).items() <= expected.items():
                raise CheckpointError(f"{self.path} is damaged: {item} {name} fails its checksum")
        return arrays


def first_line(error: BaseException) -> str:
    """Tensorstore appends pages of context to its errors."""
    return (str(error) or type(error).__name__).splitlines()[0].split(" [")[0]
