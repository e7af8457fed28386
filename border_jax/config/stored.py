"""A config beside the stored one of its run. What the user left open takes the run's value, so defaults can move."""

import hashlib
import json
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from border_jax.config.base import NOTHING, SCORES, Config, as_plain_data
from border_jax.config.experiment import AutoAgent, ExperimentConfig, keys_that_affect
from border_jax.config.migrations import VALUES_BEFORE, written_before_0_3
from border_jax.config.target import Target
from border_jax.errors import ConfigError
from border_jax.utils.dotted import flatten
from border_jax.utils.secrets import without_secrets

C = TypeVar("C", bound=Config)
Vouch = Callable[[str, str], None]  # Raises unless that key of a stored run may name that import path.
_UNLEARNED = keys_that_affect(SCORES) | keys_that_affect(NOTHING)
_BUDGETS = {"trainer.max_opts", "trainer.max_env_steps", "trainer.max_total_env_steps"}
# Their `auto` is stored as a number.
_CHOSEN_AT_THE_START = {
    "replay.n_step",
    "dataset.holdout",
    "env.zero_sum",
    *(f"agent.{key}" for key in ("gamma", "cql_alpha", "max_hold", "random_steps", "critic_head_start")),
}
_WHOLE_SECTIONS = {"agent", "env", "eval_env", "dataset", "actors", "init_from"}
_NEVER_TAKEN = keys_that_affect(NOTHING) | _WHOLE_SECTIONS | {"env.entry_point"}


class Difference(NamedTuple):
    key: str
    was: Any
    now: Any

    def __str__(self) -> str:
        was, now = ("not set" if x is ... else json.dumps(x, ensure_ascii=False) for x in (self.was, self.now))
        return f"{self.key} was {was} and is now {now}"


def differences(config: Config, stored: Mapping[str, Any], prefix: str = "") -> Iterator[Difference]:
    """The keys whose values differ. A secret is no setting, so it may change, or move into a variable."""
    now = without_secrets(config.to_dict(), keeps_variables=False)
    if now.get("name") != stored.get("name") and prefix == "agent.":
        yield Difference("agent.name", stored.get("name"), now["name"])
        return
    for name, value in now.items():
        key, part = prefix + name, getattr(config, name, None)
        was = without_secrets(stored.get(name, VALUES_BEFORE.get(key, ...)), keeps_variables=False, name=name)
        if isinstance(part, Config) and isinstance(was, dict):
            yield from differences(part, was, f"{key}.")
        # Otherwise it is a user's new setting.
        elif (was is not ... or name in config._written) and not _same(was, value):
            yield Difference(key, was, value)


def _same(one: Any, other: Any) -> bool:
    """As JSON has them, and with NaN equal to itself."""
    texts = [json.dumps(value, default=str) for value in (one, other)]
    return texts[0] == texts[1] or json.loads(texts[0]) == json.loads(texts[1])


def learning_differences(config: ExperimentConfig, stored: Mapping[str, Any]) -> list[Difference]:
    return [found for found in differences(config, stored) if found.key not in _UNLEARNED]


def learning_hash(config: ExperimentConfig) -> str:
    settings = sorted(flatten(config.as_stored(), without=_UNLEARNED))
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:8]


def continuing(config: ExperimentConfig, info: Mapping[str, Any], preset: str | None = None) -> ExperimentConfig:
    """`config` with the values of that checkpoint's run, for each key that the user has written at neither time."""
    stored, now = info["config"], config.written()
    then = set(info["written"]) if "written" in info else written_before_0_3(info, preset, _UNLEARNED)
    now -= {key for key, value in flatten(config.to_dict(), ()) if key in _CHOSEN_AT_THE_START and value == "auto"}
    name = stored["agent"]["name"]
    if "agent.name" not in now | then and name != config.agent.name and isinstance(name, str) and ":" not in name:
        own = {key: getattr(config.agent, key) for key in config.agent._written if f"agent.{key}" in now}
        agent = config.agent if isinstance(config.agent, AutoAgent) else AutoAgent(own)
        with suppress(ConfigError):  # That agent lacks one of the settings, so this is another run.
            config = config.with_defaults(agent=agent.named(name))
    fixed = now | then | _NEVER_TAKEN
    config = _taking(config, stored, "", fixed | _BUDGETS if fixed & _BUDGETS else fixed, None)
    # A key that either start has left open may be left open at the next.
    return config.as_written(now & (then | _UNLEARNED))


def with_stored_defaults(config: C, stored: Mapping[str, Any], prefix: str, vouch: Vouch) -> C:
    """`config` with the stored value of each key that the user left open. `vouch` may refuse one that names code."""
    return _taking(config, stored, prefix, {prefix + key for key in config.written()}, vouch)


def _taking(config: C, stored: Mapping[str, Any], prefix: str, fixed: Container[str], vouch: Vouch | None) -> C:
    """The run may be someone else's, so without `vouch` no value is taken that names code."""
    values = {}
    for name in config.scope() if not isinstance(config, AutoAgent) else ():
        key, part = prefix + name, getattr(config, name)
        was = stored.get(name, VALUES_BEFORE.get(key, ...))
        if isinstance(part, Config) and isinstance(was, dict):
            if not isinstance(part, Target) and (key != "agent" or was["name"] == part.to_dict()["name"]):
                values[name] = _taking(part, was, f"{key}.", fixed, vouch)
        elif was is not ... and key not in fixed and not _same(was, as_plain_data(part)) and not _is_live(was):
            code = config.code_named(name, was)
            if vouch:
                for path in code:
                    vouch(name, path)
            if vouch or not code:
                values[name] = was
    return config.with_defaults(**values)


def _is_live(value: Any) -> bool:
    """Whether it stands for a Python object anywhere, which no file can bring back."""
    if isinstance(value, dict):
        return "live" in value or any(map(_is_live, value.values()))
    return isinstance(value, list) and any(map(_is_live, value))
