"""A live learner beside its fallback: the lead, an interval that may be looked at any time, and the share it earns."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)  # The fallback keeps a tenth, or nothing would show the learner fall behind.
_ALPHA = 0.05
_TIGHTEST_AT = 100  # The interval is at its best for about so many episodes on the smaller side.
_FEWEST_EPISODES = 10
_FEWEST_DECISIONS_TO_GROW = 300  # With fewer, the learner may not have met its rare losses.


@dataclass
class Side:
    """The running moments of one side's returns (Welford, 1962), and the sums of its costs."""

    episodes: int = 0
    decisions: int = 0
    mean: float = 0.0
    squares: float = 0.0
    costs: dict[str, float] = field(default_factory=dict)

    def add(self, total: float, decisions: int, costs: Mapping[str, float]) -> None:
        """Count one more episode."""
        self.episodes, self.decisions, surprise = self.episodes + 1, self.decisions + decisions, total - self.mean
        self.mean += surprise / self.episodes
        self.squares += surprise * (total - self.mean)
        self.costs |= {name: self.costs.get(name, 0) + cost for name, cost in costs.items()}


@dataclass
class Round:
    """The episodes that were given out under one share, since the last conclusion."""

    share: float = SHARES[0]
    learner: Side = field(default_factory=Side)
    fallback: Side = field(default_factory=Side)

    @property
    def lead(self) -> float | None:
        """The learner's mean return less the fallback's."""
        return self.learner.mean - self.fallback.mean if self.learner.episodes and self.fallback.episodes else None

    @property
    def margin(self) -> float:
        """Half the width of the normal-mixture confidence sequence (Howard et al., 2021), with estimated variances."""
        sides = self.learner, self.fallback
        if (count := min(side.episodes for side in sides)) < _FEWEST_EPISODES:
            return math.inf
        # A side with few episodes may have missed the rare outcomes that the other has met.
        pooled = sum(side.squares for side in sides) / (sum(side.episodes for side in sides) - 2)
        variance = sum(max(side.squares / (side.episodes - 1), pooled) / side.episodes for side in sides)
        level = -2 * math.log(_ALPHA)
        time = count * (level + math.log(level + 1)) / _TIGHTEST_AT
        return math.sqrt(variance * (1 + 1 / time) * (level + math.log(time + 1)))

    @property
    def interval(self) -> list[float] | None:
        """The lead's 95% interval."""
        lead, margin = self.lead, self.margin
        return None if lead is None or margin == math.inf else [lead - margin, lead + margin]


@dataclass
class Comparison:
    """Each conclusion starts a new round, so that a learner is judged by what it does now."""

    earned: float = SHARES[0]
    current: Round = field(default_factory=Round)
    concluded: Round = field(default_factory=Round)

    @classmethod
    def from_json(cls, text: str | None) -> "Comparison":
        """Read what `as_json` gave, or start anew."""
        if not text:
            return cls()
        data = json.loads(text)
        rounds = (data[name] for name in ("current", "concluded"))
        return cls(data["earned"], *(Round(x["share"], Side(**x["learner"]), Side(**x["fallback"])) for x in rounds))

    def as_json(self) -> str:
        """Return it as the log keeps it."""
        return json.dumps(asdict(self))

    @property
    def surest(self) -> Round:
        """The current round, once it says as much as the one before."""
        return self.current if self.current.margin <= self.concluded.margin else self.concluded

    def side(self, is_learners: bool, share: float) -> Side:
        """Return the side that an episode counts for. Another share starts another round, lest a trend mislead."""
        if share != self.current.share:
            self.concluded, self.current = self.surest, Round(share)
        return self.current.learner if is_learners else self.current.fallback

    def conclude(self, limits: Mapping[str, float]) -> None:
        """Move the share if the evidence suffices. It does not grow while the learner is over a limit."""
        if not (interval := self.current.interval):
            return
        learner = self.current.learner
        if interval[1] < 0:
            self.earned = SHARES[0]
        elif interval[0] > 0 and learner.decisions >= _FEWEST_DECISIONS_TO_GROW:
            keeps = all(learner.costs.get(name, 0) <= limit * learner.episodes for name, limit in limits.items())
            self.earned = SHARES[max(0, min(SHARES.index(self.earned) + (1 if keeps else -1), len(SHARES) - 1))]
        else:
            return
        self.concluded, self.current = self.current, Round(self.current.share)
