"""Drawing curves."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from border_jax.analysis.curves import Curve, aggregate_curves, pooled_curve
from border_jax.analysis.study import ONLY_TASK, Study
from border_jax.errors import ConfigError, import_extra
from border_jax.utils.files import refuse_url, replacing
from border_jax.utils.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# With no date in them, the same data gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_LINE_STYLES = [{"linestyle": dashes, "color": color} for dashes, color in itertools.product(_DASHES, COLORS)]
PAPER_STYLE: Any = {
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
    refuse_url(path)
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
        lines.append(_draw(ax, curve, label=literal(label)))

    if counts == {1}:
        title = "1 seed" if len(curves) == 1 else "1 seed each"
    else:
        title = f"mean and 95% interval over {_seeds(*counts) if len(counts) == 1 else 'seeds'}"
    _legend(ax, lines, title=title, alignment="left", loc="best")
    ax.set_xlabel(literal(xlabel))
    ax.set_ylabel(literal(ylabel))


def _draw(ax: "Axes", curve: Curve, **style: Any) -> Any:
    lone_point = np.isfinite(curve.y.center).sum() == 1
    (line,) = ax.plot(curve.x, curve.y.center, marker="o" if lone_point else "", **style)
    if curve.n_seeds > 1 and lone_point:
        ax.vlines(curve.x, curve.y.low, curve.y.high, color=line.get_color(), alpha=0.4)
    elif curve.n_seeds > 1:
        ax.fill_between(curve.x, curve.y.low, curve.y.high, color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _legend(owner: "Axes | Figure", lines: list[Any], **options: Any) -> None:
    legend = owner.legend(lines, ["label"] * len(lines), **options)
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set_text(line.get_label())  # Only now, since a legend skips labels that start with "_".


def save_figure(path: Path, study: Study, x: str, y: str, xlabel: str, ylabel: str, title: str = "") -> None:
    matplotlib = import_extra("matplotlib", "plot")
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    with matplotlib.rc_context(PAPER_STYLE):
        (_draw_tasks if study.tasks else _draw_alone)(figure := Figure(), study, x, y, xlabel, ylabel, title)
        for ax in figure.axes:
            if ax.dataLim.xmax >= 10_000:
                ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        with replacing(path) as file:
            suffix = path.suffix.lower()
            figure.savefig(file, format=suffix[1:], metadata=_METADATA[suffix], bbox_inches="tight")


def _curves(study: Study, task: str, x: str, y: str) -> list[Curve]:
    return [pooled_curve(str(method), runs[task], x, y) for method, runs in study.methods.items() if task in runs]


def _draw_alone(figure: "Figure", study: Study, x: str, y: str, xlabel: str, ylabel: str, title: str) -> None:
    figure.set_size_inches(5.0, 3.3)
    ax, curves = figure.add_subplot(title=literal(title)), _curves(study, ONLY_TASK, x, y)
    ax.set_prop_cycle(**{key: [style[key] for style in _LINE_STYLES] for key in _LINE_STYLES[0]})
    draw_curves(ax, curves, xlabel, ylabel)
    crowded = len(curves) > _MAX_CURVES_WITH_LEGEND_INSIDE
    wide = any(len(curve.name) > _MAX_LABEL_LENGTH_INSIDE for curve in curves)
    if (crowded or wide) and (legend := ax.get_legend()):
        legend.set_loc("upper left")
        legend.set_bbox_to_anchor((0, -0.17) if wide else (1.01, 1))


def _draw_tasks(figure: "Figure", study: Study, x: str, y: str, xlabel: str, ylabel: str, title: str) -> None:
    """A panel for each task, then the aggregate. A method looks the same in all of them."""
    panels = [(task, xlabel, _curves(study, task, x, y)) for task in study.tasks]
    counts = sorted({curve.n_seeds for _, _, curves in panels for curve in curves})
    note = f"Tasks: mean and 95% t interval over {f'{counts[0]} to ' * bool(counts[1:])}{_seeds(counts[-1])}."
    whole, in_percent = aggregate_curves(study, x, y)
    if whole:
        panels.append(("All tasks", f"{xlabel} (% of budget)" if in_percent else xlabel, whole))
        note += "\nAll tasks: IQM and 95% stratified bootstrap interval."
    styles, lines = dict(zip(map(str, study.methods), itertools.cycle(_LINE_STYLES))), dict[str, Any]()
    columns = len(panels) if len(panels) <= 3 else max(math.ceil(math.sqrt(len(panels))), 2)
    rows = math.ceil(len(panels) / columns)
    width = max(2.4 * columns, 4.8)
    per_line = max(1, int(width * 15 // (max(map(len, styles)) + 8)))
    figure.set_size_inches(width, 2.1 * rows + 0.5 + 0.17 * math.ceil(len(styles) / per_line))
    figure.set_layout_engine("constrained")
    for index, (name, axis, curves) in enumerate(panels):
        ax = figure.add_subplot(rows, columns, index + 1)
        lines |= {curve.name: _draw(ax, curve, label=literal(curve.name), **styles[curve.name]) for curve in curves}
        ax.set(title=literal(textwrap.fill(name, 30)), xlabel=literal(axis))
        ax.set_ylabel("" if index % columns else literal(ylabel))
    handles = [lines[name] for name in styles]
    _legend(figure, handles, title=note, loc="outside lower center", ncols=min(per_line, len(handles)))
    if title:
        figure.suptitle(literal(title))


def _seeds(count: int) -> str:
    return f"{count} seed{'s' * (count != 1)}"


def literal(text: str) -> str:
    return printable(text).replace("$", r"\$")
