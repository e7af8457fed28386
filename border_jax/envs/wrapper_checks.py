"""Wrappers that would give a wrong score in silence."""

from typing import Any

_KEEP_STATISTICS = {"NormalizeObservation": "obs_rms", "NormalizeReward": "return_rms"}


def drifting_wrapper(env: Any) -> str | None:
    """Return the name of a wrapper that rescales by statistics of its own, around a Gymnasium env or vector env.

    Statistics that were frozen do no harm.
    """
    while env is not env.unwrapped and hasattr(env, "env"):
        for name, statistics in _KEEP_STATISTICS.items():
            if statistics in vars(env) and getattr(env, "update_running_mean", True):
                return name
        env = env.env
    return None
