"""The report's pictures, each as an SVG in a data URL. They are small, so that they stay legible on a phone."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, PercentFormatter

from border_jax.analysis.curves import Curve
from border_jax.analysis.figures import COLORS, PAPER_STYLE, draw_curves, literal
from border_jax.judging.report.behaviour import Output

P = ParamSpec("P")
_MOST_BARS, _LONGEST_LABEL = 10, 24


def _chart(draw: Callable[Concatenate[Any, P], None]) -> Callable[P, str]:
    """Turn a function that draws on axes into one that returns the picture."""

    def picture(*args: P.args, **kwargs: P.kwargs) -> str:
        style = PAPER_STYLE | {"svg.fonttype": "none", "axes.prop_cycle": cycler(color=COLORS)}
        with matplotlib.rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The browser draws the text.
            figure, svg = Figure((4.0, 2.5), layout="constrained"), io.BytesIO()
            draw(figure.add_subplot(), *args, **kwargs)
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return picture


def _label(text: Any) -> str:
    return literal(text[: _LONGEST_LABEL - 1] + "…" if len(text := str(text)) > _LONGEST_LABEL else text)


def _legend(ax: Any, lines: Sequence[Any], names: Sequence[Any], title: str = "") -> None:
    legend = ax.legend(lines, ["label"] * len(lines), title=title, loc="best")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(_label(name))


@_chart
def leads(ax: Any, rivals: Sequence[Mapping[str, Any]]) -> None:
    ax.figure.set_figheight(0.9 + 0.4 * len(rivals))
    for place, rival in enumerate(rivals):
        ax.plot(rival["interval"], [place] * 2, color=COLORS[0], linewidth=3, solid_capstyle="butt")
        ax.plot(rival["difference"], place, "o", color=COLORS[0])
    ax.axvline(0, color="0.3", linewidth=1)
    ax.set_yticks(range(len(rivals)), [_label(rival["name"]) for rival in rivals])
    ax.set(xlabel="the policy's lead, with its 95% interval", ylim=(len(rivals) - 0.5, -0.5), xmargin=0.1)


@_chart
def learning(ax: Any, curve: Curve, xlabel: str, ylabel: str) -> None:
    draw_curves(ax, [curve], xlabel, ylabel)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))


@_chart
def shares(ax: Any, named: Sequence[tuple[Any, float]], xlabel: str) -> None:
    names, values = zip(*named[:_MOST_BARS], strict=True)
    ax.figure.set_figheight(0.8 + 0.25 * len(names))
    ax.barh(range(len(names)), values, tick_label=list(map(_label, names)))
    ax.invert_yaxis()
    ax.set_xlabel(literal(xlabel))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def use(output: Output) -> str:
    if not output.discrete:
        return _histogram(output)
    counts = Counter(output.values.tolist()).most_common()
    return shares([(value, n / len(output.values)) for value, n in counts], f"{output.name}: share of decisions")


@_chart
def _histogram(ax: Any, output: Output) -> None:
    ax.figure.set_figheight(2.0)
    ax.hist(output.values.astype(np.float64), 20, weights=np.full(len(output.values), 1 / len(output.values)))
    ax.set(xlabel=_label(output.name), ylabel="share of decisions")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


@_chart
def along(ax: Any, feature: str, levels: Sequence[Any], outputs: Sequence[Output]) -> None:
    named = isinstance(levels[0], str)
    x, style = (range(len(levels)), "o") if named else (levels, ".-")
    if outputs[0].discrete:
        counts = Counter(np.concatenate([own.values for own in outputs]).tolist())
        common = [value for value, _ in counts.most_common(len(COLORS))]
        lines = [ax.plot(x, [np.mean(own.values == value) for own in outputs], style)[0] for value in common]
        _legend(ax, lines, common, _label(outputs[0].name))
        ax.set_ylabel("share of decisions")
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    else:
        ax.plot(x, [own.values.mean() for own in outputs], style)
        ax.set_ylabel(f"mean {_label(outputs[0].name)}")
    if named:
        ax.set_xticks(x, list(map(_label, levels)), rotation=30, ha="right")
    ax.set(xlabel=_label(feature), xmargin=0.05)


@_chart
def side_by_side(ax: Any, series: Mapping[str, np.ndarray], ylabel: str) -> None:
    texts = any(own.dtype.kind in "OU" for own in series.values())
    for own in series.values():
        values = list(map(_label, own)) if texts else own
        ax.plot(np.arange(1, len(own) + 1), values, ".-" if len(own) < 40 else "-", drawstyle="steps-mid")
    _legend(ax, ax.lines[:], list(series))
    ax.set(xlabel="step", ylabel=_label(ylabel))
