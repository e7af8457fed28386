"""The `trainer` section: the budget and the intervals."""

import os
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from border_jax.config.base import NOTHING, SCORES, Config, Count, Natural, NonNegative, Number, PathText, affects

BORDER_NEVER = 2**64 - 1
# An episode that is played for a score is cut off after the first, or after the second if its env has no time limit.
LONGEST_EPISODE, ENDLESS_AFTER = 50_000, 1_000
Interval = Annotated[int, Field(ge=0, le=BORDER_NEVER)] | None
Budget = Annotated[int, Field(ge=0)] | None
_RECORD_INTERVALS = ("record_agent_info_interval", "record_compute_cost_interval", "flush_record_interval")
_FOLLOW: Any = "record_interval"
_UNSET: Any = object()
RecordInterval = Annotated[int, Field(ge=0, le=BORDER_NEVER)] | Literal["record_interval"] | None


@dataclass(frozen=True)
class TrainerConfig(Config):
    """The section `trainer`: the budget, and when to evaluate, record and save.

    An interval of None, 0 or Border's 2**64 - 1 means never.
    """

    _renamed: ClassVar[dict[str, str]] = {"max_train_steps": "max_opts"}

    max_opts: Budget = affects(SCORES, None)
    max_env_steps: Budget = affects(SCORES, None)
    opt_interval: Count = 1
    warmup_period: Natural = 1_000
    eval_interval: Interval = affects(SCORES, 5_000)
    eval_episodes: Natural = affects(SCORES, 10)
    eval_threshold: Number | None = affects(SCORES, None)
    eval_max_steps: Literal["auto"] | Count = affects(SCORES, "auto")
    record_interval: Interval = affects(NOTHING, 1_000)
    record_agent_info_interval: RecordInterval = affects(NOTHING, _FOLLOW)
    record_compute_cost_interval: RecordInterval = affects(NOTHING, _FOLLOW)
    flush_record_interval: RecordInterval = affects(NOTHING, _FOLLOW)
    save_interval: Interval = affects(NOTHING, 50_000)
    save_minutes: NonNegative | None = affects(NOTHING, 10.0)
    keep_checkpoints: Count = affects(NOTHING, 3)
    model_dir: PathText | None = affects(NOTHING, None)
    deterministic: bool = affects(NOTHING, True, kw_only=True)
    max_total_env_steps: Budget = affects(SCORES, None, kw_only=True)
    steps_per_block: Count = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in _RECORD_INTERVALS:
            if getattr(self, key) == _FOLLOW:
                object.__setattr__(self, key, self.record_interval)

    def _followers(self) -> list[str]:
        return [key for key in _RECORD_INTERVALS if getattr(self, key) == self.record_interval]

    def replace(self, /, **changes: Any) -> Self:
        """Intervals that equal `record_interval` move with it."""
        return super().replace(**(dict.fromkeys(self._followers(), _FOLLOW) | changes))

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if key not in self._followers()}

    def period(self, key: str) -> int | None:
        """The interval of that name, or None for never."""
        value = getattr(self, key)
        return None if value in (0, BORDER_NEVER) else value

    def with_max_opts(self, value: int | None) -> Self:
        """Return a copy whose `max_opts` is `value`."""
        return self.replace(max_opts=value)

    def with_max_env_steps(self, value: int | None) -> Self:
        """Return a copy whose `max_env_steps` is `value`."""
        return self.replace(max_env_steps=value)

    def with_opt_interval(self, value: int) -> Self:
        """Return a copy whose `opt_interval` is `value`."""
        return self.replace(opt_interval=value)

    def with_warmup_period(self, value: int) -> Self:
        """Return a copy whose `warmup_period` is `value`."""
        return self.replace(warmup_period=value)

    def with_eval_interval(self, value: int | None) -> Self:
        """Return a copy whose `eval_interval` is `value`."""
        return self.replace(eval_interval=value)

    def with_eval_episodes(self, value: int) -> Self:
        """Return a copy whose `eval_episodes` is `value`."""
        return self.replace(eval_episodes=value)

    def with_eval_threshold(self, value: float | None) -> Self:
        """Return a copy whose `eval_threshold` is `value`."""
        return self.replace(eval_threshold=value)

    def with_record_interval(self, value: int | None) -> Self:
        """Return a copy whose `record_interval` is `value`."""
        return self.replace(record_interval=value)

    def with_record_agent_info_interval(self, value: int | None) -> Self:
        """Return a copy whose `record_agent_info_interval` is `value`."""
        return self.replace(record_agent_info_interval=value)

    def with_record_compute_cost_interval(self, value: int | None) -> Self:
        """Return a copy whose `record_compute_cost_interval` is `value`."""
        return self.replace(record_compute_cost_interval=value)

    def with_flush_record_interval(self, value: int | None) -> Self:
        """Return a copy whose `flush_record_interval` is `value`."""
        return self.replace(flush_record_interval=value)

    def with_save_interval(self, value: int | None) -> Self:
        """Return a copy whose `save_interval` is `value`."""
        return self.replace(save_interval=value)

    def with_model_dir(self, value: str | os.PathLike[str] | None) -> Self:
        """Return a copy whose `model_dir` is `value`."""
        return self.replace(model_dir=value)


@dataclass(frozen=True)
class AsyncTrainerConfig(TrainerConfig):
    """`TrainerConfig` plus `sync_interval`, with the defaults of Border's asynchronous trainer."""

    max_opts: Budget = affects(SCORES, _UNSET)
    warmup_period: Natural = 10_000
    record_interval: Interval = affects(NOTHING, 5_000)
    sync_interval: Count = 100

    def __post_init__(self) -> None:
        if self.max_opts is _UNSET:
            # Border's default would silently cut short a budget given in env steps.
            in_env_steps = self.max_env_steps is not None or self.max_total_env_steps is not None
            object.__setattr__(self, "max_opts", None if in_env_steps else 10)
        super().__post_init__()

    def with_sync_interval(self, value: int) -> Self:
        """Return a copy whose `sync_interval` is `value`."""
        return self.replace(sync_interval=value)
