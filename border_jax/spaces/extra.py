"""Arrays that a part of a run wants stored beside each transition."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from border_jax.errors import ConfigError

ACTIVE = "@active"  # Whether the env took part in a step. Replay keeps only the steps in which it did.
MEMORY = "@memory"  # A step holds here what the policy remembered when it saw `obs`.
RELABELLED = "@relabelled"  # A batch says here whether hindsight gave the sample another goal.
_DTYPES = ("float32", "int32", "uint8", "bool")


@dataclass(frozen=True)
class Extra:
    """An array that replay keeps beside each transition, and that arrives in `batch.extras`.

    A dataset holds it as a column of its name.

    Attributes:
        shape: The shape of one value.
        dtype: One of float32, int32, uint8 and bool.
        info: The key of the env's info that holds it after each step. Without one, the step processor fills it in.
        at: Whether a batch takes it from the `first` or the `last` step of an n-step window, or gets its discounted
            `sum` over the window, as it does for rewards.
        running: A function `(its value one step before, the reward) -> value`, by which replay and datasets compute
            it, from zeros before each episode.
    """

    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    info: str | None = None
    at: Literal["first", "last", "sum"] = "first"
    running: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        if self.dtype not in _DTYPES or self.at not in ("first", "last", "sum"):
            raise ConfigError(
                f"an extra's dtype is one of {', '.join(_DTYPES)}, and its `at` first, last or sum: {self}"
            )
        if self.at == "sum" and self.dtype != "float32":
            raise ConfigError(f"an extra that is summed has to be float32, since the sum is discounted: {self}")

    def zeros(self) -> np.ndarray:
        return np.zeros(self.shape, self.dtype)


STEP = "@episode_step"  # It counts from 1.
COUNTING = {STEP: Extra(dtype="int32", running=lambda before, reward: before + 1)}
# Where episodes may reach replay in pieces, `STEP` counts within a piece, and these say what is true of the episode.
TRUE_STEP, TIMES_OUT = "@true_step", "@times_out"
OF_PIECES = {TRUE_STEP: Extra(dtype="int32"), TIMES_OUT: Extra(dtype="bool", at="last")}


def episode_step(extras: Mapping[str, Any]) -> Any:
    """Return how far into its episode each sample of a batch is, from 1."""
    return extras.get(TRUE_STEP, extras[STEP])
