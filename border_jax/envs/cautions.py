"""Wrappers that give a wrong score in silence."""

from typing import Any

_STATEFUL = {
    "NormalizeObservation": "its statistics are not saved, and evaluation learns others, so the policy is scored on "
    "inputs that it never saw; remove it, and set agent.normalize_obs: true",
    "NormalizeReward": "scores are then on a scale that drifts, and a resume is not exact; remove it, and set "
    "agent.reward_scale",
}


def wrapper_cautions(env: Any) -> list[str]:
    """Of a Gymnasium env or vector env. Statistics that were frozen do no harm."""
    found = []
    while env is not env.unwrapped and hasattr(env, "env"):
        names = [kind.__name__ for kind in type(env).__mro__ if kind.__name__ in _STATEFUL]
        if names and getattr(env, "update_running_mean", True):
            found.append(f"is wrapped in {names[0]}: {_STATEFUL[names[0]]}")
        env = env.env
    return found
