"""Opponents for PettingZoo's board games: every possible one in tic-tac-toe, and a short search in Connect Four."""

from functools import cache

import numpy as np

LINES = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, (0, 4, 8), (2, 4, 6)]
_RNG = np.random.default_rng(0)


def won(cells):
    return any(all(cell in cells for cell in line) for line in LINES)


def as_observation(own, other):
    board = np.zeros((9, 2), np.int8)
    board[list(own), 0] = board[list(other), 1] = 1
    return {"observation": board.reshape(3, 3, 2), "action_mask": np.int8(board.sum(1) == 0)}


def exact_scores(policy, seat: int) -> tuple[float, int]:
    """Return a policy's mean return against random moves, and its worst against any moves, over the whole game tree."""

    @cache
    def ours(own, other):
        if won(other) or len(own | other) == 9:
            return (-1, -1) if won(other) else (0, 0)
        return theirs(own | {int(policy(as_observation(own, other), agent=f"player_{seat + 1}"))}, other)

    def theirs(own, other):
        if won(own) or len(own | other) == 9:
            return (1, 1) if won(own) else (0, 0)
        means, worsts = zip(*(ours(own, other | {cell}) for cell in set(range(9)) - own - other), strict=True)
        return float(np.mean(means)), min(worsts)

    return (theirs if seat else ours)(frozenset(), frozenset())


def _connects(stones, row, column):
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        run = 0
        for step in range(-3, 4):
            at = row + step * down, column + step * right
            run = run + 1 if not step or (0 <= at[0] < 6 and 0 <= at[1] < 7 and stones[at]) else 0
            if run == 4:
                return True
    return False


def two_moves_deep(observation):
    """Win if it can, and otherwise take any move after which the other cannot win at once."""
    own, other = np.moveaxis(observation["observation"], -1, 0)
    rows = 5 - (own + other).sum(0)

    def worth(column):
        if _connects(own, rows[column], column):
            return 1
        after = rows - (np.arange(7) == column)
        return -any(_connects(other, after[reply], reply) for reply in range(7) if after[reply] >= 0)

    worths = np.array([worth(column) if rows[column] >= 0 else -2 for column in range(7)])
    return int(_RNG.choice(np.flatnonzero(worths == worths.max())))
