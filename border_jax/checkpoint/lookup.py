"""Finding a checkpoint of a run by what users call it."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.checkpoint.store import local_copy
from border_jax.errors import ConfigError, DamagedCheckpoint

logger = logging.getLogger(__name__)
T = TypeVar("T")
CHECKPOINTS, BEST, RUN_ID = "checkpoints", "best", ".run-id"


def best_path(run: Path) -> Path | None:
    """There are two only if a kill came between writing one and removing the other. A tie goes to the later."""
    paths = list(CheckpointDirectory(run / BEST).steps().values())
    if len(paths) > 1:
        infos = {path: open_checkpoint(path).info for path in paths}
        # With constraints the higher score need not be the better policy, and the later one is.
        if all(info["scores"] and not info.get("excess") for info in infos.values()):
            paths.sort(key=lambda path: -sum(infos[path]["scores"]))
    return paths[0] if paths else None


def read_run(run: str | os.PathLike[str], which: str | int, read: Callable[[Checkpoint], T], item: str = "agent") -> T:
    """`read` the checkpoint `best`, `last` or of a step. Of a run in a store, only `item` is fetched.

    A damaged `last` gives way to the one before.
    """
    with local_copy(run, item) as folder:
        while True:
            before = _listing(folder)
            try:
                return _read(run, folder, str(which).lower(), read, before)
            except (DamagedCheckpoint, ConfigError):
                if _listing(folder) == before:
                    raise  # Otherwise a live run has rotated it away.


def latest_info(checkpoint: Checkpoint) -> dict[str, Any]:
    """The newest whole manifest of the run that this checkpoint belongs to."""
    for path in CheckpointDirectory(checkpoint.path.parent.parent / CHECKPOINTS).steps().values():
        with suppress(DamagedCheckpoint):
            return open_checkpoint(path).info
    return checkpoint.info


def run_id_of(run: str | os.PathLike[str]) -> str | None:
    with local_copy(run, "policy") as folder:
        return (folder / RUN_ID).read_text() if (folder / RUN_ID).is_file() else None


def _listing(folder: Path) -> list[Path]:
    return [path for name in (CHECKPOINTS, BEST) for path in CheckpointDirectory(folder / name).steps().values()]


def _read(run: object, folder: Path, name: str, read: Callable[[Checkpoint], T], listing: list[Path]) -> T:
    steps = CheckpointDirectory(folder / CHECKPOINTS).steps()
    if name == "best" and (best := best_path(folder)):
        return read(open_checkpoint(best))
    if not steps:
        why = "; its train.log says why" * (folder / "train.log").exists()
        raise ConfigError(f"{run}: has no checkpoint{why}" if folder.is_dir() else f"{run}: no such run folder")
    if name.isdecimal() and int(name) in steps:
        return read(open_checkpoint(steps[int(name)]))
    if name not in ("best", "last"):
        raise ConfigError(f"{run}: has no checkpoint {name}; choose best, last or one of {sorted(steps)}")
    *newer, oldest = steps.values()
    for path in newer:
        try:
            return read(open_checkpoint(path))
        except DamagedCheckpoint as error:
            if _listing(folder) != listing:
                raise
            logger.warning("%s; falling back to the checkpoint before", error)
    return read(open_checkpoint(oldest))
