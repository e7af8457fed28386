"""Changing a config by dotted keys."""

from collections.abc import Iterable, Mapping
from typing import Any

from border_jax.config.yaml_io import MAX_DEPTH, parse_yaml
from border_jax.errors import ConfigError

# What a bare string under these keys stands for, as in `agent: dqn`.
_SHORTHANDS = {"env": "id", "agent": "name", "dataset": "path", "init_from": "run"} | dict.fromkeys(
    ("network", "critic_network", "encoder", "optimizer", "goal_fn"), "target"
)


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` arguments, with YAML values. The last one for a key wins."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise ConfigError(f"the override {argument!r} should be KEY=VALUE, such as agent.gamma=0.9")
        if key.strip().lower() == "seed" and not text.strip():
            raise ConfigError("is empty, as an unset shell variable leaves it; give a number", "seed")
        overrides.pop(key.strip(), None)
        try:
            overrides[key.strip()] = parse_yaml(text)
        except ConfigError as error:
            raise error.under(key) from None
    return overrides


def apply_overrides(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `data` with the overrides applied. A mapping merges into the mapping that it meets."""
    for key, value in overrides.items():
        path = key.split(".")
        if len(path) > MAX_DEPTH or not all(path):
            raise ConfigError(f"an override's key has 1 to {MAX_DEPTH} dotted parts, none empty", key[:80])
        for part in reversed(path):
            value = {part: value}
        data = _merge(data, value)
    return dict(data)


def _merge(old: Any, new: Any) -> Any:
    if hasattr(old, "to_dict") and isinstance(new, Mapping):
        old = old.to_dict()
    if not (isinstance(old, Mapping) and isinstance(new, Mapping) and new):
        return new
    merged = dict(old)
    spelling = {str(key).lower(): key for key in old}
    for key, value in new.items():
        key = key if key in old else spelling.get(str(key).lower(), key)
        current, shorthand = old.get(key), _SHORTHANDS.get(str(key).lower())
        merged[key] = _merge({shorthand: current} if shorthand and isinstance(current, str) else current, value)
    return merged
