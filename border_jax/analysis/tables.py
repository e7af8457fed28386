"""Tables of final scores, as Markdown, LaTeX or CSV."""

import csv
import io
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from border_jax.analysis.escaping import csv_text, latex_text, markdown_text
from border_jax.analysis.pooling import Method
from border_jax.analysis.statistics import Interval, aggregate, probability_of_improvement
from border_jax.errors import ConfigError, suggest

Scores = Mapping[Method, Mapping[str, np.ndarray]]
"""Each method's scores, by task and then by seed."""
_ALL = "all"


class _Cell(NamedTuple):
    task: str
    n_seeds: int
    score: Interval
    improvement: Interval | None


class ScoreTable(NamedTuple):
    """With `tasks`, each has a column, and so has their aggregate."""

    scores: Scores
    tag: str
    stat: str = "mean"
    against: str | None = None
    tasks: tuple[str, ...] = ()
    normalized: bool = False

    def format(self, form: str) -> str:
        names = [method.name for method in self.scores if not method.unfinished]
        if self.against is not None and self.against not in names:
            advice = f"; {suggest(self.against, names)}" if names else ""
            raise ConfigError(f"no finished row is called {self.against!r}{advice}", "--against")
        if form == "csv":
            return self._csv()
        if form == "md":
            return self._for_reading("pipe", markdown_text, str)
        return self._for_reading("latex_raw", latex_text, lambda numbers: "$" + numbers.replace(" [", r"\ [") + "$")

    def _cells(self, method: Method) -> Iterator[_Cell]:
        """One for each task, and then the aggregate, if the method finished on all of them."""
        own, baseline = self.scores[method], self.scores.get(Method(self.against or ""), {})
        spans = [(task, [task]) for task in own]
        if len(own) == len(self.tasks) and not method.unfinished:
            spans.append((_ALL, list(self.tasks)))
        for name, tasks in spans:
            seeds, improvement = [own[task] for task in tasks], None
            if baseline is not own and not method.unfinished and set(tasks) <= baseline.keys():
                improvement = probability_of_improvement(seeds, [baseline[task] for task in tasks])
            yield _Cell(name, sum(map(len, seeds)), aggregate(seeds, self.stat), improvement)

    def _csv(self) -> str:
        columns = ["run", *["env"] * bool(self.tasks), "tag", "seeds", self.stat, "ci_low", "ci_high"]
        columns += ["p_improvement", "p_ci_low", "p_ci_high"] * bool(self.against)
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(columns)
        for method in self.scores:
            for task, n_seeds, score, improvement in self._cells(method):
                names = map(csv_text, [str(method), *[task] * bool(self.tasks), self.tag])
                writer.writerow([*names, n_seeds, *_unrounded(score), *_unrounded(improvement)][: len(columns)])
        return text.getvalue()

    def _for_reading(self, layout: str, as_text: Callable[[str], str], as_numbers: Callable[[str], str]) -> str:
        def shown(score: Interval | None) -> str:
            return as_numbers(" ".join(_rounded(score)).strip()) if score else "n/a"

        header = ["run", "seeds", f"{self.tag} ({self.stat})", "95% interval"]
        if self.tasks:
            header = ["method", "seeds", *self.tasks, f"{_ALL} ({'normalized ' * self.normalized}{self.stat})"]
        header += [f"P(> {self.against})"] * bool(self.against)
        rows = []
        for method, own in self.scores.items():
            cells, counts = list(self._cells(method)), list(map(len, own.values()))
            if self.tasks:
                whole, by_task = cells[len(own) :], dict(zip(own, cells, strict=False))
                row = [shown(by_task[task].score if task in own else None) for task in self.tasks]
                row += [shown(whole[0].score), shown(whole[0].improvement)] if whole else ["n/a"] * 2
            else:
                row = [as_numbers(part) if part else "n/a" for part in _rounded(cells[0].score)]
                row.append(shown(cells[0].improvement))
            seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
            rows.append([as_text(str(method)), seeds, *row][: len(header)])
        alignment = ["left", *["right"] * (len(header) - 1)]
        return tabulate(rows, list(map(as_text, header)), layout, colalign=alignment, disable_numparse=True) + "\n"


def _rounded(score: Interval) -> tuple[str, str]:
    """Four significant digits, and more where the interval would not show."""
    decimals = 0
    for number, digits in ((score.center, 4), (score.high - score.low, 2)):
        if number and math.isfinite(number):
            decimals = max(decimals, digits - 1 - math.floor(math.log10(abs(number))))
    center, low, high = (f"{number:z.{min(decimals, 12)}f}" for number in score)
    return center, "" if math.isnan(score.low) else f"[{low}, {high}]"


def _unrounded(score: Interval | None) -> list[Any]:
    if score is None:
        return [""] * 3
    return [float(score.center), "", ""] if math.isnan(score.low) else list(map(float, score))
