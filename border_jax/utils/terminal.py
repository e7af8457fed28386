"""Writing to a terminal: users' text stays text, and log lines stay above the progress bar."""

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, overrides of the writing direction, and the surrogates of undecodable file names.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with the characters that a terminal would obey spelled out. Newlines and tabs stay."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


@functools.cache
def terminal_console() -> "Console":
    """The console on stderr. A live display must use this one for log lines to appear above it."""
    from rich.console import Console

    return Console(stderr=True)


def format_score(score: float) -> str:
    """One decimal, or three digits of a small score."""
    return f"{score:.1f}" if abs(score) >= 10 else f"{score:.3g}"


def format_interval(interval: Sequence[float] | None) -> str:
    return f" (95%: {format_score(interval[0])} to {format_score(interval[1])})" if interval else ""
