"""Finding event files, and reading their scalars."""

import logging
import os
import re
import struct
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tensorboardX.record_writer import masked_crc32c

from border_jax.errors import ConfigError, import_extra

logger = logging.getLogger(__name__)

_MAX_LISTED_ENTRIES = 20
_HEADER = struct.Struct("<QI")  # A TFRecord starts with its length, and the checksum of that.


@dataclass(frozen=True)
class Series:
    """The values of one tag."""

    step: np.ndarray
    value: np.ndarray
    wall_time: np.ndarray

    def by_step(self) -> "Series":
        """Return the series in ascending order of step, with the last value that each step was given."""
        chosen = last_of_each(self.step)
        return Series(self.step[chosen], self.value[chosen], self.wall_time[chosen])


def last_of_each(keys: np.ndarray) -> np.ndarray:
    """The index of the last occurrence of each key, in ascending order of key."""
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def event_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*tfevents*") if path.is_file())


def require_folder(path: Path) -> None:
    if not path.is_dir():
        raise ConfigError(f"{path} is a file; give its folder" if path.exists() else f"{path} does not exist")


def log_folders(root: Path) -> list[Path]:
    """`root` and the folders below it that hold event files, with `seed_2` before `seed_10`."""
    require_folder(root)
    found, visited = [], set()
    for name, subfolders, _ in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        subfolders.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        if event_files(folder):
            found.append(folder)
    return found


def read_tree(root: Path) -> Iterator[tuple[Path, dict[str, Series]]]:
    """The scalars of each folder under `root` that has some. Having none at all is an error."""
    empty = True
    for folder in log_folders(root):
        if scalars := read_scalars(folder):
            empty = False
            yield folder, scalars
    if empty:
        entries = sorted(path.name for path in root.iterdir())
        listing = ", ".join(entries[:_MAX_LISTED_ENTRIES]) + ", ..." * (len(entries) > _MAX_LISTED_ENTRIES)
        raise ConfigError(f"no TensorBoard scalars in or under {root}; it holds {listing or 'nothing'}")


def unknown_tag(tag: str, known: Iterable[str]) -> ConfigError:
    return ConfigError(f"no scalar is tagged {tag!r}; the tags are: {', '.join(sorted(set(known)))}")


def read_scalars(folder: Path) -> dict[str, Series]:
    """Every scalar of the folder's own files, in written order, less those that a resume made void."""
    # Per tag: steps, values, wall times, and how many resume markers came before.
    columns: dict[str, tuple[array, ...]] = defaultdict(lambda: tuple(array(code) for code in "qddq"))
    marker_steps: list[int] = []
    for step, wall_time, tag, value in scan(folder):
        if tag is None:
            marker_steps.append(step)
        else:
            steps, values, wall_times, markers_before = columns[tag]
            steps.append(step)
            values.append(value)
            wall_times.append(wall_time)
            markers_before.append(len(marker_steps))

    # A value stands if its step is below that of every later marker. One pass, however many resumes.
    void_from = np.minimum.accumulate([np.iinfo(np.int64).max, *reversed(marker_steps)])[::-1]
    scalars = {}
    for tag in sorted(columns):
        *fields, sessions = map(np.asarray, columns[tag])
        stands = fields[0] < void_from[sessions]
        if stands.any():
            scalars[tag] = Series(*(field[stands] for field in fields))
    return scalars


def scan(folder: Path) -> Iterator[tuple[int, float, str | None, float]]:
    """`(step, wall_time, tag, value)` of each scalar, and of each resume marker, whose tag is None."""
    protos = import_extra("tensorboard.compat.proto.event_pb2", "plot")
    make_ndarray = import_extra("tensorboard.util.tensor_util", "plot").make_ndarray
    plugins: dict[str, str] = {}  # A writer may name a tag's plugin on its first value only.
    for path in event_files(folder):
        for event in map(protos.Event.FromString, _records(path)):
            if event.HasField("session_log") and event.session_log.status == protos.SessionLog.START:
                yield event.step, event.wall_time, None, 0.0
            for value in event.summary.value:
                kind = value.WhichOneof("value")
                if kind == "simple_value":
                    yield event.step, event.wall_time, value.tag, value.simple_value
                elif kind == "tensor":
                    plugin = plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
                    if plugin in ("scalars", ""):
                        tensor = make_ndarray(value.tensor)
                        if tensor.size == 1 and tensor.dtype.kind in "biuf":
                            yield event.step, event.wall_time, value.tag, float(tensor.item())


def _records(path: Path) -> Iterator[bytes]:
    """The whole records at the start of a file. One that stops short is normal in a run that is live, or was killed."""
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, checksum = _HEADER.unpack(header)
            whole = checksum == masked_crc32c(header[:8])
            if whole and len(data := file.read(length + 4)) < length + 4:
                return
            if not (whole and int.from_bytes(data[-4:], "little") == masked_crc32c(data[:-4])):
                logger.warning("%s is damaged; reading only what comes before the damage", path)
                return
            yield data[:-4]
