"""Tables of final scores."""

import csv
import io
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from border_jax.analysis.escaping import csv_text, latex_text, markdown_text
from border_jax.analysis.pooling import Group
from border_jax.analysis.statistics import STATISTICS, Estimate

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    name: str
    n_seeds: int
    score: Estimate


def final_score(group: Group, tag: str, stat: str) -> Row:
    """The statistic, over seeds, of each seed's value at its highest step."""
    series = [scalars[tag].by_step() for scalars in group.seeds.values()]
    steps = [each.step[-1] for each in series]
    if min(steps) != max(steps):
        logger.warning("%s: its seeds end at different steps, from %d to %d", group.name, min(steps), max(steps))
    score = STATISTICS[stat](np.array([each.value[-1] for each in series]))
    return Row(group.name, len(series), Estimate(*map(float, score)))


def as_csv(rows: Sequence[Row], tag: str, stat: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["run", "tag", "seeds", stat, "ci_low", "ci_high"])
    for row in rows:
        bounds = ["", ""] if math.isnan(row.score.low) else row.score[1:]
        writer.writerow([csv_text(row.name), csv_text(tag), row.n_seeds, row.score.center, *bounds])
    return text.getvalue()


def as_markdown(rows: Sequence[Row], tag: str, stat: str) -> str:
    header = ["run", "seeds", f"{markdown_text(tag)} ({stat})", "95% interval"]
    body = [[markdown_text(row.name), str(row.n_seeds), *_rounded(row.score)] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(header, *body, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "".join(
        "| " + " | ".join([name.ljust(first), *map(str.rjust, cells, others)]) + " |\n"
        for name, *cells in [header, rule, *body]
    )


def as_latex(rows: Sequence[Row], tag: str, stat: str) -> str:
    lines = [
        r"\begin{tabular}{lrrr}",
        r"\hline",
        rf"run & seeds & {latex_text(tag)} ({stat}) & 95\% interval \\",
    ]
    lines.append(r"\hline")
    for row in rows:
        numbers = [cell if cell == "n/a" else f"${cell}$" for cell in _rounded(row.score)]
        lines.append(" & ".join([latex_text(row.name), str(row.n_seeds), *numbers]) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _rounded(score: Estimate) -> tuple[str, str]:
    """Four significant digits, and more where the interval would not show."""
    decimals = 0
    for number, digits in ((score.center, 4), (score.high - score.low, 2)):
        if number and math.isfinite(number):
            decimals = max(decimals, digits - 1 - math.floor(math.log10(abs(number))))
    center, low, high = (f"{number:z.{min(decimals, 12)}f}" for number in score)
    return center, "n/a" if math.isnan(score.low) else f"[{low}, {high}]"


FORMATS = {"md": as_markdown, "csv": as_csv, "latex": as_latex}
