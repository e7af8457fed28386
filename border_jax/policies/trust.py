"""What a run folder may make us call. It may be someone else's, so a name in it is no reason to run anything."""

import dataclasses
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import flax.linen as nn
import gymnasium as gym

from border_jax.agents import Agent
from border_jax.config import Config, EnvConfig, Target
from border_jax.config.target import import_object
from border_jax.datasets.minari_source import ENTRY_POINT
from border_jax.envs.protocol import HostEnvs, JaxEnvs
from border_jax.errors import ConfigError

_KNOWN_FUNCTIONS = (ENTRY_POINT, "envpool:make_gymnasium")  # they only make envs
_STANDARD, _INSTALLED, _FOLDER, _OWN = "the standard library", "an installed package", "the run folder", "yours"


@dataclasses.dataclass(frozen=True)
class Guard:
    folder: Path | None  # None trusts everything

    def agent(self, settings: Any) -> Agent:
        self._check(str(Agent._as_mapping(settings).get("name")), "agent", only_paths=True)
        agent = Agent.from_dict(settings)
        for target in _targets(agent):
            self._check(target.target, "network")
        return agent

    def env(self, settings: Mapping[str, Any]) -> EnvConfig:
        self._check(str(EnvConfig._as_mapping(settings).get("backend")), "backend", only_paths=True)
        env = EnvConfig.from_dict(settings)
        if env.id and ":" in env.id:  # Gymnasium imports that module
            self._check(f"{env.id.partition(':')[0]}:", "module")
        if env.entry_point is not None:
            self._check(str(env.entry_point), "env")
        for target in _targets(env):
            self._check(target.target, "wrapper")
        return env

    def _check(self, name: str, kind: str, only_paths: bool = False) -> None:
        if self.folder is None or (only_paths and ":" not in name) or (kind == "env" and name in _KNOWN_FUNCTIONS):
            return
        module, colon, _ = name.partition(":")
        place = self._place_of(module if colon else module.rpartition(".")[0])
        if place in (_OWN, _INSTALLED):
            found = import_object(name)
            if isinstance(found, type) and _is_of_kind(found, kind):
                return
            # One of the user's modules may only have imported it.
            place = self._place_of(getattr(inspect.getmodule(found), "__name__", "builtins"))
            if place == _OWN or (kind == "module" and place == _INSTALLED):
                return
        raise ConfigError(
            f"it names {name.rstrip(':')!r}, from {place}, as its {kind}, and that would have run. "
            "If you trust whoever made it, give --trust-code (trust_code=True)"
        )

    def _place_of(self, module: str) -> str:
        """Finding a module imports its parents, so each is looked at first."""
        assert self.folder
        place, top = _STANDARD, module.partition(".")[0]
        if not top or top in sys.stdlib_module_names or "__main__" in module.split(".")[1:]:
            return place
        for name in accumulate(module.split("."), lambda parent, child: f"{parent}.{child}"):
            paths = _paths_of(name)
            if any(path.is_relative_to(self.folder.resolve()) for path in paths):
                return _FOLDER
            installed = top == "border_jax" or any(path.is_relative_to(home) for path in paths for home in _homes())
            place = _INSTALLED if installed else _OWN
        return place


def _paths_of(module: str) -> list[Path]:
    """None for one that is not there, which importing it then says."""
    if loaded := getattr(sys.modules.get(module), "__file__", None):
        return [Path(loaded).resolve()]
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
        "network": (nn.Module, *([nnx.Module] if nnx else [])),
        "backend": (HostEnvs, JaxEnvs),
        "env": (gym.Env, gym.vector.VectorEnv),
        "wrapper": (gym.Wrapper, gym.vector.VectorWrapper),
    }
    is_jax_env = kind in ("env", "wrapper") and all(callable(getattr(found, name, None)) for name in ("reset", "step"))
    return is_jax_env or issubclass(found, bases.get(kind, ()))


def _targets(value: Any) -> Iterator[Target]:
    if isinstance(value, Target):
        yield value
    elif isinstance(value, Config | tuple):
        parts = value if isinstance(value, tuple) else (getattr(value, f.name) for f in dataclasses.fields(value))
        for part in parts:
            yield from _targets(part)
