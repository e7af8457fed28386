"""Cells as Markdown, LaTeX or CSV."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from border_jax.analysis.escaping import csv_text, latex_text, markdown_text
from border_jax.analysis.statistics import Estimate


class Numbers(NamedTuple):
    """A cell that needs no escaping, and that LaTeX sets as mathematics."""

    text: str


Cell = str | int | Numbers


def rounded(score: Estimate) -> tuple[Numbers, Cell]:
    """Four significant digits, and more where the interval would not show."""
    decimals = 0
    for number, digits in ((score.center, 4), (score.high - score.low, 2)):
        if number and math.isfinite(number):
            decimals = max(decimals, digits - 1 - math.floor(math.log10(abs(number))))
    center, low, high = (f"{number:z.{min(decimals, 12)}f}" for number in score)
    return Numbers(center), "n/a" if math.isnan(score.low) else Numbers(f"[{low}, {high}]")


def unrounded(score: Estimate) -> list[Any]:
    return [score.center, "", ""] if math.isnan(score.low) else list(score)


def as_csv(rows: Sequence[Sequence[Any]]) -> str:
    text = io.StringIO()
    cells = ([csv_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def as_markdown(rows: Sequence[Sequence[Cell]]) -> str:
    header, *body = ([c.text if isinstance(c, Numbers) else markdown_text(str(c)) for c in row] for row in rows)
    first, *others = (max(3, *map(len, column)) for column in zip(header, *body, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "".join(
        "| " + " | ".join([name.ljust(first), *map(str.rjust, cells, others)]) + " |\n"
        for name, *cells in [header, rule, *body]
    )


def as_latex(rows: Sequence[Sequence[Cell]]) -> str:
    def cell_text(cell: Cell) -> str:
        return "$" + cell.text.replace(" [", r"\ [") + "$" if isinstance(cell, Numbers) else latex_text(str(cell))

    header, *body = (" & ".join(map(cell_text, row)) + r" \\" for row in rows)
    begin = r"\begin{tabular}{l" + "r" * (len(rows[0]) - 1) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


FOR_READING = {"md": as_markdown, "latex": as_latex}
