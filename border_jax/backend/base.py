"""What a backend decides. All compute the same values from the same state, but for rounding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax import lax

from border_jax.core.conditional import Enabled
from border_jax.core.packing import Packed
from border_jax.core.types import Array, Key, Position, PyTree

T = TypeVar("T")
Kernels = Literal["any", "small", "convolutions"]  # The last means that all come from `convolve`.


class Staging(NamedTuple):
    """Host arrays that a compiled call reads. Write to them only between calls."""

    arrays: tuple[np.ndarray, ...]
    argument: Any  # It stands for the arrays in each call.
    open: Callable[[Any], Packed]  # Inside the call, it gives the arrays of one seed on one device.


@dataclass(frozen=True)
class Work:
    """Collecting and learning that need no host. A step is `(carry, data, enabled) -> carry`."""

    collect: Callable[[Any, PyTree, Enabled], Any] | None
    learn: Callable[[Any, PyTree, Enabled], Any]
    may_collect: Callable[[Any, Array], Array]  # It says whether that step comes next, and before the target.
    may_learn: Callable[[Any, Array], Array]
    opts_due: Callable[[int], int]  # These two are the schedule's.
    vector_steps_for: Callable[[int], int]
    collects: int  # A round collects until learning is due, and then learns. These are its most steps.
    learns: int
    updates_per_opt: int
    compile: Callable[[Callable[[Any, PyTree, Array], Any]], Any]  # It compiles for the run's seeds and devices.
    put: Callable[[np.ndarray], Array]


class Chunks(Protocol):
    """Runs `Work` from one position to another. Where a chunk ends changes no bit."""

    def compile(self, carry: T, data: PyTree) -> T:
        """Run each program once, to no effect."""

    def run(self, carry: T, data: PyTree, start: Position, target: Position) -> T:
        """Returns without waiting for the device."""

    def cheap_end(self, opt_steps: int) -> int:
        """The first optimization step from that one on at which ending a chunk wastes nothing."""


class Backend(ABC):
    name: str
    steps_between_checks: int  # An evaluation takes so many before the host may ask whether all episodes have ended.

    def compiler_options(self, deterministic: bool, kernels: Kernels | None = None) -> dict[str, Any]:
        """Only a run's own programs name their `kernels`. A policy may be called inside a user's program."""
        # It also turns off autotuning, whose choices differ between compilations. A TPU repeats without it.
        wanted = deterministic and not self.repeats(False) and jax.default_backend() != "tpu"
        return {"xla_gpu_deterministic_ops": True} if wanted else {}

    def repeats(self, deterministic: bool) -> bool:
        """Whether programs that were compiled so give the same bits in every process."""
        return deterministic or jax.default_backend() == self.name == "cpu"

    def jit(
        self, function: Callable[..., Any], deterministic: bool = True, kernels: Kernels | None = None, **options: Any
    ) -> Any:
        return jax.jit(function, compiler_options=self.compiler_options(deterministic, kernels) or None, **options)

    def precise_jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """Compile a saved policy or an estimate. By default a GPU multiplies in TF32, and a TPU in bfloat16."""

        @wraps(function)
        def precisely(*arguments: Any, **keywords: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return function(*arguments, **keywords)

        return self.jit(precisely, **options)

    def once(self, x: Array) -> Array:
        """`x`, which many operations read."""
        return x

    def dense(self, x: Array, kernel: Array) -> Array:
        """Multiply `[batch, in]` by `[in, out]`."""
        return x @ kernel

    def convolve(self, images: Array, kernel: Array, stride: int) -> Array:
        """Channels last, without padding. `stride` divides the side of the square kernel."""
        axes = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(images, kernel, (stride, stride), "VALID", dimension_numbers=axes)

    def value_and_grad(self, loss_fn: Callable[[PyTree], tuple[Array, Any]], params: PyTree) -> tuple[Any, PyTree]:
        return jax.value_and_grad(loss_fn, has_aux=True)(params)

    @abstractmethod
    def ensemble(self, apply: Callable[[PyTree, Key | None], T], members: Sequence[PyTree], keys: Any) -> T:
        """`apply(params, key)` of each member, stacked. `keys` has one for each, or is None."""

    @abstractmethod
    def when(self, condition: Array, change: Callable[[T], T], value: T) -> T:
        """`change(value)` if the condition holds, and else `value`."""

    @abstractmethod
    def loop(self, goes_on: Callable[[T], Array], step: Callable[[T, Enabled], T], carry: T, most: int) -> T:
        """`step` while `goes_on`, which is at most `most` times. A step that is not enabled must change nothing."""

    @abstractmethod
    def steps_per_call(self, wanted: int) -> int:
        """The `most` of a loop that is called as often as it takes to do up to `wanted` steps."""

    @abstractmethod
    def chunks(self, work: Work) -> Chunks: ...

    @abstractmethod
    def sort_writes(self, index: Array, values: Array) -> tuple[Array, Array]:
        """The order that `scatter` needs. Dividing the indices by a constant keeps it."""

    @abstractmethod
    def scatter(self, table: Array, index: Array, values: Array, repeats_agree: bool) -> Array:
        """Write at flat indices of a matrix. Of values for one index, which are not negative, the largest wins."""

    @abstractmethod
    def stage(self, shapes: Sequence[jax.ShapeDtypeStruct], axes: tuple[int, ...], devices: Sequence[Any]) -> Staging:
        """Zeros of those shapes, each with the leading `axes` of devices and seeds."""

    @abstractmethod
    def fetch(self, array: Array, axis: int, start: int, size: int) -> np.ndarray:
        """A slice of one device's array, on the host, without a copy of the rest."""
