"""Between nested values and flat ones, under dotted keys or paths."""

from collections.abc import Container, Iterator, Mapping
from typing import Any


def flatten(config: Mapping[str, Any], without: Container[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Leaves out the keys in `without`, and all that is under them. An empty mapping is a value."""
    for name, value in config.items():
        if (key := f"{prefix}{name}") in without:
            continue
        if isinstance(value, Mapping) and value:
            yield from flatten(value, without, f"{key}.")
        else:
            yield key, value


def dotted_keys(data: Any, prefix: str = "") -> set[str]:
    """Return the dotted keys in lower case, with the sections that hold them."""
    keys = {f"{prefix}{str(name).lower()}": value for name, value in data.items()} if isinstance(data, Mapping) else {}
    return set(keys).union(*(dotted_keys(value, f"{key}.") for key, value in keys.items()))


def nested(by_path: Mapping[tuple[Any, ...], Any]) -> Any:
    """Values by their path, as dicts. A level whose keys count from 0 is a tuple."""
    if () in by_path:
        return by_path[()]
    steps = dict.fromkeys(path[0] for path in by_path)
    children = {step: nested({path[1:]: x for path, x in by_path.items() if path[0] == step}) for step in steps}
    return tuple(children.values()) if list(steps) == list(range(len(steps))) else children
