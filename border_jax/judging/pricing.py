"""Setting the prices of a finished policy by playing it, so that it keeps its limits with little to spare."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from border_jax.judging.costs import Limits, excess, upper_bounds
from border_jax.transforms.price_costs import HIGHEST_LEVEL

MOST_ROUNDS = 8
_ROUNDS_TO_RETREAT = 3  # If nothing has kept the limits until so many rounds are left, it aims ever lower.
_POOLED_ROUNDS, _STANDARD_ERRORS = 3, 1.7  # It aims so far under a limit that about so many rounds can confirm it.
_USUAL_SLOPE, _FLATTEST_SLOPE = 0.7, 0.15  # A cost falls by about this share of its size for each level.
_DOUBT_ABOUT_THE_SLOPE, _LONGEST_MOVE = 0.5, 0.6


class Round(NamedTuple):
    """The levels of the prices that were played, and the `[episode, cost]` totals that came of them."""

    levels: np.ndarray
    totals: np.ndarray


def set_prices(
    play: Callable[[np.ndarray, int], np.ndarray | None], levels: np.ndarray, limits: Limits, n_rounds: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Search for each seed's lowest prices that are seen to keep the limits, or else for those that come closest.

    Args:
        play: Plays `[seed, cost]` levels on the new episodes of a round's number, and returns the totals as
            `[seed, episode, cost]`, or None if no steps are left.
        levels: Where to start.
        limits: The constraints.
        n_rounds: The most rounds to play.

    Returns:
        The levels, and for each seed how far their costs may be over the limits. None if nothing was played.
    """
    by_seed: list[list[Round]] = [[] for _ in levels]
    for number in range(n_rounds):
        if (totals := play(levels, number)) is None:
            break
        for rounds, own in zip(by_seed, map(Round, levels, totals), strict=True):
            rounds.append(own)
        chosen = [_choose(rounds, limits) for rounds in by_seed]
        if not any(own.any() or over for own, over in chosen):  # No limit binds.
            break
        retreat = max(0, number + 2 + _ROUNDS_TO_RETREAT - n_rounds)
        levels = np.array(
            [_next(rounds, limits, retreat * (over > 0)) for rounds, (_, over) in zip(by_seed, chosen, strict=True)]
        )
    if not by_seed[0]:
        return None
    best, over = zip(*chosen, strict=True)
    return np.array(best), np.array(over)


def _choose(rounds: list[Round], limits: Limits) -> tuple[np.ndarray, float]:
    """Only levels that were played are chosen, since a cost may jump where the policy changes one action."""
    overs = [float(excess(_bounds(own, rounds), limits)) for own in rounds]
    over, chosen = min(zip(overs, rounds, strict=True), key=lambda pair: (pair[0], pair[1].levels.sum()))
    return chosen.levels, over


def _bounds(own: Round, rounds: list[Round]) -> np.ndarray:
    """A lower price costs no less, so the rounds just below a level are evidence that it is high enough too."""
    bounds = []
    for cost, level in enumerate(own.levels):
        lower = [other for other in rounds if other.levels[cost] <= level]
        floors = {other.levels[cost] for other in lower}
        pools = (np.concatenate([other.totals for other in lower if other.levels[cost] >= floor]) for floor in floors)
        bounds.append(min(upper_bounds(pool)[cost] for pool in pools))
    return np.array(bounds)


def _next(rounds: list[Round], limits: Limits, retreat: int) -> np.ndarray:
    """Fit a line to each cost, above all through the rounds that came near its limit, and follow that to the aim."""
    levels, limit = np.array([own.levels for own in rounds]), np.array(list(limits.values()))
    means = np.array([own.totals.mean(0) for own in rounds])
    size = np.maximum(np.abs(limit), np.abs(means).min(0)) + 1e-30
    nearness = 1 / (1 + ((means - limit) / (0.2 * size)) ** 2)
    weights = nearness / nearness.sum(0)
    error = np.sqrt((weights * np.array([own.totals.var(0) / max(len(own.totals) - 1, 1) for own in rounds])).sum(0))
    aim = limit - (_STANDARD_ERRORS / np.sqrt(_POOLED_ROUNDS) + retreat) * error - (0.005 + 0.03 * retreat) * size

    level, mean = (weights * levels).sum(0), (weights * means).sum(0)
    prior = (error / (_DOUBT_ABOUT_THE_SLOPE * size)) ** 2 + 1e-4
    fall = prior * _USUAL_SLOPE * size - (nearness * (levels - level) * (means - mean)).sum(0)
    slope = np.maximum(fall / (prior + (nearness * (levels - level) ** 2).sum(0)), _FLATTEST_SLOPE * size)
    lowest, highest = np.maximum(levels.min(0) - _LONGEST_MOVE, 0), levels.max(0) + _LONGEST_MOVE
    return np.clip(level + (mean - aim) / slope, lowest, np.minimum(highest, HIGHEST_LEVEL))
