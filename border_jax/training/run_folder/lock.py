"""One trainer at a time in a folder."""

import errno
import logging
from contextlib import suppress
from pathlib import Path

import filelock

from border_jax.errors import ConfigError, FolderTaken

logger = logging.getLogger(__name__)
LEASE_SECONDS = 30.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class FolderLock:
    """The operating system frees a dead trainer's lock. Where a file system has none, a lease runs out instead."""

    def __init__(self, folder: Path, name: object, prefix: str = "") -> None:
        """Locks with different prefixes are independent."""
        self._folder, self._name, self._prefix = folder, name, prefix
        path = folder / f"{prefix}.lock"
        self._lock: filelock.BaseFileLock = filelock.FileLock(path, fallback_to_soft=False, thread_local=False)

    def __enter__(self) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=0)
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                self._take_lease()
        except filelock.Timeout:
            other = "process" if self._prefix else "trainer"
            problem = f"{self._name} is in use by another {other}; wait for it, or choose another folder"
            raise ConfigError(problem) from None
        except OSError as error:
            raise ConfigError(f"cannot write to {self._folder}: {error.strerror}") from error

    def wait(self, seconds: float) -> None:
        """Wait until the last trainer's lock is freed. If it is not, taking it says so."""
        with suppress(OSError):
            if self._folder.is_dir():
                self._lock.acquire(timeout=seconds)
                self._lock.release()

    def _take_lease(self) -> None:
        path = self._folder / f"{self._prefix}.lease"
        if path.exists():
            logger.info("Waiting up to %d s to see whether the last trainer of %s is alive", LEASE_SECONDS, self._name)
        self._lock = filelock.SoftFileLease(path, lease_duration=LEASE_SECONDS, thread_local=False)
        self._lock.acquire(timeout=1.2 * LEASE_SECONDS)

    def check(self) -> None:
        """A trainer that was suspended for longer than its lease must not go on writing."""
        if isinstance(self._lock, filelock.SoftFileLease):
            owner = self._lock.owner
            if owner is None or owner.token != self._lock.token:
                raise FolderTaken(f"another trainer has taken over {self._name}, so this one stops")

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
