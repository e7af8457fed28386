"""Released names, parameters, defaults and flags stay. `python -m tests.test_public_api` pins new ones."""

import argparse
import dataclasses
import importlib
import inspect
from pathlib import Path

from border_jax.cli import COMMANDS

PINNED = Path(__file__).parent / "fixtures" / "public_api.txt"
MODULES = ("", ".agents", ".config", ".distributed", ".logging", ".numpy_policy", ".record", ".tensorboard")


def parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = f" at {position}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({parameter.name}{place})"
        if parameter.default is None or isinstance(parameter.default, bool | int | float | str | tuple):
            yield f"{name}({parameter.name}={parameter.default!r})"


def members(name, kind, with_inherited):
    """What a class inherits is pinned with the public class that it comes from, unless it was once its own."""
    if dataclasses.is_dataclass(kind) or "__init__" in vars(kind):
        yield from parameters(name, kind.__init__)
    public = {getattr(module, export) for module in modules() for export in module.__all__}
    own = [base for base in kind.__mro__ if with_inherited or base is kind or base not in public]
    inherited = {member for base in kind.__mro__ if base not in own for member in dir(base)}
    for base in (base for base in own if base.__module__.startswith("border_jax")):
        for member in vars(base).keys() - inherited:
            if not member.startswith("_") or member == "__call__":
                yield f"{name}.{member}"
                if inspect.isroutine(function := getattr(kind, member)) and hasattr(function, "__name__"):
                    yield from parameters(f"{name}.{member}", function)


def modules():
    return [importlib.import_module(f"border_jax{suffix}") for suffix in MODULES]


def public_api(with_inherited=False):
    described = set()
    for module in modules():
        for export in module.__all__:
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            yield name
            if inspect.isfunction(value):
                yield from parameters(name, value)
            elif inspect.isclass(value) and value.__module__.startswith("border_jax") and value not in described:
                described.add(value)
                yield from members(name, value, with_inherited)
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"border_jax.cli.{command}").add_arguments(parser)
        yield from (f"border-jax {command} {flag}" for action in parser._actions for flag in action.option_strings)


def test_nothing_that_was_released_is_gone():
    assert sorted(set(PINNED.read_text().splitlines()) - set(public_api(with_inherited=True))) == []


def test_everything_public_is_pinned():
    assert sorted(set(public_api()) - set(PINNED.read_text().splitlines())) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*PINNED.read_text().splitlines(), *public_api()})))
