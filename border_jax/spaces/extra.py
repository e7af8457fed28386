"""Arrays that a part of a run wants stored beside each transition."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from border_jax.errors import ConfigError

SKIPPED = "@skipped"  # of a step in which an env only reset. Replay leaves it out
MEMORY = "@memory"  # of a step: what the policy remembered when it saw `obs`
RELABELLED = "@relabelled"  # of a batch: hindsight gave the sample another goal
_DTYPES = ("float32", "int32", "uint8", "bool")


@dataclass(frozen=True)
class Extra:
    """With `info`, it is that key of the env's info at each step; otherwise the step processor fills it in.

    A dataset holds it as a column of its name. `at` says which step of an n-step window a batch takes it from.

    With `running`, replay and datasets compute it as `running(its value one step before, the reward)`, from zeros
    before each episode.
    """

    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    info: str | None = None
    at: Literal["first", "last"] = "first"
    running: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        if self.dtype not in _DTYPES or self.at not in ("first", "last"):
            raise ConfigError(f"an extra's dtype is one of {', '.join(_DTYPES)}, and its `at` first or last: {self}")

    def zeros(self) -> np.ndarray:
        return np.zeros(self.shape, self.dtype)


STEP = "@episode_step"  # from 1
COUNTING = {STEP: Extra(dtype="int32", running=lambda before, reward: before + 1)}
