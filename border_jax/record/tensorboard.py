"""The recorder that writes TensorBoard event files."""

import os
import re
import time
from pathlib import Path

from border_jax.record.base import Record, RunInfo
from border_jax.utils.files import refuse_url

_MAX_PENDING_BYTES = 1 << 20
_FILE_NAME = re.compile(r"events\.out\.tfevents\.(\d{10})\.(\d{9})\.\d+")


class TensorboardRecorder:
    """Writes TensorBoard event files: a new one for each start, with no thread or queue in between.

    Args:
        logdir: The folder for the files.
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        refuse_url(logdir)
        self.logdir = Path(logdir).absolute()
        self._pending = bytearray()
        self._file: Path | None = None
        self._bytes_written = 0

    def for_seed(self, seed: int) -> "TensorboardRecorder":
        return TensorboardRecorder(self.logdir / f"seed_{seed}")

    def start(self, run: RunInfo) -> None:
        from border_jax.record import events

        # A new run gets a marker too: TensorBoard ignores the first one that it meets.
        self._pending += events.purge_marker(run.first_step)
        self.flush()

    def store(self, step: int, record: Record) -> None:
        from border_jax.record import events

        self._pending += events.record_event(int(step), record)
        if len(self._pending) > _MAX_PENDING_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        from border_jax.record import events

        if self._file is None or not self._file.exists():
            self._file, self._bytes_written = self._create_file(), 0
        data = self._pending if self._bytes_written else events.file_header() + self._pending
        with self._file.open("r+b") as file:
            # After a write that broke off, as on a full disk, this goes over the torn record.
            file.seek(self._bytes_written)
            file.write(data)
        self._bytes_written += len(data)
        self._pending.clear()

    def close(self) -> None:
        self.flush()
        self._file = None

    def _create_file(self) -> Path:
        """Readers go by the order of names, so the new one sorts last even if the clock is behind."""
        self.logdir.mkdir(parents=True, exist_ok=True)
        names = (_FILE_NAME.fullmatch(path.name) for path in self.logdir.iterdir())
        newest = max((int(name[1] + name[2]) for name in names if name), default=0)
        seconds, nanoseconds = divmod(max(time.time_ns(), newest + 1), 10**9)
        path = self.logdir / f"events.out.tfevents.{seconds:010d}.{nanoseconds:09d}.{os.getpid()}"
        path.touch(exist_ok=False)
        return path
