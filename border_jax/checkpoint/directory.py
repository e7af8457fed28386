"""A folder of checkpoints named by their step, which a kill at any moment leaves usable.

A checkpoint is written under a hidden name, read back, and only then renamed. Whatever is not ours is left alone.
"""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from border_jax.checkpoint.format import MANIFEST, write_checkpoint
from border_jax.checkpoint.items import first_line
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.checkpoint.pieces import Pieces
from border_jax.core.types import PyTree
from border_jax.errors import CheckpointError, DamagedCheckpoint, FolderTaken, InstallError
from border_jax.utils.files import flush_to_disk, set_aside

logger = logging.getLogger(__name__)
_WRITING, _REPLACED, _DISCARDED = ".writing-", ".replaced-", ".discarded-"
_PARTS = {MANIFEST, "policy", "agent", "experience"}


def _names_in(folder: Path) -> set[str]:
    """Unlike `glob`, this does not take a folder that may not be read for an empty one."""
    try:
        return {path.name for path in folder.iterdir()}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except OSError as error:
        raise CheckpointError(f"cannot read {folder}: {error.strerror}") from error


class CheckpointDirectory:
    """Saves in the background, one checkpoint at a time."""

    def __init__(
        self,
        folder: Path,
        keep: int = 1,
        pieces: Pieces | None = None,
        publishing: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        """`publishing` is entered around each change that readers can see."""
        self.folder, self.keep, self._pieces, self._publishing = folder, keep, pieces, publishing
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def steps(self) -> dict[int, Path]:
        """Our checkpoints, the newest first. One that has lost a part counts, so that it is reported as damaged."""
        found = {}
        # One that was being replaced counts until its successor, which sorts after it, is there.
        for entry in sorted(_names_in(self.folder)):
            name = entry.removeprefix(_REPLACED)
            if name.isdecimal() and name == str(int(name)) and len(_names_in(self.folder / entry) & _PARTS) >= 2:
                found[int(name)] = self.folder / entry
        return dict(sorted(found.items(), reverse=True))

    def tidy(self) -> None:
        """Finish what a killed run left half done."""
        for step, path in self.steps().items():
            if path.name != str(step):
                path.rename(self.folder / str(step))
        for prefix in (_WRITING, _REPLACED, _DISCARDED):
            for path in self.folder.glob(f"{prefix}[0-9]*"):
                shutil.rmtree(path)

    def save(
        self, step: int, items: Mapping[str, PyTree], info: Mapping[str, Any], tables: Callable[[], Any] = lambda: None
    ) -> None:
        """`items` are on the host, and stay as they are. `tables` returns once its pieces are written."""
        self.wait()
        self._pending = self._thread.submit(self._write, step, items, info, tables)

    def check(self) -> None:
        """Raise if the save in the background has failed."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            with self.explained():
                pending.result()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (FolderTaken, InstallError):
            raise
        except Exception as error:
            raise CheckpointError(
                f"cannot save a checkpoint in {self.folder}: {first_line(error)}. The earlier ones are intact; "
                "check the free space there, and run the same command again"
            ) from error

    def _write(self, step: int, items: Mapping[str, PyTree], info: Mapping[str, Any], tables: Any) -> None:
        written = self.folder / f"{_WRITING}{step}"
        write_checkpoint(written, items, info, tables())
        checkpoint = open_checkpoint(written)
        for item in checkpoint.arrays:
            checkpoint.read_arrays(item)
        flush_to_disk(written, *written.rglob("*"), *([self._pieces.folder] if self._pieces else []))
        with self._publishing():
            self._publish(step)
            if self._pieces:
                self._pieces.keep_only(self.piece_names())

    def _publish(self, step: int) -> None:
        path, replaced = self.folder / str(step), self.folder / f"{_REPLACED}{step}"
        if self._is_only_ours(path):
            path.rename(replaced)
        elif path.exists():
            logger.warning("%s holds other files, and is now %s", path, set_aside(path, "kept").name)
        (self.folder / f"{_WRITING}{step}").rename(path)
        flush_to_disk(self.folder)  # Otherwise a power cut could take the new one after the old one has gone.
        others = [other for other in self.steps().values() if other != path]
        for old in [replaced, *others[self.keep - 1 :]]:
            if self._is_only_ours(old):
                shutil.rmtree(old.rename(self.folder / f"{_DISCARDED}{step}"))

    def _is_only_ours(self, path: Path) -> bool:
        try:
            return not path.is_symlink() and path.is_dir() and _names_in(path) <= open_checkpoint(path).entries
        except CheckpointError:
            return False

    def piece_names(self) -> set[str]:
        """Return the pieces that any checkpoint here names, also one that was renamed or set aside."""
        names: set[str] = set()
        for entry in _names_in(self.folder):
            with suppress(DamagedCheckpoint):
                names |= open_checkpoint(self.folder / entry).piece_names
        return names
