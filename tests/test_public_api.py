"""The names, parameters and flags that a release's manual shows stay. Defaults may move."""

import argparse
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

PINNED = (Path(__file__).parent / "fixtures" / "public_api.txt").read_text().splitlines()


def is_there(line):
    """A line is `a.name`, `a.function(positional, ones, *, keywords)` or `border-jax command --flags`."""
    if line.startswith("border-jax"):
        _, command, *flags = line.split()
        importlib.import_module(f"border_jax.cli.{command}").add_arguments(parser := argparse.ArgumentParser())
        return set(flags) <= {flag for action in parser._actions for flag in action.option_strings}
    name, listed = re.fullmatch(r"([\w.]+)(?:\((.*)\))?", line).groups()
    found = pkgutil.resolve_name(name)
    if not listed:
        return True
    parameters = inspect.signature(
        found.__init__ if inspect.isclass(found) and not issubclass(found, tuple) else found
    ).parameters
    names, (positional, _, keywords) = [name for name in parameters if name != "self"], listed.partition("*")
    positional, keywords = (re.findall(r"\w+", part) for part in (positional, keywords))
    return names[: len(positional)] == positional and set(keywords) <= set(names)


@pytest.mark.parametrize("part", ["border_jax", "border-jax"])
def test_nothing_that_was_released_is_gone(part):
    assert [line for line in PINNED if line.startswith(part) and not is_there(line)] == []
