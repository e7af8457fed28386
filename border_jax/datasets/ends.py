"""Where a dataset's episodes end, under the names that people give that."""

import logging

import numpy as np

from border_jax.datasets.columns import Columns
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)

_TERMINAL = ("terminals", "terminations", "terminated", "terminal", "termination", "is_terminal")
_TIMEOUT = ("timeouts", "truncations", "truncated", "timeout", "truncation")
_EITHER = ("episode_terminals", "episode_ends", "is_last", "dones", "done")
_FIRST = ("episode_starts", "is_first")


def read_ends(columns: Columns, count: int, spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether it is terminal, and whether it is an episode's last."""
    if not spec.lenient:
        return _read(columns, count, spec.time_limit)
    terminated = columns.flags("terminals", count)
    ended = terminated | (columns.flags("timeouts", count) if "timeouts" in columns.names else False)
    others = {*_TERMINAL[1:], *_TIMEOUT[1:], *_EITHER, *_FIRST} & set(columns.names)
    uncut = "timeouts" not in columns.names and not columns.has("next_observations")
    if others or (uncut and (_cut(ended, spec.time_limit) != ended)[:-1].any()):
        logger.warning(
            "This run keeps its first reading of the dataset, in which only 'terminals' and 'timeouts' end episodes. "
            "A new run would also end them by %s.",
            ", ".join(map(repr, sorted(others))) or "the env's time limit",
        )
    return terminated, ended


def _read(columns: Columns, count: int, limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    def find(spellings: tuple[str, ...]) -> str | None:
        return next((name for word in spellings for name in columns.names if name.lower() == word), None)

    terminal, timeout, either, first = map(find, (_TERMINAL, _TIMEOUT, _EITHER, _FIRST))
    if not (terminal or either):
        columns["terminals"]  # raises
    terminated, cut_off, ended, starts = (
        columns.flags(name, count) if name else np.zeros(count, bool) for name in (terminal, timeout, either, first)
    )
    if not terminal:
        terminated = ended & ~cut_off
    ended |= terminated | cut_off | np.append(starts[1:], False)
    if not (terminal or timeout):
        terminated &= _lengths(ended) != (limit or 0)
        logger.warning(
            "The dataset's %r does not tell a terminal step from a time limit. It is read as terminal%s. To be sure, "
            "give 'terminals' and 'timeouts'.",
            *(either, f", except after {limit:,} steps, the env's limit" if limit else ""),
        )
    if timeout or first or (terminal and either) or columns.has("next_observations"):
        return terminated, ended
    if limit and ((cut := _cut(ended, limit)) != ended).any():
        logger.info(
            "The dataset has no 'timeouts', so its episodes are cut at the env's limit of %s steps", f"{limit:,}"
        )
        return terminated, cut
    if not limit and not ended[-1]:
        logger.warning(
            "The dataset has no 'timeouts', so episodes that were cut off are joined to the next. Add that key, or "
            "give an env with a time limit."
        )
    return terminated, ended


def _lengths(ended: np.ndarray) -> np.ndarray:
    """Of each row's episode so far."""
    row = np.arange(1, len(ended) + 1, dtype=np.int32)
    return row - np.append(np.int32(0), np.maximum.accumulate(row * ended)[:-1])


def _cut(ended: np.ndarray, limit: int | None) -> np.ndarray:
    return ended | (_lengths(ended) % limit == 0) if limit else ended
