"""The report's pictures, each as an SVG in a data URL. They are small, so that they stay legible on a phone."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec

import matplotlib
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from border_jax.analysis.curves import Curve
from border_jax.analysis.figures import COLORS, PAPER_STYLE, literal
from border_jax.judging.names import plain

P = ParamSpec("P")
Colours = Mapping[Any, str]  # Each common choice of an action has one, in all charts. The others are grey.
OTHER = "#999999"
_LONGEST_LABEL, _LONGEST_LINE = 48, 24


class Chart(NamedTuple):
    """A picture, and its finding in a sentence, which is both its caption and its text alternative."""

    source: str
    finding: str


def _chart(draw: Callable[Concatenate[Any, P], None]) -> Callable[Concatenate[str, P], Chart]:
    """Turn a function that draws on axes into one that takes a finding, and returns the chart."""

    def picture(finding: str, /, *args: P.args, **kwargs: P.kwargs) -> Chart:
        style = PAPER_STYLE | {"svg.fonttype": "none", "axes.prop_cycle": cycler(color=COLORS)}
        with matplotlib.rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The browser draws the text.
            figure, svg = Figure((4.0, 2.7), layout="constrained"), io.BytesIO()
            draw(figure.add_subplot(), *args, **kwargs)
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return Chart("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), finding)

    return picture


def _label(value: Any, width: int = _LONGEST_LINE) -> str:
    """A long one loses its middle, since names often differ only at their ends."""
    text, half = plain(value), _LONGEST_LABEL // 2
    return literal(textwrap.fill(text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[-half:]}", width))


def _legend(ax: Any, handles: Sequence[Any], names: Sequence[Any]) -> None:
    """It stands above the axes, where it covers nothing."""
    columns = 4 if max(len(plain(name)) for name in names) < 9 else 2
    legend = ax.figure.legend(handles, ["label"] * len(handles), loc="outside upper center", ncols=columns)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(_label(name))


def _whole_ticks(axis: Any, values: Any) -> None:
    if np.all(np.mod(values, 1) == 0):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _percent(axis: Any) -> None:
    axis.set_major_formatter(PercentFormatter(1, decimals=0))


@_chart
def lead(ax: Any, difference: float, interval: Sequence[float], colour: str, xlabel: str) -> None:
    """Each rival has an axis of its own, so that a large lead over one cannot hide the interval of another."""
    ax.figure.set_figheight(0.95)
    ax.plot(interval, [0, 0], "|-", color=colour, linewidth=3, markersize=14, solid_capstyle="butt")
    ax.plot(difference, 0, "o", color=colour, markerfacecolor="white", markersize=5)
    ax.axvline(0, color="0.3", linewidth=1)
    ax.spines["left"].set_visible(False)
    ax.set(yticks=[], xlabel=_label(xlabel, 60), xmargin=0.08)


@_chart
def learning(ax: Any, curve: Curve, rivals: Mapping[str, float], xlabel: str, ylabel: str) -> None:
    lines = ax.plot(curve.x, curve.y.center, "o-", markersize=3 if len(curve.x) < 60 else 0, zorder=3)
    ax.fill_between(curve.x, curve.y.low, curve.y.high, alpha=0.2)
    for mean, colour in zip(rivals.values(), COLORS[1:], strict=False):
        lines.append(ax.axhline(mean, color=colour, linestyle="--", linewidth=1, zorder=1))
    _legend(ax, lines, ["the policy", *rivals][: len(lines)])
    ax.set(xlabel=xlabel, ylabel=_label(ylabel), xmargin=0.04)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))


@_chart
def shares(ax: Any, named: Sequence[tuple[Any, float]], xlabel: str, colours: Colours | None = None) -> None:
    names, values = zip(*named, strict=True)
    ax.figure.set_figheight(0.8 + 0.3 * len(names))
    colour = [colours.get(name, OTHER) for name in names] if colours else "0.35"
    ax.barh(range(len(names)), values, tick_label=list(map(_label, names)), color=colour)
    ax.invert_yaxis()
    ax.set_xlabel(_label(xlabel, 60))
    _percent(ax.xaxis)


@_chart
def histogram(ax: Any, values: np.ndarray, name: str) -> None:
    ax.figure.set_figheight(2.0)
    ax.hist(values.astype(np.float64), 20, weights=np.full(len(values), 1 / len(values)))
    ax.set(xlabel=_label(name, 60), ylabel="share of decisions")
    _whole_ticks(ax.xaxis, values)
    _percent(ax.yaxis)


@_chart
def along(ax: Any, feature: str, levels: list[Any], lines: Mapping[Any, Any], name: str, colours: Colours) -> None:
    """`lines` has the share of each choice at each level, or without `colours` the mean of a quantity."""
    named = isinstance(levels[0], str)
    x, style = (range(len(levels)), "o") if named else (levels, ".-")
    drawn = [ax.plot(x, values, style, color=colours.get(key, COLORS[0]))[0] for key, values in lines.items()]
    ax.set(xlabel=_label(feature, 60), ylabel=_label(f"{name}: share of states" if colours else f"mean {name}"))
    if colours:
        _legend(ax, drawn, list(lines))
        _percent(ax.yaxis)
    if named:
        ax.set_xticks(x, list(map(_label, levels)), rotation=30, ha="right")
    else:
        _whole_ticks(ax.xaxis, levels)
    ax.set_xmargin(0.08)


@_chart
def together(ax: Any, axes: Sequence[tuple[str, list[Any]]], cells: Any, name: str, colours: Colours) -> None:
    """`cells` is `[y][x]`, of a choice with its share, or without `colours` of a mean."""
    ax.figure.set_figheight(3.1)
    if colours:
        tints = [[1 - share * (1 - np.array(to_rgb(colours.get(key, OTHER)))) for key, share in row] for row in cells]
        ax.imshow(tints, origin="lower", aspect="auto", interpolation="none")
        shown = [key for key in colours if any(key == own for row in cells for own, _ in row)]
        _legend(ax, [Patch(color=colours[key]) for key in shown] or [Patch(color=OTHER)], shown or ["other"])
    else:
        image = ax.imshow(cells, origin="lower", aspect="auto", interpolation="none")
        ax.figure.colorbar(image, label=_label(f"mean {name}"))
    for axis, (feature, levels) in zip((ax.xaxis, ax.yaxis), axes, strict=True):
        stride = 1 if isinstance(levels[0], str) else -(-len(levels) // 6)
        axis.set_ticks(range(0, len(levels), stride), list(map(_label, levels[::stride])))
        axis.set_label_text(_label(feature))
    ax.tick_params("x", rotation=30)
    ax.grid(False)


@_chart
def side_by_side(ax: Any, series: Mapping[str, np.ndarray], ylabel: str) -> None:
    texts = any(own.dtype.kind in "OU" for own in series.values())
    for index, own in enumerate(series.values()):
        style = ("." if len(own) < 40 else "") + ("--" if index else "-")
        values = list(map(_label, own)) if texts else own
        ax.plot(
            np.arange(1, len(own) + 1),
            values,
            style,
            drawstyle="steps-mid",
            color="0.6" if index else "0.1",
            zorder=3 - index,
        )
    _legend(ax, ax.lines[:], list(series))
    ax.set(xlabel="step", ylabel=_label(ylabel))
    _whole_ticks(ax.xaxis, 0)
    if not texts:
        _whole_ticks(ax.yaxis, np.concatenate(list(series.values())).astype(np.float64))
