"""Collecting and learning as straight blocks of a fixed length, queued one after another.

Two programs, or two copies of a step in one, may round differently. So the clock alone says in which place of which
program a step runs. A block that a stop cuts runs twice: first without the steps after it, then without those before.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from jax import lax

from border_jax.backend.base import T, Work
from border_jax.core.conditional import Enabled
from border_jax.core.types import Array, Position, PyTree

# Enough to hide the cost of a call, and few enough that an event inside a block wastes little.
_STEPS_PER_CALL = 32
# Each turn of a loop launches its kernels anew, and each unrolled copy has to be compiled.
_UNROLLED_STEPS = 8


def fixed_loop(goes_on: Callable[[T], Array], step: Callable[[T, Enabled], T], carry: T, most: int) -> T:
    if most == 1:
        return step(carry, goes_on(carry))
    return lax.scan(lambda carry, _: (step(carry, goes_on(carry)), None), carry, length=most)[0]


def steps_per_call(wanted: int) -> int:
    """Equal shares, so that the last call is not mostly waste."""
    return -(-wanted // -(-wanted // _STEPS_PER_CALL))


class Blocks:
    """Short rounds run several to a block. Warm-up and long rounds take turns between two programs of one kind."""

    def __init__(self, work: Work) -> None:
        self._work = work
        steps = work.collects + work.learns * work.updates_per_opt
        self._rounds = _STEPS_PER_CALL // steps if work.collect else max(1, _STEPS_PER_CALL // steps)
        self._unroll = max(1, _UNROLLED_STEPS // max(steps, 2))
        self._collects = _STEPS_PER_CALL if self._rounds else steps_per_call(work.collects)
        self._learns = -(-steps_per_call(work.learns * work.updates_per_opt) // work.updates_per_opt)
        self.program = work.compile(self._block)
        self.collect_program = work.compile(partial(self._collect, turn=True, most=self._collects))
        self.learn_program = work.compile(partial(self._learn, turn=True, most=self._learns))

    @property
    def programs(self) -> list[Any]:
        collecting = [self.collect_program] if self._work.collect else []
        return [*collecting, self.program if self._rounds else self.learn_program]

    def _collect(self, carry: Any, data: PyTree, target: Array, turn: Enabled, most: int) -> Any:
        work, collect = self._work, self._work.collect
        if collect is None:
            return carry
        return fixed_loop(lambda c: turn & work.may_collect(c, target), lambda c, on: collect(c, data, on), carry, most)

    def _learn(self, carry: Any, data: PyTree, target: Array, turn: Enabled, most: int) -> Any:
        work = self._work
        return fixed_loop(
            lambda c: turn & work.may_learn(c, target), lambda c, on: work.learn(c, data, on), carry, most
        )

    def _block(self, carry: Any, data: PyTree, target: Array) -> Any:
        """`target` is a position, and then the place of the first round that is still to do."""

        def one_round(carry: Any, place: Any) -> tuple[Any, None]:
            carry = self._collect(carry, data, target, place >= target[2], self._work.collects)
            return self._learn(carry, data, target, place >= target[2], self._work.learns), None

        return lax.scan(one_round, carry, np.arange(self._rounds, dtype=np.uint32), unroll=self._unroll)[0]

    def compile(self, carry: T, data: PyTree) -> T:
        for program in self.programs:
            carry = program(carry, data, self._put(Position()))
        return carry

    def run(self, carry: T, data: PyTree, start: Position, target: Position) -> T:
        for program, argument in self._calls(start, target):
            carry = program(carry, data, argument)
        return carry

    def cheap_end(self, opt_steps: int) -> int:
        if not (self._rounds and opt_steps):
            return opt_steps
        work, last = self._work, self._last_round(Position(self._work.vector_steps_for(opt_steps), opt_steps))
        rounds = (last // self._rounds + 1) * self._rounds
        return rounds if work.learns == 1 else work.opts_due(rounds)

    def _calls(self, at: Position, target: Position) -> Iterator[tuple[Any, Array]]:
        work = self._work
        warm = min(work.vector_steps_for(1) - 1, target.vector_steps)
        if at.vector_steps < warm:
            yield from repeat(
                (self.collect_program, self._put((warm, 0))), -(-(warm - at.vector_steps) // self._collects)
            )
            at = Position(warm, 0)
        if at == target:
            return
        if self._rounds:
            first, place = divmod(self._next_round(at), self._rounds)
            yield self.program, self._put(target, place)
            yield from repeat((self.program, self._put(target)), self._last_round(target) // self._rounds - first)
            return
        goal = self._put(target)
        while at != target:
            collected = min(work.vector_steps_for(at.opt_steps + 1), target.vector_steps)
            after = Position(collected, min(work.opts_due(collected), target.opt_steps))
            yield from repeat((self.collect_program, goal), -(-(collected - at.vector_steps) // self._collects))
            yield from repeat((self.learn_program, goal), -(-(after.opt_steps - at.opt_steps) // self._learns))
            at = after

    def _put(self, target: tuple[int, int], place: int = 0) -> Array:
        return self._work.put(np.array([*target, place], np.uint32))

    def _next_round(self, at: Position) -> int:
        """Rounds are numbered by whichever step they have exactly one of."""
        if self._work.learns == 1:
            return at.opt_steps
        return at.vector_steps - (at.opt_steps < self._work.opts_due(at.vector_steps))

    def _last_round(self, target: Position) -> int:
        if self._work.learns == 1:
            return target.opt_steps - (target.vector_steps == self._work.vector_steps_for(target.opt_steps))
        return target.vector_steps - 1
