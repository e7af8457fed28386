"""Whether tuning helped, from the scores that the starting config and the best trials have on fresh seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from border_jax.analysis.statistics import mean_interval
from border_jax.utils.terminal import format_interval, format_score

START = "start"


class Outcome(NamedTuple):
    """How one run did. With no score, it has either failed, or its log could not value it."""

    score: float | None = None
    diverged: bool = False
    resamples: list[float] | None = None  # On a log, its score under each resample of the episodes.
    breaks_constraint: bool = False

    @property
    def failure(self) -> str | None:
        """What went wrong with its learning, if anything did."""
        return "diverged" if self.diverged else "broke a limit" if self.breaks_constraint else None

    def __str__(self) -> str:
        return self.failure or ("no score" if self.score is None else format_score(self.score))


class Conclusion(NamedTuple):
    winner: str
    helped: bool
    interval: list[float] | None
    text: str


def conclude(outcomes: Mapping[str, Sequence[Outcome]]) -> Conclusion:
    """Compare the best finalist with `START`, seed by seed.

    A run that diverged or broke a limit counts as the lowest score of any run here, so one bad seed does not outweigh
    two good ones.
    """
    lowest = min((run.score for runs in outcomes.values() for run in runs if run.score is not None), default=0.0)
    scores = {
        name: np.array([lowest if run.score is None else run.score for run in runs])
        for name, runs in outcomes.items()
        if all(run.failure or run.score is not None for run in runs)
    }
    n_failed = {name: sum(bool(run.failure) for run in runs) for name, runs in outcomes.items()}
    n_seeds, finalists = len(outcomes[START]), [name for name in scores if name != START]
    if START not in scores or not finalists:
        whose = "the starting config" if START not in scores else "the best trials"
        return Conclusion(START, False, None, f"It is not known whether tuning helped: {whose} got no estimate")

    def rank(name: str) -> tuple[float, int]:
        return scores[name].mean(), -n_failed[name]

    def shown(name: str) -> str:
        failures = " or ".join(sorted({run.failure for run in outcomes[name] if run.failure}))
        if n_failed[name] == n_seeds:
            return "diverges" if failures == "diverged" else failures
        return f"scores {format_score(scores[name].mean())}" + f" ({n_failed[name]} {failures})" * bool(failures)

    rival = max(finalists, key=rank)
    leads = scores[rival] - scores[START]
    margin = math.hypot(
        _margin(leads, len(finalists)), _sampling_margin(outcomes[rival], outcomes[START], len(finalists))
    )
    lead = float(leads.mean())
    only_one_learns = n_failed[START] == n_seeds and not n_failed[rival]
    helped, winner = lead > margin or only_one_learns, max((START, rival), key=rank)
    interval = None if only_one_learns else [lead - margin, lead + margin]
    text = (
        f"Tuning {'helped' if helped else 'did not clearly help' if winner == rival else 'did not help'}: on "
        f"{n_seeds} fresh seeds {rival} {shown(rival)}, and the starting config {shown(START)}"
        + (f", a lead of {format_score(lead)}{format_interval(interval)}" if interval else "")
    )
    return Conclusion(winner, helped, interval, text)


def _margin(values: np.ndarray, best_of: int) -> float:
    """Half the width of their mean's interval."""
    interval = mean_interval(values, best_of=best_of)
    return float(interval.high - interval.center)


def _sampling_margin(ours: Sequence[Outcome], theirs: Sequence[Outcome], best_of: int) -> float:
    """What the lead owes to the luck of a log's episodes. All seeds share those, so their spread does not show it."""
    pairs = [(one.resamples, other.resamples) for one, other in zip(ours, theirs, strict=True)]
    if not (leads := [np.subtract(one, other) for one, other in pairs if one and other]):
        return 0.0
    by_resample = np.mean(leads, 0)
    # Each resample varies as much as the whole log would, not as one of several independent draws does.
    return _margin(by_resample, best_of) * math.sqrt(len(by_resample))
