"""Finding a checkpoint of a run by what users call it."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.format import Checkpoint
from border_jax.errors import CheckpointError, ConfigError

logger = logging.getLogger(__name__)
T = TypeVar("T")
CHECKPOINTS, BEST = "checkpoints", "best"


def best_path(run: Path) -> Path | None:
    """There are two only if a kill came between writing one and removing the other."""
    paths = list(CheckpointDirectory(run / BEST).steps().values())
    if len(paths) > 1:
        paths.sort(key=lambda path: -sum(Checkpoint.open(path).info["scores"]))
    return paths[0] if paths else None


def read_run(run: str | os.PathLike[str], which: str | int, read: Callable[[Checkpoint], T]) -> T:
    """`read` the checkpoint `best`, `last` or of a step. A damaged `last` gives way to the one before."""
    folder, name = Path(run).expanduser(), str(which).lower()
    steps = CheckpointDirectory(folder / CHECKPOINTS).steps()
    if name == "best" and (best := best_path(folder)):
        return read(Checkpoint.open(best))
    if not steps:
        raise ConfigError(f"{run}: {'has no checkpoint' if folder.is_dir() else 'no such run folder'}")
    if name.isdecimal() and int(name) in steps:
        return read(Checkpoint.open(steps[int(name)]))
    if name not in ("best", "last"):
        raise ConfigError(f"{run}: has no checkpoint {which!r}; choose best, last or one of {sorted(steps)}")
    *newer, oldest = steps.values()
    for path in newer:
        try:
            return read(Checkpoint.open(path))
        except CheckpointError as error:
            logger.warning("%s; falling back to the checkpoint before", error)
    return read(Checkpoint.open(oldest))
