"""Writing files so that a kill leaves the old one or the new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from border_jax.errors import ConfigError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    path = path.expanduser()
    if path.exists() and not path.is_file():
        raise ConfigError(f"{path} is a folder or a device; name a file")
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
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
