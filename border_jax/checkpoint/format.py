"""One checkpoint: a JSON manifest, Orbax items for the weights, and the names of its pieces of experience.

Everything is stored under names. An older format becomes this one as it is read, in `migrations`.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from border_jax.checkpoint.items import checksum, first_line, read_item, write_item
from border_jax.checkpoint.pieces import Pieces
from border_jax.core.types import PyTree
from border_jax.errors import CheckpointError, ConfigError, DamagedCheckpoint, InstallError
from border_jax.utils.files import write_text

CHECKPOINT_VERSION = 2
MANIFEST = "manifest"
Arrays = dict[str, np.ndarray]


def name_leaves(tree: PyTree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _seal(content: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def write_checkpoint(path: Path, items: Mapping[str, PyTree], info: Mapping[str, Any], tables: Any = None) -> None:
    """`items` are on the host. `tables` is, for each device, what `Checkpoint.tables` describes."""
    path.mkdir(parents=True)
    # Orbax takes no empty array.
    arrays = {item: {k: v for k, v in name_leaves(tree).items() if v.size} for item, tree in items.items()}
    index = {item: write_item(path / item, leaves) for item, leaves in arrays.items() if leaves}
    content = json.loads(json.dumps({"version": CHECKPOINT_VERSION, "info": info, "arrays": index, "tables": tables}))
    write_text(path / MANIFEST / "metadata", json.dumps({"crc32": _seal(content), "content": content}))


def read_manifest(path: Path) -> dict[str, Any]:
    with reading_whole(path, MANIFEST):
        envelope = json.loads((path / MANIFEST / "metadata").read_bytes())
        if envelope["crc32"] != _seal(content := envelope["content"]):
            raise DamagedCheckpoint("its manifest fails its checksum")
    if content["version"] > CHECKPOINT_VERSION:
        raise ConfigError(f"{path} has format version {content['version']}; upgrade border-jax to read it")
    return content


@contextmanager
def reading_whole(path: Path, part: str) -> Iterator[None]:
    """Only damage is called damage: a file that may not be read, or a failing mount, says nothing of its content."""
    try:
        try:
            yield
        except (MemoryError, ConfigError, DamagedCheckpoint, InstallError):
            raise
        except (ImportError, AttributeError) as error:
            raise InstallError(
                f"the libraries that read {path} do not work together ({error}); mend the install"
            ) from error
        except Exception as error:
            if isinstance(error, OSError) and error.errno and not isinstance(error, _ABSENT):
                raise
            _read_every_file(path / part)  # Orbax reports all causes alike
            raise DamagedCheckpoint(f"its {part} cannot be read ({first_line(error)})") from error
    except DamagedCheckpoint as error:
        raise DamagedCheckpoint(f"{path} is damaged: {error}") from error
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error}. Nothing was changed; mend that, and try again") from error


_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def _read_every_file(folder: Path) -> None:
    with suppress(*_ABSENT):
        for path in folder.iterdir():
            _read_every_file(path) if path.is_dir() else path.read_bytes()


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    version: int  # This is the version in which it was written.
    info: dict[str, Any]
    arrays: dict[str, dict[str, Any]]  # They give the shape, dtype and checksum, by item and name.
    # By device and table: `fields` has dtypes and shapes, with null for the rows. `pieces` is (first row, rows, name).
    tables: list[dict[str, Any]] | None

    @property
    def entries(self) -> set[str]:
        """What we wrote into its folder."""
        return {MANIFEST, *self.arrays}

    @property
    def piece_names(self) -> set[str]:
        return {piece[2] for device in self.tables or () for table in device.values() for piece in table["pieces"]}

    def read(self, item: str, template: PyTree) -> PyTree:
        """The item's arrays, in the structure of `template`."""
        arrays, wanted = self.read_arrays(item), name_leaves(template)
        self.refuse_other_shapes(item, arrays, {name: leaf for name, leaf in wanted.items() if leaf.size})
        leaves = [arrays[name] if leaf.size else np.zeros(leaf.shape, leaf.dtype) for name, leaf in wanted.items()]
        return jax.tree.unflatten(jax.tree.structure(template), leaves)

    def refuse_other_shapes(self, item: str, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        for name in sorted({*wanted, *stored}):
            found, needed = (
                f"{side[name].dtype}{list(side[name].shape)}" if name in side else "nothing"
                for side in (stored, wanted)
            )
            if found != needed:
                raise ConfigError(f"{self.path} holds {found} for {item} {name}, but this agent and env need {needed}")

    def read_arrays(self, item: str) -> Arrays:
        if not (stored := self.arrays.get(item)):
            return {}
        with reading_whole(self.path, item):
            found = read_item(self.path / item, (entry["key"] for entry in stored.values()))
            arrays = {name: np.asarray(found[entry["key"]]) for name, entry in stored.items()}
            for name, entry in stored.items():
                if (checksum(arrays[name]), list(arrays[name].shape)) != (entry["crc32"], entry["shape"]):
                    raise DamagedCheckpoint(f"{item} {name} fails its checksum")
        return arrays

    def read_table(self, pieces: Pieces, device: int, table: str) -> Iterator[tuple[int, Arrays]]:
        """Yield each piece's first row and its fields. Rows in no piece are zeros."""
        stored = (self.tables or [])[device].get(table, {"pieces": []})
        for start, rows, name in stored["pieces"]:
            layout = {
                field: (dtype, tuple(rows if size is None else size for size in shape))
                for field, (dtype, shape) in stored["fields"].items()
            }
            with reading_whole(self.path, MANIFEST):
                fields = pieces.read(name, layout)
            yield start, fields
