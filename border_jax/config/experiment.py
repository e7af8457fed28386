"""A whole experiment, as its YAML file has it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Annotated, Any, Literal, Self

import pydantic

from border_jax.config.base import NOTHING, SCORES, Config, Count, Number, Seed, affects, as_plain_data, within
from border_jax.config.data import (
    ActorManagerConfig,
    ColumnsConfig,
    DatasetConfig,
    InitFrom,
    ReplayBufferConfig,
    StepProcessorConfig,
)
from border_jax.config.env import EnvConfig
from border_jax.config.target import Target, import_object
from border_jax.config.trainer import AsyncTrainerConfig, TrainerConfig
from border_jax.errors import ConfigError, suggest
from border_jax.utils.dotted import dotted_keys
from border_jax.utils.secrets import without_secrets

MOST_CONSTRAINTS = 16
_NOT_COSTS = (*ColumnsConfig.scope(), "discounted_return", "action_mask", "next_action_mask")


@dataclass(frozen=True)
class AutoAgent(Config):
    """`agent.name: auto`, until the spaces are known."""

    settings: dict[str, Any] = field(default_factory=dict)

    name, needs_dataset, has_critic, explorer = "auto", False, True, "epsilon_greedy"  # It may turn out so.
    learns_from_latest, default_num_envs, honours_masks, memory = False, 1, True, None

    def named(self, name: str) -> Any:
        return _agent({**self.settings, "name": name}).as_written(self.written())

    def written(self) -> set[str]:
        return dotted_keys(self.settings)

    def as_written(self, keys: Any, prefix: str = "") -> Self:
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, **as_plain_data(self.settings)}


def _agent(value: Any) -> Any:
    """Agents need JAX, so they are imported only now."""
    if isinstance(value, Config):
        return value
    base = import_object("border_jax.agents:Agent")
    settings = base._as_mapping(value)
    if str(settings.get("name", "auto")).strip().lower() != "auto":
        return base.from_dict(settings)
    return AutoAgent({key: setting for key, setting in settings.items() if key != "name"})


@dataclass(frozen=True)
class MlflowConfig(Config):
    _shorthand = "name"

    name: Literal["mlflow"]
    uri: str | None = None
    experiment: str = "border-jax"
    run_name: str | None = None
    tags: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class WandbConfig(Config):
    _shorthand = "name"

    name: Literal["wandb"]
    project: str = "border-jax"
    entity: str | None = None
    group: str | None = None
    run_name: str | None = None
    tags: tuple[str, ...] = ()
    mode: Literal["online", "offline"] | None = None


_RECORDERS: dict[str, type[Config]] = {"mlflow": MlflowConfig, "wandb": WandbConfig}


def _recorder_config(value: Any) -> Any:
    if value is None or isinstance(value, int | float | list):
        raise ConfigError(
            f"should be {{name: mlflow}}, {{name: wandb}} or {{target: package.module:name}}, got {value!r}"
        )
    if not isinstance(value, str | Mapping):
        return value
    named = ":" not in value if isinstance(value, str) else "target" not in value
    if not named:
        return Target.from_dict(value)
    name = str(MlflowConfig._as_mapping(value).get("name", "mlflow")).strip().lower()
    if name not in _RECORDERS:
        raise ConfigError(f"unknown recorder {name!r}; {suggest(name, _RECORDERS)}", "name")
    return _RECORDERS[name].from_dict(value)


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig(Config):
    seed: Seed | tuple[Seed, ...] = 0
    devices: Count | Literal["all"] = 1
    env: EnvConfig | None = None
    eval_env: dict[str, Any] | None = affects(SCORES, None)
    agent: Annotated[Any, pydantic.PlainValidator(_agent)] = field(default_factory=AutoAgent)
    step_processor: StepProcessorConfig = field(default_factory=StepProcessorConfig)
    replay: ReplayBufferConfig = field(default_factory=ReplayBufferConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    recorders: tuple[Annotated[Any, pydantic.PlainValidator(_recorder_config)], ...] = affects(NOTHING, ())
    actors: ActorManagerConfig | None = None
    dataset: DatasetConfig | None = None
    init_from: InitFrom | None = None
    constraints: Annotated[dict[str, Number], pydantic.Field(max_length=MOST_CONSTRAINTS)] | None = None

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        values = cls._as_mapping(data)
        # A heading with nothing under it reads as null.
        values = {key: value for key, value in values.items() if value is not None}
        trainer = values.get("trainer", {})
        if isinstance(trainer, Mapping) and "actors" in values:
            with within("trainer"):
                values["trainer"] = AsyncTrainerConfig.from_dict(
                    {"max_opts": None, **trainer} if _lacks_budget(trainer) else trainer
                )
        elif isinstance(trainer, Mapping) and "sync_interval" in map(str.lower, map(str, trainer)):
            raise ConfigError("applies only with an `actors` section", "trainer.sync_interval")
        return super().from_dict(values)

    def validate(self) -> None:
        for key, problem in chain(self._sources_problems(), self._agents_problems()):
            raise ConfigError(problem, key)
        if self.env:
            with within("eval_env"):
                self.env.overridden(self.eval_env)

    @property
    def needs_env(self) -> bool:
        """Whether a run that collects has to name its env. One whose transitions are pushed into it does not."""
        return True

    def _sources_problems(self) -> Iterator[tuple[str, str]]:
        env, trainer, actors, dataset, offline = self.env, self.trainer, self.actors, self.dataset, self.offline
        if not (env or (dataset and dataset.minari)):
            if not offline and self.needs_env:
                yield "env", "is required: give env.id or env.entry_point, or train on a dataset"
            if self.eval_env:
                yield "eval_env", "overrides keys of env, which is missing"
        if not 0 < len(self.seeds) == len(set(self.seeds)):
            yield "seed", "should list one or more different seeds"
        if offline and trainer.max_env_steps is not None:
            yield "trainer.max_env_steps", "does not apply offline; use max_opts"
        if not offline and (warmup := trainer.warmup_period) > (capacity := self.replay.capacity):
            yield (
                "trainer.warmup_period",
                f"is {warmup}, more than replay.capacity ({capacity}); lower it, or raise that",
            )
        if offline and self.init_from and self.init_from.replay:
            yield "init_from.replay", "needs a run that collects"
        if dataset and env and env.frame_stack > 1:
            yield "env.frame_stack", "does not combine with dataset"
        if dataset and self.step_processor.reward_clip:
            yield "step_processor.reward_clip", "does not combine with dataset"
        if actors and offline:
            yield "actors", "do not combine with offline training; set dataset.online"
        if actors and self.seeds[1:]:
            yield "actors", "need one seed, not a list"
        if actors and env and not env.on_host:
            yield "actors", "need an env on the host, not a JAX env"
        if env and env.single_instance:
            if actors or self.seeds[1:]:
                yield "env.single_instance", f"does not combine with {'actors' if actors else 'several seeds'}"
            if set(map(str.lower, self.eval_env or ())) - {"info_keys", "info_totals"}:
                yield "env.single_instance", "does not combine with eval_env, since evaluation borrows the one env"
        if bool(actors) != isinstance(trainer, AsyncTrainerConfig):
            yield "trainer", "AsyncTrainerConfig goes with AsyncTrainer, and TrainerConfig with Trainer"

    def _agents_problems(self) -> Iterator[tuple[str, str]]:
        agent, replay, memory = self.agent, self.replay, self.agent.memory
        n_step = replay.n_step not in (1, "auto")
        if agent.needs_dataset and not self.dataset:
            yield "dataset", f"is required by {agent.name}"
        if not agent.has_critic and (n_step or replay.hindsight):
            yield (
                "replay.n_step" if n_step else "replay.hindsight",
                f"needs an agent with a critic, unlike {agent.name}",
            )
        if memory and memory.sees_reward and (self.step_processor.reward_clip or (self.env and self.env.atari)):
            reason = "since the policy would see others than it learned with"
            yield "agent.memory.sees_reward", f"does not combine with clipped rewards, {reason}"
        if agent.learns_from_latest and (
            self.dataset or self.actors or replay.per_config or replay.hindsight or n_step
        ):
            others = "dataset, actors, per_config, hindsight or n_step"
            yield "agent.name", f"{agent.name} learns from the latest steps alone, so not with {others}"
        if self.constraints and (agent.learns_from_latest or not agent.has_critic):
            yield "constraints", f"need an agent that learns values from replay, unlike {agent.name}"
        for name in self.limits:
            if not name or name.startswith("@") or "/" in name or name in _NOT_COSTS:
                yield "constraints", f"cannot have a cost called {name!r}; give it another name"
        if self.actors and self.actors.eps_final and getattr(agent, "explorer", None) != "epsilon_greedy":
            yield "actors.eps_final", "needs an epsilon-greedy agent"

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.seed if isinstance(self.seed, tuple) else (self.seed,)

    @property
    def limits(self) -> dict[str, float]:
        """The `constraints`, in an order that does not depend on how they were written."""
        return dict(sorted((self.constraints or {}).items()))

    @property
    def offline(self) -> bool:
        return self.dataset is not None and not self.dataset.online

    def as_stored(self) -> dict[str, Any]:
        """Return the config as plain data without its secrets, for files and recorders."""
        return without_secrets(self.to_dict())


@dataclass(frozen=True, kw_only=True)
class PushedExperimentConfig(ExperimentConfig):
    """The config of a run that has no env, since its transitions are pushed into it."""

    @property
    def needs_env(self) -> bool:
        return False


def keys_that_affect(bearing: str) -> set[str]:
    sections = {"": ExperimentConfig, "trainer.": AsyncTrainerConfig, "env.": EnvConfig, "actors.": ActorManagerConfig}
    return {
        prefix + name
        for prefix, section in sections.items()
        for name, own in section.scope().items()  # type: ignore[attr-defined]
        if own == bearing
    }


def _lacks_budget(trainer: Mapping[str, Any]) -> bool:
    return not {"max_opts", "max_train_steps"} & {str(key).lower() for key in trainer}
