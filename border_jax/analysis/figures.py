"""Drawing curves."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from border_jax.analysis.curves import Curve
from border_jax.errors import ConfigError, import_extra
from border_jax.utils.files import refuse_url
from border_jax.utils.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With no date in them, the same data gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_PAPER_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "legend.fontsize": 8,
    "legend.title_fontsize": 8,
    "legend.edgecolor": "none",
    "lines.linewidth": 1.4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "grid.color": "0.92",
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "border-jax",
    "text.usetex": False,
}
_MAX_CURVES_WITH_LEGEND_INSIDE = 5
_MAX_LABEL_LENGTH_INSIDE = 40


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in _METADATA:
        raise ConfigError(f"{path} must end in one of {', '.join(_METADATA)}", "--out")
    if path.is_dir():
        raise ConfigError(f"{path} is a folder", "--out")


def draw_curves(ax: "Axes", curves: Sequence[Curve], xlabel: str, ylabel: str) -> None:
    """Draw each mean with its band, and a legend that says what they are."""
    counts = {curve.n_seeds for curve in curves}
    lines = []
    for curve in curves:
        label = curve.name if len(counts) == 1 else f"{curve.name} ({_seeds(curve.n_seeds)})"
        lone_point = np.isfinite(curve.y.center).sum() == 1
        (line,) = ax.plot(curve.x, curve.y.center, label=_literal(label), marker="o" if lone_point else "")
        lines.append(line)
        if curve.n_seeds > 1 and lone_point:
            ax.vlines(curve.x, curve.y.low, curve.y.high, color=line.get_color(), alpha=0.4)
        elif curve.n_seeds > 1:
            ax.fill_between(curve.x, curve.y.low, curve.y.high, color=line.get_color(), alpha=0.2, linewidth=0)

    if counts == {1}:
        title = "1 seed" if len(curves) == 1 else "1 seed each"
    else:
        title = f"mean and 95% interval over {_seeds(*counts) if len(counts) == 1 else 'seeds'}"
    legend = ax.legend(lines, ["label"] * len(lines), title=title, alignment="left", loc="best")
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set_text(line.get_label())  # Only now, since a legend skips labels that start with "_".
    ax.set_xlabel(_literal(xlabel))
    ax.set_ylabel(_literal(ylabel))


def save_figure(path: Path, curves: Sequence[Curve], xlabel: str, ylabel: str, title: str = "") -> None:
    matplotlib = import_extra("matplotlib", "plot")
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    with matplotlib.rc_context(_PAPER_STYLE):
        figure = Figure(figsize=(5.0, 3.3))
        ax = figure.add_subplot()
        dashes, colors = zip(*itertools.product(_DASHES, _COLORS), strict=True)
        ax.set_prop_cycle(linestyle=dashes, color=colors)
        draw_curves(ax, curves, xlabel, ylabel)
        ax.set_title(_literal(title))
        if max(curve.x[-1] for curve in curves) >= 10_000:
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        crowded = len(curves) > _MAX_CURVES_WITH_LEGEND_INSIDE
        wide = any(len(curve.name) > _MAX_LABEL_LENGTH_INSIDE for curve in curves)
        if (crowded or wide) and (legend := ax.get_legend()):
            legend.set_loc("upper left")
            legend.set_bbox_to_anchor((0, -0.17) if wide else (1.01, 1))
        refuse_url(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, metadata=_METADATA[path.suffix.lower()], bbox_inches="tight")


def _seeds(count: int) -> str:
    return f"{count} seed{'s' * (count != 1)}"


def _literal(text: str) -> str:
    return printable(text).replace("$", r"\$")
