"""Keeping a store equal to a local run folder, from a thread that training never waits for."""

import hashlib
import io
import logging
import os
import re
import shutil
import threading
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.lookup import BEST, CHECKPOINTS
from border_jax.checkpoint.pieces import PIECES
from border_jax.checkpoint.store import OBJECTS, TRANSFERS, Head, Store, StoreError
from border_jax.errors import FolderTaken

logger = logging.getLogger(__name__)
SECONDS_BETWEEN_LOOKS = 3.0  # So often it looks at the head for another trainer, and tries again in an outage.
# It waits so long without progress: at the end, and after a stop signal.
PATIENCE_SECONDS, HURRIED_SECONDS = 120.0, 15.0
OWNER, _OUTBOX = ".owner", ".outbox"
_LOCAL_ONLY = re.compile(r"(^|/)\.(lock|lease|owner|outbox|writing-|discarded-|.*\.partial$)")
_OBJECT = re.compile(rf"{OBJECTS}/(\d+)/[0-9a-f]{{32}}")
Stamp = tuple[int, int, int]


class Uploader:
    def __init__(self, store: Store, path: Path, head: Head, version: Any, unchanged: Iterable[str]) -> None:
        """`head` is this trainer's, and `unchanged` are the paths that it and the folder agree on."""
        self._store, self._path, self._head, self._version = store, path, head, version
        # This is what the store has.
        self._keys = {name: (_stamp(path / name), head.files[name]) for name in unchanged}
        self._copied: dict[str, str] = {}
        self.changing = threading.Lock()  # It is held while the folder is not fit to be uploaded.
        self._wake = threading.Event()
        self._changes = self._uploaded = 0
        self._progress_at, self._ending = 0.0, False
        self._problem: Exception | None = None
        self._thread = threading.Thread(target=self._upload_on_change, name="upload", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._ending = True
        self._wake.set()
        self._thread.join(1)

    def check(self) -> None:
        if isinstance(self._problem, FolderTaken):
            raise self._problem

    def _check_store(self) -> None:
        head, version = self._store.read_head()
        if head.owner != self._head.owner:
            raise FolderTaken(f"another trainer has taken over {self._store.url}, so this one stops")
        self._version = version

    def note_change(self) -> int:
        with self.changing:
            self._changes += 1
        self._wake.set()
        return self._changes

    def sync(self, hurry: Callable[[], object]) -> None:
        wanted, self._progress_at = self.note_change(), time.monotonic()
        while self._uploaded < wanted:
            self.check()
            if time.monotonic() - self._progress_at > (HURRIED_SECONDS if hurry() else PATIENCE_SECONDS):
                problem = self._problem or f"{self._store.url} does not answer"
                raise StoreError(
                    f"{problem}. The newest state is in {self._path}: the same command on this machine uploads it, "
                    "and on another continues from the last upload"
                )
            time.sleep(0.02)

    def _upload_on_change(self) -> None:
        while not self._ending:
            self._wake.wait(SECONDS_BETWEEN_LOOKS)
            self._wake.clear()
            try:
                wanted = self._changes
                self._upload() if self._uploaded < wanted else self._check_store()
            except FolderTaken as error:
                self._problem = error
                return
            except (StoreError, OSError) as error:
                if not (self._problem or self._ending):
                    logger.warning("%s. Training goes on, and the upload will be tried again.", error)
                self._problem = error
            else:
                if self._problem:
                    logger.info("%s answers again", self._store.url)
                self._uploaded, self._problem = wanted, None

    def _upload(self) -> None:
        with self.changing:
            paths, fresh = self._snapshot()

        def send(path: str) -> None:
            stamp, content = fresh[path]
            data = content.read_bytes() if isinstance(content, Path) else content
            # Under this trainer's own epoch, so that an earlier one never deletes what a later one needs.
            key = f"{OBJECTS}/{self._head.epoch}/{hashlib.sha256(data).hexdigest()[:32]}"
            self._store.put(key, data)
            self._keys[path], self._progress_at = (stamp, key), time.monotonic()

        _in_parallel(send, list(fresh))
        self._keys = {path: self._keys[path] for path in paths}
        head = Head(epoch=self._head.epoch, owner=self._head.owner, files={p: self._keys[p][1] for p in paths})
        while not (version := self._store.write_head(head, self._version)):
            self._check_store()  # It may be our own write, whose answer was lost.
        self._head, self._version = head, version
        self._copy_plain_files([path for path in paths if path.split("/")[0] not in (CHECKPOINTS, BEST, PIECES)])
        needed = set(head.files.values())
        found = (_OBJECT.fullmatch(key) for key in self._store.keys(OBJECTS) if key not in needed)
        if unused := [match[0] for match in found if match and int(match[1]) <= head.epoch]:
            self._store.delete(unused)

    def _snapshot(self) -> tuple[list[str], dict[str, tuple[Stamp, bytes | Path]]]:
        """Return all paths, and the content of those that have changed. Links keep pieces from being rotated away."""
        outbox = self._path / _OUTBOX
        fresh: dict[str, tuple[Stamp, bytes | Path]] = {}
        shutil.rmtree(outbox, ignore_errors=True)
        outbox.mkdir(parents=True)
        paths = list(self._paths(self._path))
        if not (self._path / OWNER).exists():
            raise FolderTaken(f"{self._path} was deleted, so this trainer stops; the same command continues the run")
        for path in paths:
            source = self._path / path
            if self._keys.get(path, (None,))[0] == (stamp := _stamp(source)):
                continue
            if path.startswith(f"{PIECES}/"):
                os.link(source, outbox / source.name)
                fresh[path] = stamp, outbox / source.name
            else:
                fresh[path] = stamp, _zipped(source) if path.endswith("/") else source.read_bytes()
        # A cleaner of caches may have taken a piece that the store still has.
        named = {f"{PIECES}/{name}" for name in CheckpointDirectory(self._path / CHECKPOINTS).piece_names()}
        return sorted({*paths, *(named & self._keys.keys())}), fresh

    def _paths(self, folder: Path) -> Iterator[str]:
        """Each item of a checkpoint is one path, since it has many small files."""
        for entry in sorted(folder.iterdir()):
            path = entry.relative_to(self._path).as_posix()
            if _LOCAL_ONLY.search(path):
                continue
            if not entry.is_dir():
                yield path
            elif path.split("/")[0] in (CHECKPOINTS, BEST) and path.count("/") == 2:
                yield f"{path}/"
            else:
                yield from self._paths(entry)

    def _copy_plain_files(self, paths: list[str]) -> None:
        """Upload the plain files under their own names too, for people and TensorBoard. The run never reads these."""

        def copy(path: str) -> None:
            self._store.put(path, (self._path / path).read_bytes())
            self._copied[path] = self._keys[path][1]

        _in_parallel(copy, [p for p in paths if not p.startswith(".") and self._copied.get(p) != self._keys[p][1]])


def _in_parallel(function: Callable[[str], None], paths: list[str]) -> None:
    """On daemon threads, so that a store that hangs cannot keep the process from ending."""
    errors: list[Exception] = []

    def work(share: list[str]) -> None:
        try:
            for path in share:
                function(path)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=(paths[i::TRANSFERS],), daemon=True) for i in range(TRANSFERS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _zipped(folder: Path) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    return data.getvalue()
