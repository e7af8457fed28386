"""Finding and reading experiment files. Nothing here is slow to import, so mistakes in YAML answer at once."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from border_jax.config.base import migrate, reading
from border_jax.config.data import ARRAY_SUFFIXES, TABLE_SUFFIXES
from border_jax.config.overrides import apply_overrides
from border_jax.config.yaml_io import read_yaml
from border_jax.errors import ConfigError, suggest
from border_jax.utils.dotted import dotted_keys, flatten

_BUDGETS = ("max_opts", "max_env_steps")
_ENV_ID, _ENTRY_POINT = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+"), re.compile(r"[\w.]+:[\w.]+")


class ExperimentFile(NamedTuple):
    label: str  # Messages call it this.
    name: str  # The run folder is named after this.
    data: dict[str, Any]
    preset: str | None = None
    tuned: frozenset[str] = frozenset()  # These keys come from that preset, and not from the user.

    def overridden(self, overrides: Mapping[str, Any]) -> "ExperimentFile":
        data, given = self.data, apply_overrides({}, overrides)
        no_budget = {"trainer": dict.fromkeys(_BUDGETS)}
        budget = apply_overrides(no_budget, overrides)["trainer"]
        if isinstance(budget, Mapping) and any(budget.get(key) is not None for key in _BUDGETS):
            # A new budget replaces the file's, whichever unit that has.
            data, given = apply_overrides(data, no_budget), apply_overrides(given, no_budget)
        replaced = tuple(f"{key.lower()}." for key, _ in flatten(given, without=()))
        tuned = frozenset(key for key in self.tuned - dotted_keys(given) if not key.startswith(replaced))
        return self._replace(data=migrate(apply_overrides(data, overrides)), tuned=tuned)


def presets() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # A wheel holds the folder inside the package; a checkout has it at the top.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_experiment(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> ExperimentFile:
    """`source` is a file, a preset's name, an env's id or entry point, or the data itself."""
    label = "config" if isinstance(source, Mapping) else os.fspath(source)
    with reading(label):
        file = ExperimentFile(label, "run", migrate(source)) if isinstance(source, Mapping) else _read(label)
        return file.overridden(overrides or {})


def _read(source: str) -> ExperimentFile:
    path, known = Path(source).expanduser(), presets()
    if path.suffix.lower() in (*TABLE_SUFFIXES, *ARRAY_SUFFIXES):
        raise ConfigError("is data, not a config; give it as `dataset.path`, in a config or after an env")
    if path.exists() and not path.is_dir():
        return ExperimentFile(source, path.stem, migrate(read_yaml(path)))
    if preset := known.get(source.lower().removesuffix(".yaml")):
        data = migrate(read_yaml(preset))
        return ExperimentFile(source, preset.stem, data, preset.stem, frozenset(dotted_keys(data)))
    if (is_id := _ENV_ID.fullmatch(source)) or (
        _ENTRY_POINT.fullmatch(source) and path.suffix not in (".yaml", ".yml")
    ):
        name = re.sub(r"\W+", "_", source.rpartition(":")[2].rpartition("/")[2], flags=re.ASCII)
        return ExperimentFile(source, name, {"env": {"id" if is_id else "entry_point": source}})
    raise ConfigError(
        f"no such file or preset, and no env such as Acrobot-v1 or my_module:make_env; {suggest(path.stem, known)}"
    )
