"""Doubly robust estimates, which correct a model of the values by its TD errors on the actions of the policy."""

from typing import NamedTuple

import numpy as np

from border_jax.analysis.statistics import mean_interval


class Weighted(NamedTuple):
    value: float
    influence: np.ndarray  # Each episode has one. The value varies as their mean does, also in a paired difference.
    effective_episodes: float
    # The mean weight of a whole episode. It is about 1, unless the log lacks the ways that the policy mostly takes.
    mass: float = 1.0

    @property
    def interval(self) -> list[float] | None:
        """The 95% interval of the value."""
        return mean_interval(self.value + self.influence - self.influence.mean(), self.effective_episodes).bounds

    def less(self, other: "Weighted") -> "Weighted":
        """Return the paired difference from an estimate on the same episodes."""
        effective = min(self.effective_episodes, other.effective_episodes)
        return Weighted(
            self.value - other.value, self.influence - other.influence, effective, min(self.mass, other.mass)
        )


def one_step_doubly_robust(
    episode: np.ndarray, occupancy: np.ndarray, ratios: np.ndarray, first_values: np.ndarray, td_errors: np.ndarray
) -> Weighted:
    """Correct the model by its mean TD error on the policy's actions, in the states of the log.

    A value's bias is the sum of those errors along the policy's own way. The log's states stand in for that way, so no
    ratios are multiplied, and long episodes keep their weight.

    Args:
        episode: The number of each row's episode.
        occupancy: The discounted share of the future that each row stands for.
        ratios: How much likelier the policy is than the log to take each row's action.
        first_values: The model's value of each episode's first state.
        td_errors: Those of a model that has not seen the row.
    """
    weights = occupancy * ratios / max(occupancy @ ratios, 1e-300)
    mean_error, horizon = weights @ td_errors, occupancy.sum()
    pulls = np.bincount(episode, horizon * weights * (td_errors - mean_error))
    effective = 1 / (np.bincount(episode, weights) ** 2).sum() if weights.any() else 0.0
    influence = first_values - first_values.mean() + len(first_values) * pulls
    return Weighted(float(first_values.mean() + horizon * mean_error), influence, float(effective))


def weighted_doubly_robust(
    step: np.ndarray, ratios: np.ndarray, first_values: np.ndarray, td_errors: np.ndarray, gamma: float
) -> Weighted:
    """Return the weighted doubly robust estimate (Thomas and Brunskill, 2016), which does not share its model's bias.

    Rows are in order of episode and `step`. `ratios` are the logged action's probability over its propensity.
    It is the model's value of the first states, plus each step's weighted mean of the model's TD errors.
    """
    episode, lasts = np.cumsum(step == 0) - 1, np.append(step[1:] == 0, True)
    n_steps, starts = int(step.max()) + 1, np.flatnonzero(step == 0)

    def so_far(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return sums - (sums - values)[starts][episode]

    logs = np.where(so_far(ratios == 0) > 0, -np.inf, so_far(np.log(np.where(ratios > 0, ratios, 1))))
    # An episode that has ended keeps its weight, and has no error.
    ended, going = np.full(n_steps + 1, -np.inf), np.full(n_steps, -np.inf)
    np.logaddexp.at(ended, step[lasts] + 1, logs[lasts])
    np.logaddexp.at(going, step, logs)
    totals = np.logaddexp(going, np.logaddexp.accumulate(ended)[:-1])
    totals = np.where(np.isfinite(totals), totals, np.inf)  # Where no episode is left, the model alone speaks.
    weights, discounts = np.exp(logs - totals[step]), gamma ** np.arange(n_steps)
    means = np.bincount(step, weights * td_errors, n_steps)

    pulls = np.bincount(episode, discounts[step] * weights * (td_errors - means[step]))
    for length in np.unique(step[lasts] + 1):
        own = np.flatnonzero(step[lasts] + 1 == length)
        if length < n_steps and np.isfinite(top := logs[lasts][own].max()):
            pulls[own] -= np.exp(logs[lasts][own] - top) * (
                np.exp(top - totals[length:]) @ (discounts * means)[length:]
            )
    final = np.exp(logs[lasts] - max(logs[lasts].max(), -1e300))
    effective = final.sum() ** 2 / (final**2).sum() if final.any() else 0.0
    influence = first_values - first_values.mean() + len(starts) * pulls
    mass = np.exp(min(np.logaddexp.reduce(logs[lasts]) - np.log(len(starts)), 0))
    return Weighted(float(first_values.mean() + discounts @ means), influence, float(effective), float(mass))
