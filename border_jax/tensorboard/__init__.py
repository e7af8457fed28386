"""Any program's TensorBoard scalars, as DataFrames and plots. Needs the `plot` extra, and no JAX."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from border_jax.analysis import curves, events, figures, pooling
from border_jax.errors import ConfigError, import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

__all__ = ["tb_create_range_plots", "tb_extract_log", "tb_extract_recursive_logs", "tb_has_log"]


def tb_has_log(logdir: str | os.PathLike[str]) -> bool:
    """Return whether a folder itself has scalars.

    Args:
        logdir: A folder of TensorBoard event files.
    """
    return any(tag is not None for _, _, tag, _ in events.scan(Path(logdir)))


def tb_extract_log(logdir: str | os.PathLike[str]) -> "DataFrame":
    """Read a folder's own scalars.

    Args:
        logdir: A folder of TensorBoard event files.

    Returns:
        A DataFrame with an ascending `step`, and a column for each tag, with NaN where it is absent. A tag named `step`
        becomes `step_`.
    """
    folder = Path(logdir)
    events.require_folder(folder)
    if scalars := events.read_scalars(folder):
        return _frame(scalars)
    below = ", ".join(str(found) for found, _ in events.read_tree(folder))
    raise ConfigError(f"{folder} has no scalars of its own; these folders do: {below}")


def tb_extract_recursive_logs(logdir: str | os.PathLike[str]) -> "dict[str, DataFrame]":
    """Read the scalars of a folder and of all those under it.

    Args:
        logdir: The folder to start from.

    Returns:
        What `tb_extract_log` gives for each folder that has scalars, by its path relative to `logdir`, which itself is
        `.`.
    """
    root = Path(logdir)
    logs = ((folder, events.read_scalars(folder)) for folder in events.log_folders(root))
    return {folder.relative_to(root).as_posix(): _frame(scalars) for folder, scalars in logs if scalars}


def tb_create_range_plots(
    logdir: str | os.PathLike[str],
    xname: str,
    yname: str,
    label_map: Mapping[str, str] | None = None,
    n_samples: int | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each experiment's mean over its seeds, with the 95% Student's t interval.

    Seeds are interpolated linearly, over the range of x that they all cover.

    Args:
        logdir: A folder with the logs in `<name>/<seed>/`.
        xname: `step`, or a tag.
        yname: The tag to draw.
        label_map: Other labels, by name.
        n_samples: How many even points to draw. None takes the logged ones.
        lower_bound: The lowest x to draw.
        upper_bound: The highest x to draw.
        ax: The axes to draw on. None takes pyplot's current ones.

    Returns:
        Those axes.
    """
    if n_samples is not None and not (isinstance(n_samples, int | np.integer) and n_samples >= 2):
        raise ConfigError(f"expected an integer of at least 2, got {n_samples!r}", "n_samples")
    root = Path(logdir)
    logs = pooling.load_logs([root], curves.needed_tags(xname, yname))
    by_name = pooling.partition(logs, lambda log: next(iter(log.folder.relative_to(root).parts), root.resolve().name))
    pooled = [
        curves.pooled_curve(str(method), seeds, xname, yname, n_samples, lower_bound, upper_bound)
        for name, runs in by_name.items()
        for method, seeds in pooling.pool((label_map or {}).get(name, name), runs, yname).items()
    ]
    axes = ax if ax is not None else import_extra("matplotlib.pyplot", "plot").gca()
    figures.draw_curves(axes, pooled, xname, yname)
    return axes


def _frame(scalars: dict[str, events.Series]) -> "DataFrame":
    steps = np.unique(np.concatenate([series.step for series in scalars.values()]))
    columns = {pooling.STEP: steps}
    for tag, written in scalars.items():
        series = written.by_step()
        column = np.full(len(steps), np.nan)
        column[np.searchsorted(steps, series.step)] = series.value
        while tag in columns:  # A tag may itself be called "step".
            tag += "_"
        columns[tag] = column
    return import_extra("pandas", "plot").DataFrame(columns)
