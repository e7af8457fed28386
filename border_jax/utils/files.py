"""Writing files so that a kill leaves the old one or the new one, and nothing of the user's is lost."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from border_jax.errors import ConfigError


def url_scheme(path: str | os.PathLike[str]) -> str | None:
    """Return a URL's scheme, even if `Path` has squeezed the URL to `s3:/bucket`.

    A folder of such a name is `./s3:/bucket`.
    """
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+]+):/", os.fspath(path))
    return found[1].lower() if found else None


def refuse_url(path: str | os.PathLike[str]) -> None:
    if url_scheme(path):
        raise ConfigError(f"{path} is a URL, and only a run can live in a store; name a local path")


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def refuse_other_format(path: Path, formats: Mapping[str, str]) -> None:
    """Raise if the name's suffix promises a format that will not be written. `formats` describes each suffix."""
    if path.suffix and path.suffix.lower() not in formats:
        known = ", ".join(f"{suffix} ({meaning})" for suffix, meaning in formats.items())
        raise ConfigError(f"cannot write {path} in the format {path.suffix}; the formats are {known}")


def refuse_overwriting(out: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str] | None]) -> None:
    """Raise if the output is one of those files by any name or link, or an existing file in one of those folders."""
    if not (path := Path(out).expanduser()).is_file():
        return
    for given in (Path(given).expanduser() for given in inputs if given):
        if given.exists() and (path.samefile(given) or path.resolve().is_relative_to(given.resolve())):
            raise ConfigError(f"{out} is an input of this command, and would be lost; choose another name to write to")


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    """Add the path to an error of writing, such as a full disk, which comes without one."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    refuse_url(path)
    path = path.expanduser()
    if path.exists() and not path.is_file():
        raise ConfigError(f"{path} is a folder or a device; name a file")
    path = path.resolve()  # A link stays a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with naming_the_file(path), partial.open("wb") as file:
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
