"""What a verdict is, and how it follows from a policy's leads over random actions and the best fixed one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from border_jax.judging import costs
from border_jax.utils.terminal import format_interval, format_score

LEARNED, DIVERGED, UNKNOWN = "learned", "diverged", "unknown"
NO_BETTER_THAN_RANDOM, NO_BETTER_THAN_CONSTANT = "no_better_than_random", "no_better_than_constant"
BREAKS_CONSTRAINT = "breaks_constraint"
FROM_WORST = (DIVERGED, BREAKS_CONSTRAINT, NO_BETTER_THAN_RANDOM, NO_BETTER_THAN_CONSTANT, UNKNOWN, LEARNED)


class Verdict(NamedTuple):
    """One of the words above, the figures behind it, and for a bad one its likely causes."""

    word: str = UNKNOWN
    reason: str = "the run has not finished"
    causes: tuple[str, ...] = ()

    def __str__(self) -> str:
        causes = f" Likely causes: {'; '.join(self.causes)}." if self.causes else ""
        return f"Verdict: {self.word}, since {self.reason}.{causes}"


def word_for(over_random: list[float] | None, over_constant: list[float] | None) -> str:
    """Return the verdict for the intervals of those two leads. None stands for one that cannot be told."""
    if over_random and over_random[0] <= 0:
        return NO_BETTER_THAN_RANDOM
    if over_constant and over_constant[0] <= 0:
        return NO_BETTER_THAN_CONSTANT
    return LEARNED if over_random and over_constant else UNKNOWN


def under_constraints(ours: costs.Figures, rivals: Sequence[costs.Figures], leads: Sequence[Any]) -> str:
    """Return the verdict for the intervals of those two leads, of which one over a rival that breaks a limit is won."""
    if costs.broken(ours) or all(map(costs.is_over, [ours, *rivals])):  # Then nothing was seen to keep the limits.
        return BREAKS_CONSTRAINT
    word = word_for(*([math.inf] if costs.is_over(own) else lead for own, lead in zip(rivals, leads, strict=True)))
    is_in_doubt = costs.in_doubt(ours) or not all(own["interval"] for own in ours.values())
    return UNKNOWN if word == LEARNED and is_in_doubt else word


def costs_in_words(ours: costs.Figures, rivals: Mapping[str, costs.Figures]) -> str:
    """Return what a verdict's reason adds about the costs, which is nothing without constraints."""
    words = "".join(f". It has {costs.in_words(name, own)}" for name, own in ours.items())
    over = [name for name, theirs in rivals.items() if costs.is_over(theirs)]
    return words + f". The limits are not kept by {' or by '.join(over)}" * bool(over)


def lead_in_words(lead: Mapping[str, Any], rival: str) -> str:
    """Return a paired difference and its interval as part of a sentence."""
    return f"a lead of {format_score(lead['difference'])}{format_interval(lead['interval'])} over {rival}"
