"""Rows of named fields as files that checkpoints share. A piece is named after its content, which is its checksum."""

import hashlib
import re
import threading
from collections.abc import Container, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from border_jax.errors import DamagedCheckpoint
from border_jax.utils.files import replacing

PIECES = "replay"
_OURS = re.compile(r"[0-9a-f]{32}|\.[0-9a-f]{32}\..*partial")
_MOST_WAITING = 16  # With more pieces than this in memory, training waits for the disk.
_THREADS = 4
_LEVEL = -1  # This is fast enough for a disk, and still leaves a twentieth of Atari's frames.


def _name(parts: list[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


class Pieces:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._whole: dict[str, tuple[int, int] | None] = {}  # This process wrote or read these whole.
        self._threads, self._room = ThreadPoolExecutor(_THREADS), threading.Semaphore(_MOST_WAITING)

    def write(self, fields: Mapping[str, np.ndarray]) -> "Future[str | None]":
        """Write a piece in the background. The result is the piece's name, or None for zeros, which are not written."""
        self._room.acquire()
        future = self._threads.submit(self._write, dict(fields))
        future.add_done_callback(lambda _: self._room.release())
        return future

    def is_whole(self, name: str) -> bool:
        """Whether the file is untouched since it was known to be good."""
        return name in self._whole and _stamp(self.folder / name) == self._whole[name]

    def _write(self, fields: dict[str, np.ndarray]) -> str | None:
        parts = [np.ravel(fields[name]).view(np.uint8) for name in sorted(fields)]
        if not any(part.max(initial=0) for part in parts):
            return None
        if not self.is_whole(name := _name(parts)):
            size = sum(part.size for part in parts)
            with (
                replacing(self.folder / name) as file,
                zstandard.ZstdCompressor(_LEVEL).stream_writer(file, size, closefd=False) as writer,
            ):
                for part in parts:
                    writer.write(part.data)
            self._whole[name] = _stamp(self.folder / name)
        return name

    def read(self, name: str, layout: Mapping[str, tuple[str, tuple[int, ...]]]) -> dict[str, np.ndarray]:
        """`layout` has each field's dtype and shape."""
        path = self.folder / name
        sizes = {field: np.dtype(dtype).itemsize * int(np.prod(shape)) for field, (dtype, shape) in layout.items()}
        try:
            with path.open("rb") as file:
                data = zstandard.ZstdDecompressor().stream_reader(file).read(sum(sizes.values()) + 1)
        except (FileNotFoundError, zstandard.ZstdError) as error:
            raise DamagedCheckpoint(f"its piece {path} cannot be read ({error})") from error
        if _name([data]) != name:
            raise DamagedCheckpoint(f"its piece {path} fails its checksum")
        self._whole[name], fields, offset = _stamp(path), {}, 0
        for field, (dtype, shape) in sorted(layout.items()):
            fields[field] = np.frombuffer(data, np.uint8, sizes[field], offset).view(dtype).reshape(shape)
            offset += sizes[field]
        return fields

    def keep_only(self, names: Container[str]) -> None:
        """No piece may be under way."""
        for path in self.folder.iterdir() if self.folder.is_dir() else ():
            if _OURS.fullmatch(path.name) and path.name not in names:
                path.unlink()
                self._whole.pop(path.name, None)
