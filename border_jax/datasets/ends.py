"""Where a dataset's episodes end, under the names that people give that."""

import logging

import numpy as np

from border_jax.datasets.columns import Columns
from border_jax.errors import ConfigError

logger = logging.getLogger(__name__)

_TERMINAL = ("terminals", "terminations", "terminated", "terminal", "termination", "is_terminal")
_TIMEOUT = ("timeouts", "truncations", "truncated", "timeout", "truncation")
_EITHER = ("episode_terminals", "episode_ends", "is_last", "dones", "done")
_FIRST = ("episode_starts", "is_first")


_MOST_ROWS, _MOST_FEATURES, _CANDIDATES = 200_000, 64, 20  # These bound the search for a time limit.


def read_ends(columns: Columns, count: int, limit: int | None, parser_version: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether it is terminal, and whether it is an episode's last."""
    if parser_version == 1:
        terminated = columns.flags("terminals", count)
        return terminated, terminated | (columns.flags("timeouts", count) if "timeouts" in columns.names else False)

    def find(spellings: tuple[str, ...]) -> str | None:
        return next((name for word in spellings for name in columns.names if name.lower() == word), None)

    terminal, timeout, either, first = map(find, (_TERMINAL, _TIMEOUT, _EITHER, _FIRST))
    if not (terminal or either):
        columns["terminals"]  # This raises.
    terminated, cut_off, ended, starts = (
        columns.flags(name, count) if name else np.zeros(count, bool) for name in (terminal, timeout, either, first)
    )
    if not terminal:
        terminated = ended & ~cut_off
    ended |= terminated | cut_off | np.append(starts[1:], False)
    if not (terminal or timeout):
        lengths = _lengths(ended)
        terminated &= lengths != (limit or 0)
        if parser_version > 2 and not limit and lengths.max() > 1 and (lengths[ended] == lengths.max()).sum() > 1:
            raise ConfigError(
                f"{either!r} ends several episodes after {lengths.max():,} steps and none later, so a time limit may "
                "have cut those off. Give 'terminals' and 'timeouts' in its place, or an env with that limit"
            )
    if timeout or first or (terminal and either) or columns.has("next_observations"):
        return terminated, ended
    if parser_version > 2 and not limit and (limit := _limit_by_jumps(columns, ended)):
        logger.info("The dataset's observations jump after each %s steps, so that is taken as its time limit", limit)
        return terminated, _cut(ended, limit)
    if limit and ((cut := _cut(ended, limit)) != ended).any():
        logger.info(
            "The dataset has no 'timeouts', so its episodes are cut at the env's limit of %s steps", f"{limit:,}"
        )
        return terminated, cut
    return terminated, ended


def _limit_by_jumps(columns: Columns, ended: np.ndarray) -> int | None:
    """The shortest period at which observations change far more than at other steps, as they do at a reset."""
    ended, names = ended[:_MOST_ROWS], [name for name in columns.names if name.split("/")[0] == "observations"]
    parts = [
        column[: len(ended)].reshape(len(ended), -1) for name in names if len(column := columns[name]) >= len(ended)
    ]
    if not parts or len(ended) < 2:
        return None
    vectors = np.concatenate([part[:, :: -(-part.shape[1] // _MOST_FEATURES) or 1] for part in parts], 1, dtype=float)
    steps, lengths = np.abs(np.diff(vectors, axis=0))[~ended[:-1]], _lengths(ended)[:-1][~ended[:-1]]
    if not (len(steps) and np.isfinite(steps).all()):
        return None
    sizes = (steps / np.maximum(steps.mean(0), np.finfo(float).tiny)).mean(-1)
    largest = lengths[np.argsort(-sizes, stable=True)[:_CANDIDATES]]
    for limit in sorted({*largest, *np.gcd.outer(largest, largest).ravel()} - {1}):
        at, others = sizes[lengths % limit == 0], sizes[lengths % limit != 0]
        # One jump has to stand out further than many that recur.
        if len(others) and np.quantile(at, 0.25) > (2 * np.quantile(others, 0.9) if len(at) > 4 else 3 * others.max()):
            return int(limit)
    return None


def _lengths(ended: np.ndarray) -> np.ndarray:
    """Return the length of each row's episode so far."""
    row = np.arange(1, len(ended) + 1, dtype=np.int32)
    return row - np.append(np.int32(0), np.maximum.accumulate(row * ended)[:-1])


def _cut(ended: np.ndarray, limit: int | None) -> np.ndarray:
    return ended | (_lengths(ended) % limit == 0) if limit else ended
