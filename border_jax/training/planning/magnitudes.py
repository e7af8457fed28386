"""Observations and rewards that are finite, but too large for the squares that learning takes in float32."""

from collections.abc import Callable
from typing import Any

import numpy as np

from border_jax.core.types import Transition
from border_jax.spaces import Spec

OVERFLOWS = 1e19  # Its square is beyond float32.
MAY_OVERFLOW = 1e15  # So is the square of a sum of many.


def too_large(spec: Spec, rows: Transition, shape_reward: Callable[[Any], Any], limit: float) -> str | None:
    """Name the feature or the reward that reaches `limit` in those rows, or return None."""
    advice = "which is too large for float32 once it is squared; use smaller units, or clip it"
    if (largest := _largest(shape_reward(rows.reward)).max()) >= limit:
        return f"reward reaches {largest:.3g}, {advice}"
    named = spec.observation.named(rows.obs) if rows.obs is not None else {}
    for field in (field for field in spec.observation.fields if named and field.is_quantity):
        if (largest := _largest(named[field.name])).max() >= limit:
            index = int(largest.argmax())
            name = repr(spec.table.features(False)[index][0]) if spec.table else f"{field.name or 'entry'}[{index}]"
            return f"observation {name} reaches {largest[index]:.3g}, {advice}"
    return None


def _largest(values: np.ndarray) -> np.ndarray:
    """The largest magnitude at each place of the last axis, found without a copy of the values."""
    others = tuple(range(max(values.ndim - 1, 1)))
    return np.maximum(values.max(others).astype(float), -values.min(others).astype(float))
