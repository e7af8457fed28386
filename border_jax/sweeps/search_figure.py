"""The plot that a search leaves: each setting against the score, those that mattered most first."""

import json
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from border_jax.analysis.figures import COLORS, PAPER_STYLE, literal
from border_jax.sweeps.space import Space
from border_jax.utils.files import replacing


def draw(path: Path, space: Space, trials: list[dict[str, Any]]) -> None:
    trials = sorted((own for own in trials if own["score"] is not None), key=lambda own: (own["share"], own["score"]))
    scores, statuses = (np.array([trial[key] for trial in trials]) for key in ("score", "status"))
    places = {key: _places(own, [trial["values"][key] for trial in trials]) for key, own in space.items()}
    explained = {key: _explained(places[key], isinstance(own, list)) for key, own in space.items()}
    columns = min(len(space), 3)
    rows = -(-len(space) // columns)
    with matplotlib.rc_context(PAPER_STYLE):
        figure = Figure((3 * columns, 2.6 * rows), layout="constrained")
        for index, key in enumerate(sorted(space, key=explained.__getitem__, reverse=True)):
            ax = figure.add_subplot(rows, columns, index + 1, title=f"explains {explained[key]:.0%} of the ranks")
            for status, color in (("stopped early", "0.65"), ("finished", COLORS[0])):
                ax.scatter(places[key][statuses == status], scores[statuses == status], 16, color, label=status)
            if isinstance(space[key], list):
                ax.set_xticks(range(len(space[key])), [literal(json.dumps(value))[:20] for value in space[key]])
            elif space[key]["log"]:
                ax.set_xscale("log")
            ax.set(xlabel=literal(key), ylabel="score", xmargin=0.08)
        figure.axes[0].legend()
        with replacing(path) as file:
            figure.savefig(file, format="png", dpi=150)


def _places(axis: Any, values: list[Any]) -> np.ndarray:
    return np.array(list(map(axis.index, values)) if isinstance(axis, list) else values)


def _explained(places: np.ndarray, listed: bool) -> float:
    """Return the share of the ranks' variance that lies between values, or thirds. The worst trial comes first."""
    ranks = np.arange(len(places))
    groups = places if listed else np.searchsorted(np.quantile(places, [1 / 3, 2 / 3]), places)
    return float(np.var([ranks[groups == group].mean() for group in groups]) / (ranks.var() or 1))
