"""The sections that say where transitions come from and how they are kept."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt

from border_jax.config.base import (
    NOTHING,
    Config,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Number,
    PathText,
    Positive,
    Seed,
    affects,
)
from border_jax.config.target import TargetOrLive
from border_jax.errors import ConfigError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".pq")
ARRAY_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf")


@dataclass(frozen=True)
class StepProcessorConfig(Config):
    """The section `step_processor`: what is done to a step before replay keeps it."""

    reward_clip: Positive | None = None


@dataclass(frozen=True)
class PerConfig(Config):
    """Prioritized replay (Schaul et al., 2016)."""

    alpha: NonNegative = 0.6
    beta_0: Fraction = 0.4
    beta_final: Fraction = 1.0
    n_opts_final: Count = 500_000
    normalize: Literal["All", "Batch"] = "All"


@dataclass(frozen=True)
class HindsightConfig(Config):
    """Hindsight experience replay (Andrychowicz et al., 2017)."""

    strategy: Literal["future", "final", "episode"] = "future"
    n_goals: Count = 4
    goal_fn: TargetOrLive = None


@dataclass(frozen=True)
class ReplayBufferConfig(Config):
    """The section `replay`: how much experience is kept, and how batches are drawn from it."""

    capacity: Annotated[int, Field(ge=1, le=10**15)] = 100_000
    n_step: Literal["auto"] | Annotated[int, Field(ge=1, le=1000)] = "auto"
    per_config: PerConfig | None = None
    seed: Seed = 42
    hindsight: HindsightConfig | None = None
    recency: Annotated[int, Field(ge=0, le=16)] = 0


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], Field(min_length=1), BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


@dataclass(frozen=True)
class ColumnsConfig(Config):
    """Which columns of a table hold what."""

    observations: Names
    actions: Names
    rewards: Name
    episode: Name | None = None
    time: Name | None = None
    terminals: Name | None = None
    timeouts: Name | None = None
    next_observations: Names | None = None
    action_masks: Names | None = None
    next_action_masks: Names | None = None
    categories: Names | None = None
    propensity: Name | None = None

    def validate(self) -> None:
        for name in set(self.categories or ()) - {*self.observations, *self.actions}:
            raise ConfigError(f"names {name!r}, which is neither among the observations nor the actions", "categories")
        for key in ("observations", "action_masks"):
            if (later := getattr(self, f"next_{key}")) and len(later) != len(getattr(self, key) or ()):
                raise ConfigError(f"should name as many columns as {key}", f"next_{key}")


@dataclass(frozen=True)
class ActionSpaceConfig(Config):
    """`discrete` is a count, one for each dimension, or the values that a table's one action column has."""

    discrete: Count | tuple[StrictBool | StrictInt | StrictFloat | Name, ...] | None = None
    low: Number | tuple[Number, ...] | None = None
    high: Number | tuple[Number, ...] | None = None

    def validate(self) -> None:
        if (
            (self.low is None) != (self.high is None)
            or (self.discrete is None) == (self.low is None)
            or self.discrete == ()
        ):
            raise ConfigError("give either discrete, or low and high")


@dataclass(frozen=True)
class DatasetConfig(Config):
    """The section `dataset`: logged transitions to learn from."""

    _shorthand = "path"

    path: PathText | None = None
    minari: str | None = None
    online: bool = False
    fraction: Fraction = 0.5
    columns: ColumnsConfig | None = None
    action_space: ActionSpaceConfig | None = None
    holdout: Literal["auto"] | Annotated[Fraction, Field(lt=1)] = "auto"

    @property
    def held_out_share(self) -> float:
        """`holdout` as a number. A run has replaced `auto` by one."""
        return 0.0 if self.holdout == "auto" else self.holdout

    def validate(self) -> None:
        if (self.path is None) == (self.minari is None):
            raise ConfigError("give exactly one of path and minari", "path")
        for key in ("columns", "action_space"):
            if self.minari and getattr(self, key):
                raise ConfigError("applies to a file, not to a Minari dataset", key)
        if not self.online and self.fraction != DatasetConfig.fraction:
            raise ConfigError("applies only with online: true", "fraction")


@dataclass(frozen=True)
class InitFrom(Config):
    """The section `init_from`: a run whose weights a new one starts from."""

    _shorthand = "run"

    run: PathText
    checkpoint: Literal["best", "last"] | Annotated[int, Field(ge=0)] = "last"
    seed_index: Natural | None = None
    replay: bool = False

    def validate(self) -> None:
        if self.replay and self.checkpoint == "best":
            raise ConfigError("needs the checkpoint last or a step, since best keeps no replay", "replay")


@dataclass(frozen=True)
class ActorManagerConfig(Config):
    """The section `actors`: envs that collect in other processes, while the learner trains."""

    count: Annotated[int, Field(ge=1, le=1024)] = 2
    n_buffer: Count = 100
    queue_size: Annotated[int, Field(ge=1, le=100)] = 2
    free_running: bool = False
    eps_final: tuple[Fraction, Fraction] | None = None
    max_restarts: Natural = affects(NOTHING, 3)
    ray: Annotated[str, Field(min_length=1)] | None = affects(NOTHING, None)
