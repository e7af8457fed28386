"""The run folder: who may write to it, and its plain files."""

import json
import logging
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from border_jax.checkpoint.directory import CheckpointDirectory, set_aside
from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.lookup import BEST, CHECKPOINTS
from border_jax.config.base import CONFIG_VERSION
from border_jax.config.yaml_io import format_yaml
from border_jax.errors import CheckpointError, ConfigError
from border_jax.logging import log_to_file
from border_jax.utils.files import write_text

logger = logging.getLogger(__name__)
SUMMARY_VERSION = 1
_CONFIG, _SUMMARY, _RUN_ID = "config.yaml", "summary.json", ".run-id"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def refuse_other_run(self, identity: Mapping[str, Any]) -> None:
        """Raise, with nothing written, if the folder holds a run that `identity` does not describe."""
        for name in (CHECKPOINTS, BEST):
            for path in CheckpointDirectory(self.path / name).steps().values():
                try:
                    stored = Checkpoint.open(path).info
                except CheckpointError:
                    continue  # resuming reports it
                if changes := _changes(stored, identity):
                    raise ConfigError(
                        f"{self.path} holds a run with other learning settings: {'; '.join(changes)}. "
                        "Change them back, or choose another folder (--out, or model_dir)"
                    )
                return

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The operating system frees the lock when its holder dies."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise ConfigError(
                f"{self.path} is in use by another trainer; wait for it, or choose another folder"
            ) from None
        except OSError as error:
            raise ConfigError(f"cannot write to {self.path}: {error.strerror}") from error
        try:
            if not (self.path / _RUN_ID).exists():
                for name in (_CONFIG, _SUMMARY):
                    if (self.path / name).exists():
                        logger.warning("The %s that was there is now %s", name, set_aside(self.path / name, "kept"))
                write_text(self.path / _RUN_ID, uuid.uuid4().hex)
            with log_to_file(logging.getLogger("border_jax"), self.path / "train.log"):
                yield
        finally:
            lock.release()

    def run_id(self) -> str:
        return (self.path / _RUN_ID).read_text()

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_text(self.path / _CONFIG, format_yaml({"version": CONFIG_VERSION, **config}))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_text(self.path / _SUMMARY, json.dumps(summary, indent=2) + "\n")


def _show(config: Any, key: str) -> str:
    for part in key.split("."):
        if not isinstance(config, dict) or part not in config:
            return "not set"
        config = config[part]
    return json.dumps(config, ensure_ascii=False)


def _changes(stored: Mapping[str, Any], identity: Mapping[str, Any]) -> list[str]:
    old, new = stored["settings"], identity["settings"]
    changes = [
        f"{key} was {_show(stored['config'], key)} and is now {_show(identity['config'], key)}"
        for key in sorted({*old, *new})
        if key not in old or key not in new or (old[key] != new[key] and repr(old[key]) != repr(new[key]))  # NaN
    ]
    others = {
        "n_devices": f"devices was {stored['n_devices']} and is now {identity['n_devices']}",
        "spec": "the spaces of env have changed",
        "dataset_digest": "the content of dataset has changed",
    }
    return changes or [text for key, text in others.items() if stored[key] != identity[key]]
