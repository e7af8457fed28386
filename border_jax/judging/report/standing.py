"""How the policy stands beside each rival, with one estimator for all the figures of a row."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from border_jax.judging.comparison import CONSTANT, LOGGED, RANDOM
from border_jax.judging.costs import is_over
from border_jax.judging.estimates.estimate import best_evidence
from border_jax.judging.names import plain
from border_jax.judging.report import charts

_WORDS = {RANDOM: "random actions", LOGGED: "the logged decisions", CONSTANT: "the best fixed action"}
_PHRASES = {
    "better": "is better than",
    "worse": "is worse than",
    "unclear": "is not clearly different from",
    "unknown": "cannot be compared with",
}
_COLOURS = {"better": "#009E73", "worse": "#D55E00", "unclear": "#0072B2"}


class Standing(NamedTuple):
    """One row of the comparison. `ours` less `theirs` is the `lead`."""

    rival: str
    ours: float | None
    theirs: float | None
    lead: float | None
    interval: list[float] | None
    method: str | None  # It says how a log's row was estimated.
    is_over: bool = False  # Whether the rival's costs are over a limit, so that it is no fair match.

    @property
    def finding(self) -> str:
        """`better`, `worse`, `unclear` or `unknown`."""
        if not self.interval:
            return "unknown"
        return "better" if self.interval[0] > 0 else "worse" if self.interval[1] < 0 else "unclear"

    @property
    def in_words(self) -> str:
        """What follows `The policy` in a sentence."""
        if self.lead is None:
            return f"{_PHRASES[self.finding]} {self.rival}"
        if not self.interval:
            return f"may or may not be better than {self.rival}, since its estimated lead has no interval"
        sign = -1 if self.finding == "worse" else 1
        low, high = map(plain, sorted(sign * bound + 0.0 for bound in self.interval))
        unfair = ", but that rival does not keep the limits" * self.is_over
        amount = f"{'with a lead of' if self.finding == 'unclear' else 'by'} {plain(sign * self.lead)}"
        return f"{_PHRASES[self.finding]} {self.rival}, {amount} (95%: {low} to {high}){unfair}"

    def chart(self, unit: str) -> charts.Chart:
        """Draw the lead, which has to have an interval."""
        assert self.lead is not None and self.interval
        colour = _COLOURS[self.finding]
        return charts.lead(f"The policy {self.in_words}.", self.lead, self.interval, colour, f"lead in {unit}")


def in_words(rival: Mapping[str, Any]) -> str:
    """Return what the page calls an entry of `against`."""
    return _WORDS.get(rival["name"].lower(), rival["name"])


def standings(scores: Mapping[str, Any]) -> list[Standing]:
    """Return a row for each rival in what `eval --json` gives."""
    return [
        _standing(scores, rival)._replace(is_over=is_over(rival.get("constraints", {}))) for rival in scores["against"]
    ]


def _standing(scores: Mapping[str, Any], rival: dict[str, Any]) -> Standing:
    name = in_words(rival) + (f" ({rival['action']})" if "action" in rival else "")
    if "value" not in scores:
        return Standing(name, scores["mean"], rival["mean"], rival["difference"], rival["interval"], None)
    if (lead := best_evidence(rival)) is rival:
        return Standing(name, scores["value"], rival["mean"], rival["difference"], rival["interval"], "fitted")
    ours = scores["weighted"]["value"]
    return Standing(name, ours, ours - lead["difference"], lead["difference"], lead["interval"], "weighted")
