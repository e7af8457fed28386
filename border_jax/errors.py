"""The errors that users are meant to read."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class BorderError(Exception):
    """A failure whose message says enough: the command line prints it without a traceback."""


class ConfigError(BorderError, ValueError):
    """A config, a file or an argument was refused. The command line exits with status 2.

    Args:
        problem: What is wrong, and what to do about it.
        key: The dotted key at fault, if there is one.
    """

    def __init__(self, problem: str, key: str = "") -> None:
        super().__init__(f"{key}: {problem}" if key else problem)
        self.problem = problem
        self.key = key

    def under(self, section: str) -> "ConfigError":
        """The same error, as seen from the config that holds `section`."""
        return type(self)(self.problem, ".".join(filter(None, [section, self.key])))


class UnknownId(ConfigError):
    """No decision or episode has that id."""


class Conflict(ConfigError):
    """A call contradicts an earlier one, as a second reward with another value does."""


class LimitReached(ConfigError):
    """Too many episodes or decisions are open."""


class LogError(BorderError, OSError):
    """The live log could not be written or read. What was acknowledged before is still there."""


class NonFiniteError(BorderError, ArithmeticError):
    """A NaN or an infinity reached training."""


class EnvError(BorderError):
    """An environment raised, died or broke its own spaces."""


class EnvTimeout(EnvError):
    """A call took longer than `env.step_timeout`."""


class PolicyError(BorderError):
    """A user's rule raised, or gave an action that the env does not take."""


class InstallError(BorderError):
    """A library that we need is there, but cannot be imported."""


class CheckpointError(BorderError):
    """A checkpoint could not be written, or is damaged."""


class DamagedCheckpoint(CheckpointError):
    """A checkpoint's content is not what was written."""


class FolderTaken(CheckpointError):
    """Another trainer now has the run, so this one may write nothing more."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest right spelling, or else all choices."""
    options = sorted(choices)
    nearest = difflib.get_close_matches(str(word), options, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(options)}"


def install_hint(extra: str) -> str:
    return f'install it with: pip install "border-jax[{extra}]" (in a clone: pip install ".[{extra}]")'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(f"this needs the {extra!r} extra ({error}); {install_hint(extra)}") from error
