"""A run whose home is an object store. It trains in a local folder, which a thread uploads after each change."""

import hashlib
import io
import json
import logging
import os
import re
import shutil
import threading
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.lookup import BEST, CHECKPOINTS
from border_jax.checkpoint.pieces import PIECES
from border_jax.checkpoint.store import OBJECTS, TRANSFERS, Head, Store, StoreError, local_copy
from border_jax.distributed import is_distributed
from border_jax.errors import ConfigError, FolderTaken
from border_jax.training.run_folder.folder import Changes, RunFolder
from border_jax.utils.files import cache_home, url_scheme, write_text

logger = logging.getLogger(__name__)
SECONDS_BETWEEN_LOOKS = 3.0  # at the head, for another trainer; also between tries in an outage
PATIENCE_SECONDS, HURRIED_SECONDS = 120.0, 15.0  # without progress, at the end and after a stop signal
_OWNER, _OUTBOX = ".owner", ".outbox"
_LOCAL_ONLY = re.compile(r"(^|/)\.(lock|lease|owner|outbox|writing-|discarded-|.*\.partial$)")
_OBJECT = re.compile(rf"{OBJECTS}/(\d+)/[0-9a-f]{{32}}")
Stamp = tuple[int, int, int]


def open_folder(model_dir: str) -> RunFolder:
    return (
        MirroredFolder(Store(model_dir))
        if url_scheme(model_dir)
        else RunFolder(Path(model_dir).expanduser().absolute())
    )


