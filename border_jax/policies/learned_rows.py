"""Knowing rows again by their content, so that no policy is judged on what it or an ancestor has learned from."""

import os
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from border_jax.checkpoint.store import local_copy
from border_jax.config import DatasetConfig
from border_jax.datasets.columns import slices
from border_jax.datasets.dataset import Dataset, load_dataset
from border_jax.datasets.live_log import is_live
from border_jax.errors import ConfigError, DamagedCheckpoint

LEARNED_ROWS = "learned_rows.npy"  # This file of a run holds the sorted hashes.
_DISTINCT = 0.99  # If fewer of a log's rows are unlike all others, a row alone could turn up again by chance.
_CONTEXT = (1, 2, 4, 8, 16, 32, 64)  # Together these reach over the 127 rows before.


def hashes_to_keep(whole: Dataset, learned: np.ndarray) -> np.ndarray:
    """Return a hash for each of the `learned` rows: its own if that tells it apart, or else one with its context."""
    alone, in_context = _hashes(whole)
    _, index, counts = np.unique(alone, return_inverse=True, return_counts=True)
    is_unique = counts[index] == 1
    return np.unique(np.where(is_unique & (is_unique.mean() >= _DISTINCT), alone, in_context)[learned])


def is_among(whole: Dataset, kept: np.ndarray) -> np.ndarray:
    """Return which rows of a log have one of the hashes that a run has kept."""
    alone, in_context = _hashes(whole)
    by_context, reach = np.isin(in_context, kept), min(sum(_CONTEXT), len(alone) // 2)
    # A file's first rows have little context, so they could match by chance, unless those after them do too.
    by_context[:reach] &= by_context[reach : 3 * reach].any()
    return np.isin(alone, kept) | by_context


def read_hashes(run: str | os.PathLike[str]) -> np.ndarray | None:
    """Return what a run has kept, and for a live run the hashes of its log too.

    One that had no dataset, or is of release 0.3 or earlier, has kept nothing.
    """
    with local_copy(run, LEARNED_ROWS) as folder:
        try:
            kept = [np.load(folder / LEARNED_ROWS, allow_pickle=False)] if (folder / LEARNED_ROWS).is_file() else []
        except (ValueError, EOFError) as error:
            raise DamagedCheckpoint(f"{LEARNED_ROWS} of {run} is damaged: {error}") from error
        if is_live(folder):
            with suppress(ConfigError):  # The log is still empty, or is no dataset.
                logged = load_dataset(DatasetConfig(str(folder)), None)
                kept.append(hashes_to_keep(logged, np.ones(len(logged), bool)))
    return np.unique(np.concatenate(kept)) if kept else None


def _hashes(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A later log may add columns of zeros or reorder them, and may have other actions. None changes the first hash."""
    rows = dataset.transitions()
    alone = _mixed(_sum_of_values(rows.reward)) + sum(map(_sum_of_values, jax.tree.leaves(rows.obs)))
    in_context = _mixed(alone) + _sum_of_values(rows.action)
    for distance in _CONTEXT:
        before = np.concatenate([np.zeros(min(distance, len(alone)), np.uint64), in_context[:-distance]])
        in_context = _mixed(in_context + _mixed(before))
    return alone, in_context


def _sum_of_values(column: Any) -> np.ndarray:
    total = np.zeros(len(column), np.uint64)
    for rows in slices(column):
        bits = np.ascontiguousarray(column[rows], np.float32).reshape(len(column[rows]), -1).view(np.uint32)
        total[rows] = _mixed(bits.astype(np.uint64)).sum(1, dtype=np.uint64)
    return total


def _mixed(x: np.ndarray) -> np.ndarray:
    """This is SplitMix64's finaliser, which leaves 0 as it is."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
