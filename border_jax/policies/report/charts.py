"""The report's pictures, each as an SVG in a data URL. They are small, so that they stay legible on a phone."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, PercentFormatter

from border_jax.analysis.curves import Curve
from border_jax.analysis.figures import COLORS, PAPER_STYLE, draw_curves, literal
from border_jax.policies.report.behaviour import Output

_MOST_BARS, _LONGEST_LABEL = 10, 24


@contextmanager
def _chart(result: list[str], height: float = 2.5) -> Iterator[Any]:
    style = PAPER_STYLE | {"svg.fonttype": "none", "axes.prop_cycle": cycler(color=COLORS)}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the browser draws the text
        figure, svg = Figure((4.0, height), layout="constrained"), io.BytesIO()
        yield figure.add_subplot()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    result.append("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode())


def _label(text: Any) -> str:
    return literal(text[: _LONGEST_LABEL - 1] + "…" if len(text := str(text)) > _LONGEST_LABEL else text)


def _legend(ax: Any, lines: Sequence[Any], names: Sequence[Any], title: str = "") -> None:
    legend = ax.legend(lines, ["label"] * len(lines), title=title, loc="best")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(_label(name))


def leads(rivals: Sequence[Mapping[str, Any]]) -> str:
    with _chart(result := list[str](), 0.9 + 0.4 * len(rivals)) as ax:
        for place, rival in enumerate(rivals):
            ax.plot(rival["interval"], [place] * 2, color=COLORS[0], linewidth=3, solid_capstyle="butt")
            ax.plot(rival["difference"], place, "o", color=COLORS[0])
        ax.axvline(0, color="0.3", linewidth=1)
        ax.set_yticks(range(len(rivals)), [_label(rival["name"]) for rival in rivals])
        ax.set(xlabel="the policy's lead, with its 95% interval", ylim=(len(rivals) - 0.5, -0.5), xmargin=0.1)
    return result[0]


def learning(curve: Curve, xlabel: str, ylabel: str) -> str:
    with _chart(result := list[str]()) as ax:
        draw_curves(ax, [curve], xlabel, ylabel)
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return result[0]


def shares(named: Sequence[tuple[Any, float]], xlabel: str) -> str:
    named = named[:_MOST_BARS]
    with _chart(result := list[str](), 0.8 + 0.25 * len(named)) as ax:
        ax.barh(range(len(named)), [share for _, share in named], tick_label=[_label(name) for name, _ in named])
        ax.invert_yaxis()
        ax.set_xlabel(literal(xlabel))
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return result[0]


def use(output: Output) -> str:
    if output.discrete:
        counts = Counter(output.values.tolist()).most_common()
        return shares(
            [(value, count / len(output.values)) for value, count in counts], f"{output.name}: share of decisions"
        )
    with _chart(result := list[str](), 2.0) as ax:
        values = output.values.astype(np.float64)
        ax.hist(values, 20, weights=np.full(len(values), 1 / len(values)))
        ax.set(xlabel=_label(output.name), ylabel="share of decisions")
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return result[0]


def along(feature: str, levels: Sequence[Any], outputs: Sequence[Output]) -> str:
    with _chart(result := list[str]()) as ax:
        named = isinstance(levels[0], str)
        x, style = (range(len(levels)), "o") if named else (levels, ".-")
        if outputs[0].discrete:
            common = [
                value
                for value, _ in Counter(np.concatenate([own.values for own in outputs]).tolist()).most_common(
                    len(COLORS)
                )
            ]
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
    return result[0]


def side_by_side(series: Mapping[str, np.ndarray], ylabel: str) -> str:
    with _chart(result := list[str]()) as ax:
        texts = any(own.dtype.kind in "OU" for own in series.values())
        lines = [
            ax.plot(
                np.arange(1, len(own) + 1),
                list(map(_label, own)) if texts else own,
                ".-" if len(own) < 40 else "-",
                drawstyle="steps-mid",
            )[0]
            for own in series.values()
        ]
        _legend(ax, lines, list(series))
        ax.set(xlabel="step", ylabel=_label(ylabel))
    return result[0]
