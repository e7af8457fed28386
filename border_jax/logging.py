"""Logging to the terminal and to files, on the standard library. Importing this changes no setting."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from logging import CRITICAL, DEBUG, ERROR, INFO, WARNING
from pathlib import Path
from typing import Any

from border_jax.distributed import get_rank, is_distributed
from border_jax.utils.secrets import scrubbed
from border_jax.utils.terminal import printable, terminal_console

__all__ = [
    "CRITICAL",
    "DEBUG",
    "ERROR",
    "INFO",
    "WARNING",
    "critical",
    "debug",
    "error",
    "exception",
    "getLogger",
    "info",
    "log",
    "try_init_root",
    "warning",
]

_PLAIN_FORMAT = "%(asctime)s %(levelname)s %(message)s"
_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"[rank {get_rank()}] " if is_distributed() else ""
        return prefix + printable(scrubbed(super().format(record)))


def _terminal_handler() -> logging.Handler:
    handler: logging.Handler
    if sys.stderr.isatty():
        from rich.highlighter import NullHighlighter
        from rich.logging import RichHandler

        handler = RichHandler(
            console=terminal_console(),
            markup=False,
            highlighter=NullHighlighter(),
            show_path=False,
            log_time_format="%H:%M:%S",
        )
        handler.setFormatter(_Formatter())
    else:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter(_PLAIN_FORMAT, _TIME_FORMAT))
    return handler


def _file_handler(path: Path) -> logging.FileHandler:
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(_Formatter(_PLAIN_FORMAT, _TIME_FORMAT))
    return handler


def _writes_to(logger: logging.Logger, path: Path) -> bool:
    """Whether the messages of `logger` already reach `path`, through its own handlers or an ancestor's."""
    return any(
        isinstance(handler, logging.FileHandler) and Path(handler.baseFilename).resolve() == path.resolve()
        for handler in _handlers_reached_by(logger)
    )


def _handlers_reached_by(logger: logging.Logger) -> list[logging.Handler]:
    inherited = _handlers_reached_by(logger.parent) if logger.propagate and logger.parent else []
    return logger.handlers + inherited


def try_init_root(level: int | str | None = None) -> logging.Logger:
    """Return the root logger. It gets a terminal handler unless it already has a handler.

    Args:
        level: The level to set, if any.
    """
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(_terminal_handler())
    if level is not None:
        root.setLevel(level)
    return root


def getLogger(
    name: str | None = None,
    level: int | str | None = None,
    with_files: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] | None = None,
) -> logging.Logger:
    """Return a standard logger. Giving a level or files also sets up the terminal.

    Args:
        name: Its name, or None for the root.
        level: The level to set.
        with_files: Files to append to. Their folders are made, and none is attached twice.
    """
    logger = logging.getLogger(name)
    if level is not None or with_files:
        try_init_root()
    if level is not None:
        logger.setLevel(level)
    files = [with_files] if isinstance(with_files, str | os.PathLike) else with_files or []
    for path in map(Path, files):
        if not _writes_to(logger, path):
            logger.addHandler(_file_handler(path))
    return logger


@contextlib.contextmanager
def log_to_file(logger: logging.Logger, path: str | os.PathLike[str]) -> Iterator[None]:
    """Append the messages of `logger`, INFO included, to `path`. Other handlers see what they saw before."""
    own_level, threshold = logger.level, logger.getEffectiveLevel()

    def was_enabled(record: logging.LogRecord) -> bool:
        source: logging.Logger | None = logging.getLogger(record.name)
        while source is not None and source is not logger and source.level == logging.NOTSET:
            source = source.parent
        return source is not logger or record.levelno >= threshold

    with contextlib.ExitStack() as undo:
        if not logger.hasHandlers() and logging.lastResort:
            # Python prints warnings by itself only while there is no handler at all.
            logger.addHandler(logging.lastResort)
            undo.callback(logger.removeHandler, logging.lastResort)
        if threshold > INFO:
            for other in _handlers_reached_by(logger):
                other.addFilter(was_enabled)
                undo.callback(other.removeFilter, was_enabled)
            logger.setLevel(INFO)
            undo.callback(logger.setLevel, own_level)
        handler = _file_handler(Path(path))
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            # On a full disk, the error worth reading is the one that is already on its way up.
            with contextlib.suppress(OSError):
                handler.close()


def _log(level: int, msg: object, args: tuple[object, ...], options: dict[str, Any]) -> None:
    options["stacklevel"] = options.get("stacklevel", 1) + 2  # Report the caller's line, not this one.
    try_init_root().log(level, msg, *args, **options)


def log(level: int, msg: object, *args: object, **kwargs: Any) -> None:
    """Log on the root logger, setting up the terminal first if need be.

    Args:
        level: The level, such as `INFO`.
        msg: The message, with `%` fields.
        *args: The values of those fields.
        **kwargs: The options of `logging.log`, such as `exc_info`.
    """
    _log(level, msg, args, kwargs)


def debug(msg: object, *args: object, **kwargs: Any) -> None:
    """Log at the level DEBUG, with the arguments of `logging.debug`."""
    _log(DEBUG, msg, args, kwargs)


def info(msg: object, *args: object, **kwargs: Any) -> None:
    """Log at the level INFO, with the arguments of `logging.info`."""
    _log(INFO, msg, args, kwargs)


def warning(msg: object, *args: object, **kwargs: Any) -> None:
    """Log at the level WARNING, with the arguments of `logging.warning`."""
    _log(WARNING, msg, args, kwargs)


def error(msg: object, *args: object, **kwargs: Any) -> None:
    """Log at the level ERROR, with the arguments of `logging.error`."""
    _log(ERROR, msg, args, kwargs)


def exception(msg: object, *args: object, **kwargs: Any) -> None:
    """Log an error with its traceback, with the arguments of `logging.exception`."""
    _log(ERROR, msg, args, {"exc_info": True, **kwargs})


def critical(msg: object, *args: object, **kwargs: Any) -> None:
    """Log at the level CRITICAL, with the arguments of `logging.critical`."""
    _log(CRITICAL, msg, args, kwargs)
