"""What a run folder may make us call. It may be someone else's, so a name in it is no reason to run anything."""

import dataclasses
import importlib.util
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import flax.linen as nn
import gymnasium as gym

from border_jax.agents import Agent
from border_jax.agents.base import agent_class
from border_jax.checkpoint.lookup import RUN_ID
from border_jax.config import EnvConfig
from border_jax.config.base import within
from border_jax.config.target import import_object
from border_jax.datasets.minari_source import ENTRY_POINT, place_of_datasets
from border_jax.envs.protocol import HostEnvs, JaxEnvs
from border_jax.errors import ConfigError
from border_jax.transforms.base import Transform
from border_jax.utils.secrets import foreign_variables

_KNOWN_FUNCTIONS = (ENTRY_POINT, "envpool:make_gymnasium")  # They only make envs.
_STANDARD, _INSTALLED, _FOLDER, _OWN = "the standard library", "an installed package", "the run folder", "yours"
_KINDS = {
    "transforms": "transform",
    "name": "agent",
    "backend": "backend",
    "id": "module",
    "entry_point": "env",
    "wrappers": "wrapper",
    "opponent": "opponent",
}
TRUST_FLAG = "give --trust-code (trust_code=True)"


@dataclasses.dataclass(frozen=True)
class Guard:
    """Every import path that is read from a stored run passes through `vouch` before anything is imported."""

    folder: Path | None  # None trusts everything
    advice: str = TRUST_FLAG  # How the user can allow what was refused.

    def agent(self, settings: Any) -> Agent:
        """The agent of those stored settings."""
        settings = Agent._as_mapping(settings)
        if ":" in (name := str(settings.get("name"))):
            self.vouch("name", name)
        with within("name"):
            kind = agent_class(name, Agent)
        return self._checked(kind, settings)

    def env(self, settings: Mapping[str, Any]) -> EnvConfig:
        """The env of those stored settings."""
        env = self._checked(EnvConfig, EnvConfig._as_mapping(settings))
        if self.folder and env.entry_point == ENTRY_POINT:
            self._vouch_for_dataset(str(env.kwargs.get("minari")))
        return env

    def _checked(self, kind: Any, settings: dict[str, Any]) -> Any:
        for key in filter(kind._has_key, settings):
            for path in kind.code_named(key, settings[key]):
                self.vouch(key, path)
        if self.folder and (variable := next(foreign_variables(settings), None)):
            raise self._refusal(f"it would read your variable {variable}, whose name does not start with BORDER_JAX_")
        return kind.from_dict(settings)

    def vouch(self, key: str, path: str) -> None:
        """Raise unless that key may name this path: the user's own code, or an installed class of the right kind."""
        kind = _KINDS.get(key, "network")
        if self.folder is None or (kind == "env" and path in _KNOWN_FUNCTIONS):
            return
        module, colon, _ = path.partition(":")
        place = self._place_of(module if colon else module.rpartition(".")[0])
        if place in (_OWN, _INSTALLED) and not colon and "." in path:
            place = _FOLDER if self._place_of(path) == _FOLDER else place  # Its last part may be a module too.
        if place in (_OWN, _INSTALLED):
            found = import_object(path)
            if isinstance(found, type) and _is_of_kind(found, kind):
                return
            # One of the user's modules may only have imported it.
            place = self._place_of(getattr(inspect.getmodule(found), "__name__", "builtins"))
            if place == _OWN or (kind == "module" and place == _INSTALLED):
                return
        raise self._refusal(f"it names {path.rstrip(':')!r}, from {place}, as its {kind}, and that would have run")

    def _vouch_for_dataset(self, name: str) -> None:
        """A Minari dataset names the code of its env, so it has to be one that the user keeps among their own."""
        assert self.folder
        home, path = place_of_datasets(), place_of_datasets(name)
        if path.resolve().is_relative_to(self.folder.resolve()) or not path.is_relative_to(home):
            raise self._refusal(f"its env is that of the dataset {name}, outside {home}, and that would have run")

    def _refusal(self, problem: str) -> ConfigError:
        return ConfigError(f"{problem}. If you trust whoever made it, {self.advice}")

    def _came_with_the_run(self, path: Path) -> bool:
        """Whether that file or package lies in the run, or holds it, as a sweep's folder does, or is another run."""
        assert self.folder
        folders = Path(os.path.abspath(self.folder)), self.folder.resolve()  # noqa: PTH100
        related = any(path.is_relative_to(folder) or folder.is_relative_to(path) for folder in folders)
        return related or (path / RUN_ID).exists()

    def _place_of(self, module: str) -> str:
        """Finding a module imports its parents, so each is looked at first."""
        assert self.folder
        place, top = _STANDARD, module.partition(".")[0]
        if not top or top in sys.stdlib_module_names or "__main__" in module.split(".")[1:]:
            return place
        for name in accumulate(module.split("."), lambda parent, child: f"{parent}.{child}"):
            paths = _paths_of(name)
            if any(map(self._came_with_the_run, paths)):
                return _FOLDER
            installed = top == "border_jax" or any(path.is_relative_to(home) for path in paths for home in _homes())
            place = _INSTALLED if installed else _OWN
        return place


def _paths_of(module: str) -> list[Path]:
    """Return where a module lies. One that is missing has no paths, and importing it then says so."""
    if file := getattr(loaded := sys.modules.get(module), "__file__", None):
        return [Path(path).resolve() for path in (file, *getattr(loaded, "__path__", ()))]
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return []
    paths = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return [Path(path).resolve() for path in paths if path]


def _homes() -> list[Path]:
    known = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    return [Path(path).resolve() for path in (*known, *site.getsitepackages(), site.getusersitepackages())]


def _is_of_kind(found: type, kind: str) -> bool:
    nnx = sys.modules.get("flax.nnx")
    bases: dict[str, Any] = {
        "agent": Agent,
        "transform": Transform,
        "network": (nn.Module, *([nnx.Module] if nnx else [])),
        "backend": (HostEnvs, JaxEnvs),
        "env": (gym.Env, gym.vector.VectorEnv),
        "wrapper": (gym.Wrapper, gym.vector.VectorWrapper),
    }
    # PettingZoo's envs and wrappers have these two methods too.
    is_jax_env = kind in ("env", "wrapper") and all(callable(getattr(found, name, None)) for name in ("reset", "step"))
    return is_jax_env or issubclass(found, bases.get(kind, ()))
