"""An encoder for the board of a game. What wins in one place wins in any other, so all cells share weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from border_jax.core.types import Array
from border_jax.nn.layers import Dense

LONGEST_SIDE = 19  # A larger image is a picture, and no board.
_REACHES, _MOST_INPUTS = (3, 2, 1), 200
_HIDDEN, _FEATURES, _FEATURES_OF_A_COLUMN = (32, 16), 4, 8


class Board(nn.Module):
    """A small network looks at the square around each cell, and gives a few features for that cell.

    Attributes:
        by_column: Whether it gives the largest of each feature in each column, and on the whole board, in their place.
            That suits a game whose moves are columns, since a threat then looks the same at any height.
    """

    by_column: bool = False

    @nn.compact
    def __call__(self, board: Array, train: bool) -> Array:
        n_planes = board.shape[-1]
        reach = next((own for own in _REACHES if (2 * own + 1) ** 2 * n_planes <= _MOST_INPUTS), _REACHES[-1])
        x = squares(board, reach)
        for width in _HIDDEN:
            x = nn.relu(Dense(width)(x))
        if not self.by_column:
            return Dense(_FEATURES)(x).reshape(len(board), -1)
        columns = Dense(_FEATURES_OF_A_COLUMN)(x).max(1)
        return jnp.concatenate([columns.reshape(len(board), -1), columns.max(1)], -1)


def squares(board: Array, reach: int) -> Array:
    """Return what lies within reach of each cell, as `[batch, row, column, value]`. Beyond the edge, all planes are 1.

    With so few planes, a product of these is several times faster on a CPU than a convolution.
    """
    (size, height, width, n_planes), side = board.shape, 2 * reach + 1
    margin = (reach, reach)
    rows = jnp.pad(board, [(0, 0), margin, margin, (0, 0)], constant_values=1).reshape(size, height + 2 * reach, -1)
    strips = jnp.stack([rows[..., left * n_planes : (left + side) * n_planes] for left in range(width)], 1)
    strips, length = jax.lax.optimization_barrier(strips).reshape(size, width, -1), side * n_planes
    found = jnp.stack([strips[..., top * length : (top + side) * length] for top in range(height)], 1)
    return jax.lax.optimization_barrier(found)
