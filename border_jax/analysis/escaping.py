"""Keeping the names of runs and tags as text, in each output format."""

import re

from border_jax.utils.terminal import printable

# An underscore inside a word means nothing in Markdown, and tags are full of them.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {
        **{char: "\\" + char for char in "&%$#_{}"},
        # At the start of a row, these would be read as arguments of the rule or line break before them.
        **{char: "{" + char + "}" for char in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


def csv_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _one_line(text))


def latex_text(text: str) -> str:
    return _one_line(text).translate(_LATEX).replace("--", "-{}-")


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ").replace("\t", " ")
