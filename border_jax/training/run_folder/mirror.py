"""A run whose home is an object store. It trains in a local folder, which is uploaded after each change."""

import hashlib
import json
import logging
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.lookup import CHECKPOINTS
from border_jax.checkpoint.pieces import PIECES
from border_jax.checkpoint.store import Head, Store, StoreError, local_copy
from border_jax.distributed import is_distributed
from border_jax.errors import ConfigError, FolderTaken
from border_jax.training.run_folder.folder import Changes, RunFolder
from border_jax.training.run_folder.uploader import OWNER, Uploader
from border_jax.utils.files import cache_home, url_scheme, write_text

logger = logging.getLogger(__name__)


def open_folder(model_dir: str) -> RunFolder:
    if url_scheme(model_dir):
        return MirroredFolder(Store(model_dir))
    return RunFolder(Path(model_dir).expanduser().absolute())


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
        self._store = store

    def _as_stored(self) -> Any:
        return local_copy(self.name, "policy")

    @contextmanager
    def _taken_over(self, changes: Changes, hurry: Callable[[], object]) -> Iterator[None]:
        # Claimed before the download, or a live trainer would keep the head moving.
        head, version, ours = self._claim_head(changes)
        self._store.require_conditional_writes(head)
        unchanged = self._download(head, ours, changes)
        self._uploader, self._hurry = Uploader(self._store, self.path, head, version, unchanged), hurry
        with closing(self._uploader):
            try:
                yield
            except BaseException:
                with suppress(StoreError, FolderTaken):  # The first error is the one to tell.
                    self.sync()
                raise
            self.sync()
        if json.loads((self.path / "summary.json").read_bytes())["status"] == "finished":
            self._clear()

    def _claim_head(self, changes: Changes) -> tuple[Head, Any, bool]:
        """Take the run over. This also returns whether the local folder is that of the trainer before."""
        owner, inspected, ours, note = uuid.uuid4().hex, None, False, self.path / OWNER
        while True:
            head, version = self._store.read_head()
            if head.owner == owner:  # The write went through, and its answer was lost.
                return head, version, ours
            if head.owner != inspected:
                self.inspect(changes)
                inspected = head.owner
                continue
            ours = note.exists() and head.owner in note.read_text().split()
            write_text(note, f"{head.owner} {owner}" if ours else "")
            claim = Head(epoch=head.epoch + 1, owner=owner, files=head.files)
            if claimed := self._store.write_head(claim, version):
                return claim, claimed, ours

    def _download(self, head: Head, ours: bool, changes: Changes) -> set[str]:
        """Returns the paths that are here as they are in the store. After an outage, the folder may be ahead of it."""
        here = CheckpointDirectory(self.path / CHECKPOINTS).steps()
        stored = [int(found[1]) for path in head.files if (found := re.match(rf"{CHECKPOINTS}/(\d+)/", path))]
        ahead = max(here, default=-1) > max(stored, default=-1)
        if ahead and ours:
            self._refuse_other_run(list(here.values()), changes)
        else:
            if ahead and head.epoch > 1:
                logger.warning("Another trainer has had %s since, so step %d here is dropped", self.name, max(here))
            self._clear()
        # A piece's name says what it holds, so those that the store has need no second upload.
        changed = {path for path in head.files if not path.startswith(f"{PIECES}/") and (self.path / path).exists()}
        lost = self._store.download(head, self.path, lambda path: not (self.path / path).exists())
        write_text(self.path / OWNER, head.owner)
        return head.files.keys() - {*changed, *lost}

    def _clear(self) -> None:
        (self.path / OWNER).unlink(missing_ok=True)
        for path in self.path.iterdir():
            if path.name not in (".lock", ".lease"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def check(self) -> None:
        super().check()
        self._uploader.check()

    @contextmanager
    def publishing(self) -> Iterator[None]:
        with self._uploader.changing, super().publishing():
            yield
        self._uploader.note_change()

    def sync(self) -> None:
        self._uploader.sync(self._hurry)
