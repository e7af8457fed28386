"""The `env` section."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from border_jax.config.base import NOTHING, Config, Count, Natural, Positive, affects, within
from border_jax.config.target import TargetOrLive, import_object
from border_jax.errors import ConfigError, suggest
from border_jax.utils.secrets import with_secrets

BACKENDS = {
    "gymnasium": "border_jax.envs.gymnasium_envs:GymnasiumEnvs",
    "vector": "border_jax.envs.vector_envs:VectorEnvs",
    "pettingzoo": "border_jax.teams.envs:PettingZooEnvs",
    "playground": "border_jax.envs.playground_envs:PlaygroundEnvs",
    "jax": "border_jax.envs.vmapped_envs:VmappedEnvs",
    "gymnax": "border_jax.envs.vmapped_envs:VmappedEnvs",
}
_ONLY_WITH = {"atari": ("gymnasium", "vector"), "subprocess": ("gymnasium",)}
_OF_TEAMS = ("learners", "opponent", "one_seat")
_MASK_SOURCE = re.compile(r"(obs|info)\.(.+)|(\w+)\(\)")


@dataclass(frozen=True)
class AtariConfig(Config):
    """The preprocessing of Mnih et al. (2015). Reward clipping and life loss apply in training only."""

    frame_skip: Count = 4
    noop_max: Natural = 30
    screen_size: Count = 84
    clip_reward: bool = True
    terminal_on_life_loss: bool = True


Labels = str | tuple[str, ...] | dict[str, str | tuple[str, ...]] | None


@dataclass(frozen=True)
class NamesConfig(Config):
    """Labels for the report and the verdict: one for each value, or those of a Dict's parts by their keys."""

    observation: Labels = None
    action: Labels = None
    reward: str | None = None


def _as_names(agents: Any) -> Any:
    """An agent's id may be a number, and one alone needs no list."""
    return [str(agent) for agent in (agents if isinstance(agents, list | tuple) else [agents])]


@dataclass(frozen=True)
class EnvConfig(Config):
    """The section `env`: how to make an environment, and what the agent sees of it."""

    _shorthand = "id"

    id: str | None = None
    backend: str = "gymnasium"
    num_envs: Count = 1
    entry_point: Any = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[TargetOrLive, ...] = ()
    max_episode_steps: Count | None = None
    obs_keys: tuple[str, ...] | None = None
    info_keys: tuple[str, ...] = affects(NOTHING, ())
    atari: AtariConfig | None = None
    frame_stack: Count = 1
    subprocess: bool = affects(NOTHING, False)
    single_instance: bool = affects(NOTHING, False)
    step_timeout: Positive | None = affects(NOTHING, None)
    action_mask: str | None = None
    info_totals: tuple[str, ...] = ()
    names: NamesConfig | None = affects(NOTHING, None)
    learners: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_as_names)] | None = None
    opponent: Any = None
    zero_sum: Literal["auto"] | bool = "auto"
    one_seat: bool = False

    def validate(self) -> None:
        if ":" not in self.backend:
            object.__setattr__(self, "backend", self.backend.strip().lower())
            if self.backend not in BACKENDS:
                raise ConfigError(f"unknown backend {self.backend!r}; {suggest(self.backend, BACKENDS)}", "backend")
        if (self.id is None) == (self.entry_point is None):
            raise ConfigError("give exactly one of id and entry_point", "id")
        if isinstance(self.entry_point, int | float | list | dict):
            raise ConfigError(f"should be package.module:callable, got {self.entry_point!r}", "entry_point")
        for key, backends in _ONLY_WITH.items():
            if getattr(self, key) and self.backend not in backends:
                raise ConfigError(f"does not combine with backend {self.backend}; use {' or '.join(backends)}", key)
        for key in ("single_instance", "step_timeout"):
            if getattr(self, key) and not self.on_host:
                raise ConfigError(f"applies to envs on the host, not to backend {self.backend}; remove it", key)
        if isinstance(self.opponent, PurePath):
            object.__setattr__(self, "opponent", str(self.opponent))
        if not (self.opponent is None or isinstance(self.opponent, str) or callable(self.opponent)):
            raise ConfigError(
                f"should be a run, random, or a rule as module:function, got {self.opponent!r}", "opponent"
            )
        if self.single_instance and self.num_envs > 1:
            raise ConfigError(f"does not combine with num_envs {self.num_envs}", "single_instance")
        if self.action_mask is not None and not _MASK_SOURCE.fullmatch(self.action_mask):
            raise ConfigError(f"should be obs.KEY, info.KEY or METHOD(), got {self.action_mask!r}", "action_mask")
        for key in ("obs_keys", "info_keys", "info_totals"):
            names = getattr(self, key) or ()
            if len(set(names)) < len(names):
                raise ConfigError("names a key twice", key)
        if clash := {"return", "length", "reward"} & set(self.info_keys):
            raise ConfigError(f"{clash.pop()!r} would clash with a built-in series; rename it", "info_keys")

    @classmethod
    def code_named(cls, key: str, value: Any) -> list[str]:
        if key == "entry_point":
            return [] if value is None else [str(value)]
        if key == "opponent":
            return [str(value)] if re.fullmatch(r"[\w.]+:[\w.]+", str(value)) else []
        if key == "backend":
            return [str(value)] if ":" in str(value) else []
        if key == "id":  # Gymnasium imports the module before the colon.
            return [f"{str(value).partition(':')[0]}:"] if ":" in str(value) else []
        return super().code_named(key, value)

    def refuse_keys_of_teams(self) -> None:
        """Raise if it has a key that only an env with several agents can use."""
        for key in (key for key in _OF_TEAMS if getattr(self, key)):
            raise ConfigError("applies only to a PettingZoo env; remove it", key)

    def with_secrets(self) -> "EnvConfig":
        """This config with the secrets of its `kwargs` filled in. It is for making the env, and is never stored."""
        return self.replace(kwargs=with_secrets(self.kwargs))

    @property
    def episode_figures(self) -> tuple[str, ...]:
        """The names of what each episode reports beside its return and length, in the order of `Step.episode`."""
        return (*self.info_keys, *(f"total_{key}" for key in self.info_totals))

    @property
    def kind(self) -> Any:
        """The subclass of `HostEnvs` or `JaxEnvs` that `backend` names."""
        with within("backend"):
            kind = import_object(BACKENDS.get(self.backend, self.backend))
            if not (isinstance(kind, type) and hasattr(kind, "on_host")):
                raise ConfigError(f"{self.backend} is not a subclass of HostEnvs or JaxEnvs")
        return kind

    @property
    def on_host(self) -> bool:
        return self.kind.on_host

    @property
    def lockstep(self) -> bool:
        return self.on_host and self.kind.lockstep

    @property
    def fixed_size(self) -> int | None:
        """The one number of envs that this config's vector env is made with, since its simulator may have no other."""
        return self.num_envs if self.backend == "vector" and self.entry_point is not None else None

    @property
    def mask_source(self) -> tuple[str | None, str]:
        """`obs`, `info` or `method`, and the name there."""
        found = _MASK_SOURCE.fullmatch(self.action_mask or "")
        return (found[1] or "method", found[2] or found[3]) if found else (None, "")

    @property
    def name(self) -> str:
        source = self.id or self.entry_point
        return source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)

    def overridden(self, changes: dict[str, Any] | None) -> "EnvConfig":
        """This config with the keys of `eval_env`. Naming another env drops this one's name."""
        changes = self._as_mapping(changes or {})
        unnamed = {"id": None, "entry_point": None} if changes.get("id") or changes.get("entry_point") else {}
        return self.replace(**(unnamed | changes))
