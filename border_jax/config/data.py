"""The sections that say where transitions come from and how they are kept."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from border_jax.config.base import Config, Count, Fraction, Natural, NonNegative, PathText, Positive, Seed
from border_jax.errors import ConfigError


@dataclass(frozen=True)
class StepProcessorConfig(Config):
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
class ReplayBufferConfig(Config):
    capacity: Annotated[int, Field(ge=1, le=10**15)] = 100_000
    n_step: Annotated[int, Field(ge=1, le=1000)] = 1
    per_config: PerConfig | None = None
    seed: Seed = 42


@dataclass(frozen=True)
class DatasetConfig(Config):
    _shorthand = "path"

    path: PathText | None = None
    minari: str | None = None
    online: bool = False
    fraction: Fraction = 0.5

    def validate(self) -> None:
        if (self.path is None) == (self.minari is None):
            raise ConfigError("give exactly one of path and minari", "path")
        if not self.online and self.fraction != DatasetConfig.fraction:
            raise ConfigError("applies only with online: true", "fraction")


@dataclass(frozen=True)
class InitFrom(Config):
    _shorthand = "run"

    run: PathText
    checkpoint: Literal["best", "last"] | Annotated[int, Field(ge=0)] = "last"
    seed_index: Natural | None = None


@dataclass(frozen=True)
class ActorManagerConfig(Config):
    count: Annotated[int, Field(ge=1, le=1024)] = 2
    n_buffer: Count = 100
    queue_size: Annotated[int, Field(ge=1, le=100)] = 2
    free_running: bool = False
    eps_final: tuple[Fraction, Fraction] | None = None
    max_restarts: Natural = 3
