"""The totals of episodes' costs, beside their limits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from border_jax.analysis.statistics import mean_interval
from border_jax.config import EnvConfig
from border_jax.core.types import INFO
from border_jax.errors import ConfigError
from border_jax.policies.policy import Policy
from border_jax.utils.terminal import format_interval, format_score

Limits = Mapping[str, float]
Figures = dict[str, dict[str, Any]]  # This is what `eval --json` has under `constraints`.
_ONE_SIDED_LEVEL = 0.95
_SLACK = 0.1  # A policy that just keeps a limit is measured a little over it in many tests.


def totals_in(rows: np.ndarray, env: EnvConfig, limits: Limits) -> np.ndarray:
    """Return `[..., episode, cost]`, from the rows of episodes that were played."""
    for name in limits.keys() - set(env.info_totals):
        raise ConfigError(f"should have {name!r}, which has a limit", "env.info_totals")
    return rows[..., [INFO + len(env.info_keys) + env.info_totals.index(name) for name in limits]]


def upper_bounds(totals: np.ndarray) -> np.ndarray:
    """Return what each cost's mean is under with 95% confidence. One episode can only speak for itself."""
    from scipy.special import stdtrit  # It is slow to import.

    if (count := totals.shape[-2]) == 1:
        return totals[..., 0, :]
    return totals.mean(-2) + stdtrit(count - 1, _ONE_SIDED_LEVEL) * totals.std(-2, ddof=1) / np.sqrt(count)


def excess(costs: np.ndarray, limits: Limits) -> np.ndarray:
    """Return how far `[..., cost]` are over their limits in all, as shares of those. It is 0 if all are kept."""
    values = np.array(list(limits.values()))
    return (np.maximum(costs - values, 0) / np.where(values, np.abs(values), 1)).sum(-1)


def figures_of(totals: np.ndarray, limits: Limits) -> Figures:
    """Return each cost's `limit`, `mean`, `interval` and `share_over`, from `[episode, cost]`."""
    return {
        name: {
            "limit": limit,
            "mean": float(own.mean()),
            "interval": mean_interval(own).bounds,
            "share_over": float((own > limit).mean()),
        }
        for (name, limit), own in zip(limits.items(), totals.T, strict=True)
    }


def with_prices(figures: Figures, policy: Policy) -> Figures:
    """Add each cost's `price`: about how much reward one more unit of its limit would buy."""
    prices, scale = policy.state.prices, policy.learner.given.reward_scale
    each = np.asarray(prices.at(prices.level), float) / (1 if scale == "auto" else scale)
    return {name: own | {"price": price} for (name, own), price in zip(figures.items(), each.tolist(), strict=True)}


def broken(figures: Figures) -> list[str]:
    """Return the costs that are over their limits by more than chance explains."""
    return [name for name, own in figures.items() if own["interval"] and own["interval"][0] > own["limit"]]


def in_doubt(figures: Figures) -> list[str]:
    """Return the costs whose means are well over their limits, whether or not chance could explain that."""
    return [
        name
        for name, own in figures.items()
        if own["mean"] is not None and own["mean"] > own["limit"] + _SLACK * abs(own["limit"])
    ]


def is_over(figures: Figures) -> bool:
    """Return whether any mean is over its limit. Such a rival is none that a policy has to beat."""
    return any(own["mean"] is not None and own["mean"] > own["limit"] for own in figures.values())


def in_words(name: str, own: Mapping[str, Any]) -> str:
    """Return one cost's figures as part of a sentence."""
    mean = "unknown" if own["mean"] is None else format_score(own["mean"]) + format_interval(own["interval"])
    words = f"{name} {mean} for a limit of {format_score(own['limit'])}"
    words += "" if own["share_over"] is None else f", with {own['share_over']:.0%} of the episodes above it"
    if broken({name: dict(own)}):
        return f"{words}, which breaks the limit"
    if in_doubt({name: dict(own)}):
        return f"{words}, which may break the limit"
    if "price" not in own:
        return words
    if not own["price"]:
        return f"{words}; the limit does not bind"
    return f"{words}; one more unit would buy about {format_score(own['price'])} of reward"
