"""Finding and reading experiment files. Nothing here is slow to import, so mistakes in YAML answer at once."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from border_jax.config.base import migrate, reading
from border_jax.config.overrides import apply_overrides
from border_jax.config.yaml_io import read_yaml
from border_jax.errors import ConfigError, suggest

_BUDGETS = ("max_opts", "max_env_steps")


class ExperimentFile(NamedTuple):
    label: str  # for messages
    name: str  # for the run folder
    data: dict[str, Any]


def presets() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # A wheel holds the folder inside the package; a checkout has it at the top.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_experiment(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> ExperimentFile:
    """`source` is a file, a preset's name, or the data itself."""
    label = "config" if isinstance(source, Mapping) else os.fspath(source)
    with reading(label):
        path = None if isinstance(source, Mapping) else _locate(label)
        data = migrate(read_yaml(path) if path else source)  # type: ignore[arg-type]
        no_budget = {"trainer": dict.fromkeys(_BUDGETS)}
        given = apply_overrides(no_budget, overrides or {})["trainer"]
        if isinstance(given, Mapping) and any(given.get(key) is not None for key in _BUDGETS):
            # A new budget replaces the file's, whichever unit that has.
            data = apply_overrides(data, no_budget)
        return ExperimentFile(label, path.stem if path else "run", migrate(apply_overrides(data, overrides or {})))


def _locate(source: str) -> Path:
    path, known = Path(source).expanduser(), presets()
    if path.exists() and not path.is_dir():
        return path
    if preset := known.get(source.lower().removesuffix(".yaml")):
        return preset
    raise ConfigError(f"no such file or preset; {suggest(path.stem, known)}")
