"""Writing files so that a kill leaves the old one or the new one, and nothing of the user's is lost."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from border_jax.errors import ConfigError


def url_scheme(path: str | os.PathLike[str]) -> str | None:
    """Also of a URL that `Path` has squeezed to `s3:/bucket`. A folder of such a name is `./s3:/bucket`."""
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+]+):/", os.fspath(path))
    return found[1].lower() if found else None


def refuse_url(path: str | os.PathLike[str]) -> None:
    if url_scheme(path):
        raise ConfigError(f"{path} is a URL, and only a run can live in a store; name a local path")


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    refuse_url(path)
    path = path.expanduser()
    if path.exists() and not path.is_file():
        raise ConfigError(f"{path} is a folder or a device; name a file")
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def flush_to_disk(*paths: Path) -> None:
    """Files or folders. Some network mounts cannot flush a folder, and need not."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            if not path.is_dir():
                raise
        finally:
            os.close(descriptor)


def set_aside(path: Path, label: str) -> Path:
    """Rename something that is in the way but must not be lost."""
    names = (path.with_name(f"{path.name}.{label}{number or ''}") for number in count())
    return path.rename(next(name for name in names if not name.exists()))
