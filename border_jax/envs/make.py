"""From an `EnvConfig` to one Gymnasium, vector or JAX environment, with its wrappers."""

import inspect
import re
from typing import Any

import gymnasium as gym

from border_jax.config import EnvConfig, Target
from border_jax.config.base import within
from border_jax.config.target import import_object
from border_jax.envs import atari, classic
from border_jax.envs.gymnax_env import GymnaxEnv
from border_jax.envs.protocol import JaxEnv
from border_jax.errors import ConfigError, import_extra, install_hint, suggest

# Packages that register their envs on import: a pattern of their ids, the module, and our extra.
_PLUGINS = (
    (r"ale_py:|ALE/|\w+NoFrameskip-", "ale_py", "atari"),
    (r"gymnasium_robotics:|Fetch|Hand|Adroit|PointMaze|AntMaze|FrankaKitchen", "gymnasium_robotics", "robotics"),
)
_PETTINGZOO_FAMILIES = ("classic/", "butterfly/", "sisl/", "mpe/", "atari/")


class HasSeveralAgents(ConfigError):
    """An entry point has returned a PettingZoo env. Planning then chooses that backend."""


def canonical_id(config: EnvConfig) -> str | None:
    """The id in its registered letter case."""
    known = classic.BUILT_IN if config.backend == "jax" else gym.registry
    if config.id is None or config.id in known or config.backend not in ("gymnasium", "vector", "jax"):
        return config.id
    return next((name for name in known if name.lower() == config.id.lower()), config.id)


def make_jax_env(config: EnvConfig) -> JaxEnv:
    name = canonical_id(config)
    if name is None:
        env = config.entry_point if is_jax_env(config.entry_point) else _call_entry_point(config)
    elif config.backend == "gymnax":
        env = _construct(name, GymnaxEnv, name, config.max_episode_steps, **config.kwargs)
    elif name in classic.BUILT_IN:
        env = _construct(name, classic.BUILT_IN[name], **config.kwargs)
    else:
        raise ConfigError(f"backend jax has no {name!r}; {suggest(name, classic.BUILT_IN)}", "id")
    env = _wrap(env, config)
    if not is_jax_env(env):
        raise ConfigError(f"{config.name} is not a JAX env; for a Gymnasium env use gymnasium", "backend")
    return env


def is_jax_env(env: Any) -> bool:
    return isinstance(env, JaxEnv) and not (
        isinstance(env, gym.Env | gym.vector.VectorEnv | type) or is_pettingzoo(env)
    )


def make_gymnasium_env(config: EnvConfig) -> gym.Env[Any, Any]:
    name, limit = canonical_id(config), config.max_episode_steps
    if name is None:
        env = _call_entry_point(config)
        if isinstance(env, gym.vector.VectorEnv):
            raise ConfigError(f"{config.name} returned a vector env; use backend: vector", "entry_point")
        if is_pettingzoo(env):
            env.close()
            raise HasSeveralAgents(f"{config.name} returned a PettingZoo env; use backend: pettingzoo", "entry_point")
        if not isinstance(env, gym.Env):
            raise ConfigError(f"{config.name} returned {_not_gymnasium(env)}", "entry_point")
    else:
        defaults = atari.make_arguments(name) if config.atari else {}
        defaults |= {"max_episode_steps": -1} if limit else {}  # Our limit replaces the registered one.
        # Every observation is checked against its space here anyway, with the step in the message.
        env = _make_registered(gym.make, name, {"disable_env_checker": True} | defaults | config.kwargs)
    if config.atari:
        env = atari.preprocess(env, config.atari)
    if limit:
        env = gym.wrappers.TimeLimit(env, limit)
    return _wrap(env, config)


def _not_gymnasium(made: Any) -> str:
    """Say what an entry point returned in place of a Gymnasium env, and what to do about it."""
    packages = {kind.__module__.partition(".")[0] for kind in type(made).__mro__}
    if packages & {"gym", "dm_env"}:
        return "an env of the old gym or of dm_env; wrap it as a Gymnasium env, as the package shimmy does"
    found = f"no Gymnasium env, but {type(made).__name__}"
    return f"{found}; derive it from gymnasium.Env, or for a JAX env use backend jax"


def is_pettingzoo(env: Any) -> bool:
    """Return whether that is a PettingZoo env. It needs no import to tell."""
    return any(kind.__module__.partition(".")[0] == "pettingzoo" for kind in type(env).__mro__)


