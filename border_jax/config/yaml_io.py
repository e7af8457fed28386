"""YAML as people write it: `1e-3` is a number, a repeated key is a mistake, and size is bounded."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from border_jax.errors import ConfigError

MAX_BYTES = 128 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_CHARACTERS = 1_000_000

# YAML 1.1 reads `1e-3` as text, `010` as 8, `1:30` as 90 and `2024-01-01` as a date.
_INT = re.compile(r"[-+]?(?:[0-9][0-9_]*|0x[0-9a-fA-F]+)$")
_FLOAT = re.compile(
    r"[-+]?(?:[0-9][0-9_]*+\.?[0-9_]*+|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?$|[-+]?\.(?:inf|Inf|INF|nan|NaN|NAN)$"
)
THREE_ZEROS = re.compile(r"[-+]?[0-9_]+\.000")
_TAG = "tag:yaml.org,2002:"


class ThreeZeros(float):
    """Written as `100.000`, which in much of the world is a hundred thousand."""


class _Loader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ConfigError(f"nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_int(self, node: yaml.ScalarNode) -> int:
        return int(node.value.replace("_", ""), 16 if "0x" in node.value else 10)

    def construct_float(self, node: yaml.ScalarNode) -> float:
        number = self.construct_yaml_float(node)
        return ThreeZeros(number) if number and THREE_ZEROS.fullmatch(node.value) else number


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.yaml_implicit_resolvers = {
    first: [rule for rule in rules if rule[0].removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_constructor(_TAG + "int", _Loader.construct_int)
_Loader.add_constructor(_TAG + "float", _Loader.construct_float)
# The dumper keeps the 1.1 rules too, so that it quotes text which either reader would take for a number.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_TAG + "int", _INT, list("-+0123456789"))
    _side.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))
    # Otherwise `model_dir: None` would name a folder.
    _side.add_implicit_resolver(_TAG + "null", re.compile("None$"), ["N"])


def _expanded(node: yaml.Node, depth: int = 1) -> Iterator[yaml.Node]:
    """Every node, once for each alias that leads to it."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"its aliases nest more than {MAX_DEPTH} levels deep")
    yield node
    if isinstance(node, yaml.CollectionNode):
        for entry in node.value:
            for child in entry if isinstance(entry, tuple) else (entry,):
                yield from _expanded(child, depth + 1)


def _check(root: yaml.Node) -> None:
    characters = 0
    for count, node in enumerate(_expanded(root)):
        characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if count >= MAX_VALUES or characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise ConfigError(f"holds more than {limits} once its aliases are expanded")
        if isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, _ in node.value:
                name, line = key.value, key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise ConfigError(f"the key on line {line} should be a name, not a list or a mapping")
                if name in lines:
                    raise ConfigError(f"duplicate key {name!r} on lines {lines[name]} and {line}; keep one")
                lines[name] = line


def _hint(mark: Any) -> str:
    """The usual culprits are invisible, and the parser may stumble only some lines later."""
    lines = (mark.buffer or "").splitlines()[: mark.line + 1] if mark else []
    for number, line in enumerate(lines, 1):
        if "\xa0" in line.partition("#")[0]:
            return f"; replace the no-break space on line {number} with a plain one"
    return "; use spaces, not tabs" if lines and "\t" in lines[-1] else ""


def parse_yaml(source: str | bytes) -> Any:
    try:
        loader = _Loader(source)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root)
        return loader.construct_document(root)
    except ConfigError:
        raise
    except yaml.MarkedYAMLError as error:
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise ConfigError(f"invalid YAML{where}: {cause}{_hint(error.problem_mark)}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"unreadable at byte {error.position} ({error.reason}); save it as UTF-8") from None
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise ConfigError(f"invalid YAML: a value is too long, or does not fit its !!tag ({error})") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a file. Errors leave naming the file to the caller."""
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    if len(source) > MAX_BYTES:
        raise ConfigError(f"larger than {MAX_BYTES // 1024} KiB, the limit for a config")
    data = parse_yaml(source)
    if not isinstance(data, dict):
        raise ConfigError("is empty" if data is None else "expected lines of `key: value`")
    return data


def format_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