class MirroredFolder(RunFolder):
    """The newest trainer takes the run over. The one before finds that out at its next look or commit, and stops."""

    def __init__(self, store: Store) -> None:
        if is_distributed():
            raise ConfigError(
                "is a URL, which does not combine with several processes; use a shared folder", "model_dir"
            )
        place = hashlib.sha256(f"{store.endpoint} {store.url}".encode()).hexdigest()[:16]
        name = re.sub(r"^\.*$", "run", store.url.rstrip("/").rpartition("/")[2])
        super().__init__(cache_home().absolute() / "border-jax-runs" / place / name, store.url)
        self._store, self._head, self._version = store, Head(), None
        self._keys: dict[str, tuple[Stamp, str]] = {}  # what the store has of each path
        self._copied: dict[str, str] = {}
        self._changing, self._wake = threading.Lock(), threading.Event()
        self._changes = self._uploaded = 0
        self._progress_at, self._ending = 0.0, False
        self._problem: Exception | None = None

    def _as_stored(self) -> Any:
        return local_copy(self.name, "policy")

    @contextmanager
    def _taken_over(self, changes: Changes, hurry: Callable[[], object]) -> Iterator[None]:
        self._hurry = hurry
        self._take_over(changes)
        uploader = threading.Thread(target=self._upload_on_change, name="upload", daemon=True)
        uploader.start()
        try:
            yield
        except BaseException:
            with suppress(StoreError, FolderTaken):  # the first error is the one to tell
                self.sync()
            raise
        else:
            self.sync()
            if json.loads((self.path / "summary.json").read_bytes())["status"] == "finished":
                self._clear()
        finally:
            self._ending = True
            self._wake.set()
            uploader.join(1)

    def _take_over(self, changes: Changes) -> None:
        """The head is claimed before the download, or a live trainer would keep it moving."""
        owner, inspected, ours = uuid.uuid4().hex, None, False
        while self._version is None:
            head, version = self._store.read_head()
            if head.owner == owner:  # the write went through, and its answer was lost
                self._version = version
                break
            if head.owner != inspected:
                self.inspect(changes)
                inspected = head.owner
                continue
            ours = (self.path / _OWNER).exists() and head.owner in (self.path / _OWNER).read_text().split()
            write_text(self.path / _OWNER, f"{head.owner} {owner}" if ours else "")
            self._head = Head(epoch=head.epoch + 1, owner=owner, files=head.files)
            self._version = self._store.write_head(self._head, version)
        # After an outage, the folder that this machine left may be ahead of the store.
        here = CheckpointDirectory(self.path / CHECKPOINTS).steps()
        stored = [int(found[1]) for path in head.files if (found := re.match(rf"{CHECKPOINTS}/(\d+)/", path))]
        ahead = max(here, default=-1) > max(stored, default=-1)
        if ahead and ours:
            self._refuse_other_run(list(here.values()), changes)
        else:
            if ahead and head.owner:
                logger.warning(
                    "Another trainer has had %s since, so step %d on this disk is dropped", self.name, max(here)
                )
            self._clear()
        # A piece's name says what it holds, so those that the store has need no second upload.
        changed = {path for path in head.files if not path.startswith(f"{PIECES}/") and (self.path / path).exists()}
        lost = self._store.download(self._head, self.path, lambda path: not (self.path / path).exists())
        self._check_store()
        unknown = {*lost, *changed}
        self._keys = {p: (_stamp(self.path / p), key) for p, key in head.files.items() if p not in unknown}
        write_text(self.path / _OWNER, owner)

    def _clear(self) -> None:
        (self.path / _OWNER).unlink(missing_ok=True)
        for path in self.path.iterdir():
            if path.name not in (".lock", ".lease"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def check(self) -> None:
        super().check()
        if isinstance(self._problem, FolderTaken):
            raise self._problem

    def _check_store(self) -> None:
        head, version = self._store.read_head()
        if head.owner != self._head.owner:
            raise FolderTaken(f"another trainer has taken over {self.name}, so this one stops")
        self._version = version

    @contextmanager
    def publishing(self) -> Iterator[None]:
        with self._changing, super().publishing():
            yield
        self._note_change()

    def _note_change(self) -> int:
        with self._changing:
            self._changes += 1
        self._wake.set()
        return self._changes

    def sync(self) -> None:
        wanted, self._progress_at = self._note_change(), time.monotonic()
        while self._uploaded < wanted:
            self.check()
            if time.monotonic() - self._progress_at > (HURRIED_SECONDS if self._hurry() else PATIENCE_SECONDS):
                raise StoreError(
                    f"{self._problem or f'{self.name} does not answer'}. The newest state is in {self.path}: the same "
                    "command on this machine uploads it, and on another continues from the last upload"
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
                    logger.info("%s answers again", self.name)
                self._uploaded, self._problem = wanted, None

    def _upload(self) -> None:
        with self._changing:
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
            self._check_store()  # it may be our own write, whose answer was lost
        self._head, self._version = head, version
        self._copy_plain_files([path for path in paths if path.split("/")[0] not in (CHECKPOINTS, BEST, PIECES)])
        needed = set(head.files.values())
        found = (_OBJECT.fullmatch(key) for key in self._store.keys(OBJECTS) if key not in needed)
        if unused := [match[0] for match in found if match and int(match[1]) <= head.epoch]:
            self._store.delete(unused)

    def _snapshot(self) -> tuple[list[str], dict[str, tuple[Stamp, bytes | Path]]]:
        """All paths, and the content of those that have changed. Links keep pieces from being rotated away."""
        outbox = self.path / _OUTBOX
        fresh: dict[str, tuple[Stamp, bytes | Path]] = {}
        shutil.rmtree(outbox, ignore_errors=True)
        outbox.mkdir(parents=True)
        paths = list(self._paths(self.path))
        if not (self.path / _OWNER).exists():
            raise FolderTaken(f"{self.path} was deleted, so this trainer stops; the same command continues the run")
        for path in paths:
            source = self.path / path
            if self._keys.get(path, (None,))[0] == (stamp := _stamp(source)):
                continue
            if path.startswith(f"{PIECES}/"):
                os.link(source, outbox / source.name)
                fresh[path] = stamp, outbox / source.name
            else:
                fresh[path] = stamp, _zipped(source) if path.endswith("/") else source.read_bytes()
        # A cleaner of caches may have taken a piece that the store still has.
        named = {f"{PIECES}/{name}" for name in CheckpointDirectory(self.path / CHECKPOINTS).piece_names()}
        return sorted({*paths, *(named & self._keys.keys())}), fresh

    def _paths(self, folder: Path) -> Iterator[str]:
        """Each item of a checkpoint is one path, since it has many small files."""
        for entry in sorted(folder.iterdir()):
            path = entry.relative_to(self.path).as_posix()
            if _LOCAL_ONLY.search(path):
                continue
            if not entry.is_dir():
                yield path
            elif path.split("/")[0] in (CHECKPOINTS, BEST) and path.count("/") == 2:
                yield f"{path}/"
            else:
                yield from self._paths(entry)

    def _copy_plain_files(self, paths: list[str]) -> None:
        """Under their own names too, for people and TensorBoard. The run never reads these."""

        def copy(path: str) -> None:
            self._store.put(path, (self.path / path).read_bytes())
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
