"""Whether a run was still getting better when it ended, from its own evaluations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Curve = Sequence[Sequence[Any]]  # Each evaluation has its optimization step, and its episodes' returns.
_MOST_POINTS, _MOST_EPISODES, _FEWEST_POINTS = 200, 30, 4
# These are shares of the range of all evaluations. A smaller gain is not worth more training, and a larger one is.
_NEGLIGIBLE, _NOTABLE = 0.01, 0.1
_ONE_SIDED_LEVEL = 0.95


def with_point(curve: Curve, step: int, returns: Sequence[Sequence[float]]) -> list[Any]:
    """Return the curve with one more evaluation, whose returns are by seed and episode. A long one is thinned out."""
    earlier = [point for point in curve if point[0] < step]
    return [
        *earlier[:: 2 if len(earlier) >= _MOST_POINTS else 1],
        [step, np.mean(returns, 0)[:_MOST_EPISODES].tolist()],
    ]


def still_improving(curve: Curve) -> bool | None:
    """Fit a line to the second half of the run, and return whether it rises, or None if that cannot be told."""
    from scipy.special import stdtrit  # It is slow to import.

    if len(curve) < _FEWEST_POINTS:
        return None
    shared = min(len(returns) for _, returns in curve)
    steps, means = np.array([(step, np.mean(returns[:shared])) for step, returns in curve]).T
    late = max(_FEWEST_POINTS, int(np.count_nonzero(steps >= steps[-1] / 2)))
    time, scores = (steps[-late:] - steps[-late:].mean()) / np.ptp(steps[-late:]), means[-late:] - means[-late:].mean()
    gain = time @ scores / (time @ time)
    margin = stdtrit(late - 2, _ONE_SIDED_LEVEL) * np.sqrt(
        ((scores - gain * time) ** 2).sum() / (late - 2) / (time @ time)
    )
    # A jump to a plateau also makes a line rise, so the latest scores must not be level.
    if np.ptp(scores[-3:]) == 0:
        return False
    if gain > max(margin, _NEGLIGIBLE * np.ptp(means)):
        return True
    return False if gain + margin <= _NOTABLE * np.ptp(means) else None
