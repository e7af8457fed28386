"""A folder of checkpoints named by their step, which a kill at any moment leaves usable.

A checkpoint is written under a hidden name and then renamed. Whatever is not ours is left alone.
"""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from border_jax.checkpoint.format import ENTRIES, ITEMS, MANIFEST, Writer, first_line
from border_jax.core.types import PyTree
from border_jax.errors import BorderError, CheckpointError

logger = logging.getLogger(__name__)
_WRITING, _REPLACED, _DISCARDED = ".writing-", ".replaced-", ".discarded-"


def set_aside(path: Path, label: str) -> Path:
    """Rename something that is in the way but must not be lost."""
    names = (path.with_name(f"{path.name}.{label}{number or ''}") for number in count())
    return path.rename(next(name for name in names if not name.exists()))


def _is_checkpoint(path: Path) -> bool:
    """One that has lost a part still counts, so that it is reported as damaged rather than passed over."""
    return sum((path / name).is_dir() for name in (MANIFEST, *ITEMS)) >= 2


class CheckpointDirectory:
    def __init__(self, folder: Path, keep: int = 1) -> None:
        self.folder, self.keep = folder, keep
        self._writer: Writer | None = None

    def steps(self) -> dict[int, Path]:
        """Our checkpoints, the newest first."""
        found = {}
        # One that was being replaced counts until its successor is there.
        for path in [*self.folder.glob(f"{_REPLACED}*"), *self.folder.glob("[0-9]*")]:
            name = path.name.removeprefix(_REPLACED)
            if name.isdecimal() and name == str(int(name)) and _is_checkpoint(path):
                found[int(name)] = path
        return dict(sorted(found.items(), reverse=True))

    def tidy(self) -> None:
        """Finish what a killed run left half done."""
        for step, path in self.steps().items():
            if path.name != str(step):
                path.rename(self.folder / str(step))
        for prefix in (_WRITING, _REPLACED, _DISCARDED):
            for path in self.folder.glob(f"{prefix}[0-9]*"):
                shutil.rmtree(path)

    def save(self, step: int, items: Mapping[str, PyTree], info: Mapping[str, Any]) -> None:
        self.wait()
        self._writer = self._writer or Writer(self.folder.name)
        with self._explained():
            self._writer.save(self.folder / f"{_WRITING}{step}", items, info, lambda: self._publish(step))

    def check(self) -> None:
        """Raise if the save in the background has failed."""
        if self._writer:
            with self._explained():
                self._writer.check()

    def wait(self) -> None:
        if self._writer:
            with self._explained():
                self._writer.wait()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BorderError:
            raise
        except Exception as error:
            self._writer = None
            raise CheckpointError(
                f"cannot save a checkpoint in {self.folder}: {first_line(error)}. The earlier ones are intact; "
                "check the free space there, and run the same command again"
            ) from error

    def _publish(self, step: int) -> None:
        path, replaced = self.folder / str(step), self.folder / f"{_REPLACED}{step}"
        if self._is_only_ours(path):
            path.rename(replaced)
        elif path.exists():
            logger.warning("%s holds other files, and is now %s", path, set_aside(path, "kept").name)
        (self.folder / f"{_WRITING}{step}").rename(path)
        others = [other for other in self.steps().values() if other != path]
        for old in [replaced, *others[self.keep - 1 :]]:
            if self._is_only_ours(old):
                shutil.rmtree(old.rename(self.folder / f"{_DISCARDED}{step}"))

    def _is_only_ours(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_dir():
            return False
        return {MANIFEST, "policy"} <= {entry.name for entry in path.iterdir()} <= ENTRIES