def make_pettingzoo_env(config: EnvConfig) -> Any:
    """Return the env with its wrappers. An id is made in its parallel form, if it has one."""
    zoo = import_extra("pettingzoo", "pettingzoo")
    if config.id is None:
        if not is_pettingzoo(env := _call_entry_point(config)):
            raise ConfigError(f"{config.name} returned no PettingZoo env, but {type(env).__name__}", "entry_point")
        return _wrap(env, config)
    module, _, name = config.id.rpartition(":")
    if module := module or ("mpe2" if name.startswith("mpe/") else ""):
        import_extra(module, "pettingzoo")  # It registers its envs.
    if name not in (known := {*zoo.aec_registry, *zoo.parallel_registry}):
        raise ConfigError(f"PettingZoo has no {name!r}; {suggest(name, known)}", "id")
    try:
        env = _construct(name, zoo.make, "parallel" if name in zoo.parallel_registry else "aec", name, **config.kwargs)
    except zoo.env_registry.exceptions.FailedToImport as error:
        raise ConfigError(str(error), "id") from error
    return _wrap(env, config)


def make_vector_env(config: EnvConfig, size: int) -> Any:
    name, limit = canonical_id(config), config.max_episode_steps
    kwargs: dict[str, Any] = {"num_envs": size} | config.kwargs
    if "num_envs" in config.kwargs:
        raise ConfigError("has num_envs, which the run must know of; set env.num_envs", "kwargs")
    if name is None:
        if limit or config.atari:
            problem = "does not apply to the entry point of a vector env; set it up in there"
            raise ConfigError(problem, "max_episode_steps" if limit else "atari")
        env = _call_entry_point(config.replace(kwargs=kwargs) if _takes_num_envs(config) else config)
        if not isinstance(env, gym.vector.VectorEnv):
            raise ConfigError(f"{config.name} returned no VectorEnv; for one env use backend gymnasium", "entry_point")
    elif config.atari:
        arguments = atari.vector_arguments(name, config.atari, limit) | kwargs
        env = atari.OneFrame(_make_registered(gym.make_vec, name, arguments))
    else:
        _register(name)
        kwargs |= {"reward_clipping": False} if atari.clips_by_default(config) else {}
        if kwargs.get("vectorization_mode") == "async":  # A fork can hang beside JAX's threads.
            kwargs["vector_kwargs"] = {"context": "spawn"} | kwargs.get("vector_kwargs", {})
        env = _make_registered(gym.make_vec, name, ({"max_episode_steps": limit} if limit else {}) | kwargs)
    if env.num_envs != size:
        env.close()
        problem = f"{config.name} made {env.num_envs} envs for num_envs={size}"
        raise ConfigError(f"{problem}; set env.num_envs to {env.num_envs}", "entry_point")
    return _wrap(env, config)


def _takes_num_envs(config: EnvConfig) -> bool:
    with within("entry_point"):
        factory = import_object(config.entry_point) if isinstance(config.entry_point, str) else config.entry_point
    try:
        inspect.signature(factory).bind_partial(num_envs=1)
    except TypeError:
        return False
    except ValueError:  # A compiled function has no signature to read.
        pass
    return True


def _register(name: str) -> None:
    for pattern, module, extra in _PLUGINS:
        if name not in gym.registry and re.match(pattern, name):
            import_extra(module, extra)


def _make_registered(make: Any, name: str, kwargs: dict[str, Any]) -> Any:
    _register(name)
    try:
        return _construct(name, make, name, **kwargs)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        entry_point = str(gym.registry[name].entry_point) if name in gym.registry else ""
        hints = [install_hint(extra) for extra in ("mujoco", "box2d") if f".envs.{extra}." in entry_point]
        raise ConfigError(f"{name} needs another package; {hints[0] if hints else error}", "id") from error
    except gym.error.Error as error:
        hint = " For an env of PettingZoo's, set env.backend=pettingzoo" * name.startswith(_PETTINGZOO_FAMILIES)
        raise ConfigError(f"cannot make {name!r}: {error}{hint}", "id") from error


def _call_entry_point(config: EnvConfig) -> Any:
    with within("entry_point"):
        if isinstance(config.entry_point, str):
            return Target(config.entry_point, config.kwargs)()
        if not callable(config.entry_point):
            raise ConfigError("should be a function that returns a new env, since several are needed")
    return _construct(config.name, config.entry_point, **config.kwargs)


def _construct(name: str, factory: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return factory(*args, **kwargs)
    except TypeError as error:
        if "argument" not in str(error):  # Then it is the env's own.
            raise
        raise ConfigError(f"{name} refuses them: {error}", "kwargs") from error


def _wrap(env: Any, config: EnvConfig) -> Any:
    for index, wrapper in enumerate(config.wrappers):
        with within(f"wrappers.{index}"):
            if not callable(wrapper):
                raise ConfigError(f"should be a target, or a function from an env to an env, got {wrapper!r}")
            env = wrapper(env)
            if not (isinstance(env, gym.Env | gym.vector.VectorEnv) or is_jax_env(env) or is_pettingzoo(env)):
                raise ConfigError(f"should return an env, not {type(env).__name__}")
    return env
