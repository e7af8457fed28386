"""The run folder: who may write to it, and its plain files."""

import json
import logging
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.lookup import BEST, CHECKPOINTS, RUN_ID
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.checkpoint.pieces import PIECES
from border_jax.config.base import CONFIG_VERSION
from border_jax.config.yaml_io import format_yaml
from border_jax.datasets.live_log import LOG
from border_jax.errors import ConfigError, DamagedCheckpoint
from border_jax.logging import log_to_file
from border_jax.policies.learned_rows import LEARNED_ROWS
from border_jax.training.run_folder.lock import FolderLock
from border_jax.utils.files import replacing, set_aside, write_text

logger = logging.getLogger(__name__)
SUMMARY_VERSION = 1
_CONFIG, _SUMMARY, _SAVED, _STEPS = "config.yaml", "summary.json", ".saved", ".steps"
OWN_NAMES = (
    _CONFIG,
    _SUMMARY,
    _SAVED,
    _STEPS,
    RUN_ID,
    CHECKPOINTS,
    BEST,
    PIECES,
    "tensorboard",
    "train.log",
    LEARNED_ROWS,
    *(LOG + suffix for suffix in ("", "-wal", "-shm")),
)
Changes = Callable[[Checkpoint], list[str]]


class OtherSettings(ConfigError):
    """The folder's run is not the one that was asked for."""


class RunFolder:
    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name = path, name or str(path)
        self._lock = FolderLock(path, self.name)

    def inspect(self, changes: Changes) -> bool:
        """Whether there is a checkpoint to resume. Raises, with nothing written, if this run cannot go here."""
        with self._as_stored() as path:
            found = [CheckpointDirectory(path / name).steps() for name in (CHECKPOINTS, BEST)]
            self._refuse_other_run([each for steps in found for each in steps.values()], changes)
            if not found[0] and _has_saved(path):
                advice = "; there, init_from.run with init_from.checkpoint=best starts from its best policy"
                raise ConfigError(
                    f"{self.name} holds a run whose checkpoints are gone, and starting again would hide its curves. "
                    f"Put checkpoints/ back, or choose another folder (--out, or model_dir){advice if found[1] else ''}"
                )
            return bool(found[0])

    def stored(self) -> dict[str, Any] | None:
        """What its newest whole manifest says."""
        with self._as_stored() as path:
            for name in (CHECKPOINTS, BEST):
                for checkpoint in CheckpointDirectory(path / name).steps().values():
                    with suppress(DamagedCheckpoint):  # Resuming reports it.
                        return open_checkpoint(checkpoint).info
        return None

    def _as_stored(self) -> Any:
        return nullcontext(self.path)

    def _refuse_other_run(self, checkpoints: list[Path], changes: Changes) -> None:
        for path in checkpoints:
            with suppress(DamagedCheckpoint):  # Resuming reports it.
                if found := changes(open_checkpoint(path)):
                    raise OtherSettings(
                        f"{self.name} holds a run with other learning settings: {'; '.join(found)}. "
                        "Change them back, or choose another folder (--out, or model_dir)"
                    )
                return

    @contextmanager
    def claimed(self, changes: Changes, hurry: Callable[[], object]) -> Iterator[None]:
        """`hurry` says whether the process has been asked to end."""
        with self._lock, self._taken_over(changes, hurry):
            if not (self.path / RUN_ID).exists():
                for name in (_CONFIG, _SUMMARY):
                    if (self.path / name).exists():
                        logger.warning("The %s that was there is now %s", name, set_aside(self.path / name, "kept"))
                write_text(self.path / RUN_ID, uuid.uuid4().hex)
            for name in (CHECKPOINTS, BEST):
                CheckpointDirectory(self.path / name).tidy()
            for name in (_CONFIG, _SUMMARY, _STEPS, RUN_ID, LEARNED_ROWS):
                for leftover in self.path.glob(f".{name}.*.partial"):
                    leftover.unlink()
            with log_to_file(logging.getLogger("border_jax"), self.path / "train.log"):
                yield

    @contextmanager
    def _taken_over(self, changes: Changes, hurry: Callable[[], object]) -> Iterator[None]:
        self.inspect(changes)  # Another trainer may just have left.
        yield

    def check(self) -> None:
        """Raise if the run is no longer this trainer's."""
        self._lock.check()

    @contextmanager
    def publishing(self) -> Iterator[None]:
        self.check()
        yield
        if CheckpointDirectory(self.path / CHECKPOINTS).steps() and not (self.path / _SAVED).exists():
            (self.path / _SAVED).touch()

    def sync(self) -> None:
        """Wait until what was written here would outlive this machine."""

    def run_id(self) -> str:
        return (self.path / RUN_ID).read_text()

    def steps_noted(self) -> int:
        """The total of env steps as it was last noted, which after a kill is ahead of any checkpoint."""
        return int((self.path / _STEPS).read_bytes()) if (self.path / _STEPS).exists() else 0

    def note_steps(self, total: int) -> None:
        write_text(self.path / _STEPS, str(total))

    def write_config(self, config: Mapping[str, Any]) -> None:
        with self.publishing():
            write_text(self.path / _CONFIG, format_yaml({"version": CONFIG_VERSION, **config}))

    def write_learned_rows(self, hashes: np.ndarray) -> None:
        with self.publishing(), replacing(self.path / LEARNED_ROWS) as file:
            np.save(file, hashes)

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        with self.publishing():
            write_text(self.path / _SUMMARY, json.dumps(summary, indent=2) + "\n")


def _has_saved(path: Path) -> bool:
    """A folder of checkpoint format 1 has no marker, but its summary tells."""
    if (path / _SAVED).exists():
        return True
    with suppress(OSError, ValueError, LookupError, TypeError):
        summary = json.loads((path / _SUMMARY).read_bytes())
        return (path / RUN_ID).exists() and summary["status"] != "failed" and summary["opt_steps"] > 0
    return False
