"""The ranges that a search draws settings from."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from border_jax.config.base import Config, as_plain_data, refuse_live, within
from border_jax.errors import ConfigError

Space = dict[str, Any]  # Each dotted key has a list of values, or a `Range` as a dict.

_OF_AGENTS: Space = {
    "agent.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
    "agent.hidden": [[32, 32], [64, 64], [128, 128]],
    "agent.tau": {"low": 0.003, "high": 0.1, "log": True},
}
_ONLINE: Space = {"agent.gamma": [0.9, 0.97, 0.99, 0.997], "replay.n_step": [1, 3, 5]}
_DECIDE_THE_SCORE = ("seed", "trainer.model_dir", "dataset.path", "dataset.holdout")
_OFFLINE: Space = {
    "agent.cql_alpha": {"low": 0.01, "high": 10.0, "log": True},
    "agent.inv_lambda": {"low": 1.0, "high": 1000.0, "log": True},
    "agent.actor_bc_coef": {"low": 0.001, "high": 0.5, "log": True},
}


@dataclass(frozen=True)
class Range(Config):
    """The ends of a range to search. Once it is `typed`, they are integers only if its key takes nothing else."""

    low: int | float
    high: int | float
    log: bool = False

    def validate(self) -> None:
        if not (0 if self.log else -float("inf")) < self.low < self.high < float("inf"):
            raise ConfigError("should have low < high, and with log both above 0")


def checked(space: Mapping[str, Any]) -> Space:
    found: Space = {}
    for key, given in as_plain_data(space).items():
        with within(key):
            refuse_live(given, "cannot be searched")
            if key.lower() in _DECIDE_THE_SCORE or key.lower().startswith("trainer.max_"):
                raise ConfigError("cannot be searched")
            if not (isinstance(given, dict | list) and given):
                raise ConfigError("should be [a, b, c] or {low: 1e-5, high: 1e-2, log: true}, in quotes for the shell")
            found[key] = Range.from_dict(given).to_dict() if isinstance(given, dict) else given
    return found


def agents_own(config: Mapping[str, Any]) -> Space:
    """The settings that matter most, of those that its agent has."""
    agent, offline = config["agent"], config["dataset"] and not config["dataset"]["online"]
    unfit = {"agent.hidden"} if agent["network"] or config["init_from"] else set()
    unfit |= {"agent.learning_rate"} if agent["optimizer"] else set()
    unfit |= {"agent.tau", "replay.n_step"} if "rollout" in agent or "tau" not in agent else set()
    wanted = _OF_AGENTS | (_OFFLINE if offline else _ONLINE)
    return {
        key: own
        for key, own in wanted.items()
        if key not in unfit and (key.partition(".")[2] in agent or key.startswith("replay."))
    }


def typed(space: Space, takes_fractions: Callable[[str, float], bool | None]) -> Space:
    """The space with each range's ends in the type that its key takes, however they were written.

    `takes_fractions(key, example)` is None for a key with no type, such as an env's argument. Its ends decide then.
    """
    found = dict(space)
    for key, own in space.items():
        if isinstance(own, list):
            continue
        low, high = own["low"], own["high"]
        fractional = takes_fractions(key, low + min(high - low, 1) / 2)
        if fractional is None and type(low) is type(high) is int and high - low == 1:
            raise ConfigError(f"has no type, so write [{low}, {high}] for those two, or {low}.0 for all between", key)
        if fractional is not None:
            kind = float if fractional else int
            found[key] = own | {"low": kind(low), "high": kind(high)}
    return found


def corners(space: Space) -> list[dict[str, Any]]:
    """Return each key alone at each of its ends, to find mistakes before any trial."""
    return [
        {key: value}
        for key, own in space.items()
        for value in ((own["low"], own["high"]) if isinstance(own, dict) else own)
    ]


def suggest(trial: Any, space: Space) -> dict[str, Any]:
    values = {}
    for key, own in space.items():
        if isinstance(own, list):
            values[key] = json.loads(trial.suggest_categorical(key, list(map(json.dumps, own))))
        elif type(own["low"]) is type(own["high"]) is int:
            values[key] = trial.suggest_int(key, **own)
        else:
            drawn = trial.suggest_float(key, **own)
            rounded = float(f"{drawn:.4g}")  # It is easier to read, unless that takes it out of a narrow range.
            values[key] = rounded if own["low"] <= rounded <= own["high"] else drawn
    return values
