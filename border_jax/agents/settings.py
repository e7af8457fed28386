"""The settings of an agent that are sections of their own."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import optax
from pydantic import Field, WrapValidator

from border_jax.agents.situation import Defaults, Situation
from border_jax.config import TrainerConfig
from border_jax.config.base import Config, Count, NonNegative, Positive
from border_jax.config.target import Target

USUAL_GAMMA, USUAL_N_STEP = 0.99, 3
_SEQUENCES_PER_BATCH = 16
# The updates that fall due while the env takes as many steps as a sequence has.
_UPDATES_IF_DISCRETE, _UPDATES_IF_CONTINUOUS = 8, 16


@dataclass(frozen=True)
class LearningRateSchedule(Config):
    """A rate that goes from `init` to `final` over `steps` gradient updates."""

    schedule: Literal["linear", "cosine"]
    init: Positive
    final: NonNegative
    steps: Count

    def __call__(self, updates: Any) -> Any:
        if self.schedule == "linear":
            return optax.linear_schedule(self.init, self.final, self.steps)(updates)
        return optax.cosine_decay_schedule(self.init, self.steps, self.final / self.init)(updates)


LearningRate = Annotated[
    Positive | LearningRateSchedule, WrapValidator(lambda rate, check: rate if callable(rate) else check(rate))
]


@dataclass(frozen=True)
class MemoryConfig(Config):
    """A sequence has `length` steps to learn from, after `burn_in` that only fill the memory."""

    cell: Literal["gru", "lstm"] | Target = "gru"
    size: Annotated[int, Field(ge=1, le=4096)] = 64
    length: Annotated[int, Field(ge=1, le=4096)] = 64
    burn_in: Annotated[int, Field(ge=0, le=4096)] = 8
    sees_reward: bool = False
    overlap: bool = True

    def defaults(self, situation: Situation) -> Defaults:
        """A batch of sequences has many times the rows of a plain one, so updates are fewer."""
        updates = _UPDATES_IF_CONTINUOUS if situation.spec.action.n_continuous else _UPDATES_IF_DISCRETE
        interval = 1 if situation.offline else max(1, self.length // updates)
        return {
            "agent.batch_size": _SEQUENCES_PER_BATCH,
            "trainer.opt_interval": interval,
            "trainer.eval_interval": max(1, (TrainerConfig.eval_interval or 0) // interval),
        }
