"""Keeping passwords and keys out of everything that is written or sent, and finding them again in variables."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from border_jax.errors import ConfigError

HIDDEN = "***"
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)}")
_PASSWORD = r"pass(?:word|wd|phrase|code)|pwd|(?<=db_)pass"
_KEY = r"(?:api|access|secret|private|licen[sc]e|auth|account|subscription|signing)[-_ ]?keys?"
_TOKEN = r"(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!stop_)(?<!mask_)token"  # Those of a vocabulary are no secrets.
_SECRET = rf"{_PASSWORD}|{_KEY}|{_TOKEN}|secret|credentials?|authorization|(?<![a-z])auth"
# People leave @, / and quotes in passwords unescaped. What follows a colon is a port only if it is all digits.
_IN_URI = re.compile(r"""(://[^\s:/]*:)(?!\d+(?:[/?#\s]|$))(\S+)(?=@)""")
# A value is in quotes or braces, or goes on to the next semicolon, or else to the next separator of any kind.
_VALUE = r"""'(?:\\.|[^'\\])+'|"[^"]+"|\{(?:}}|[^}])+}|[^;=\n]+(?=;)|[^&;\s'")]*[^&;\s'",)]"""
_AFTER_ITS_NAME = re.compile(rf"""(?i)((?:{_SECRET}|(?<=[?&])key) ?= ?)({_VALUE})""")
_IN_A_PRINTED_DICT = re.compile(rf"""(?i)((?:{_SECRET})['"]?(?:: |=)['"])([^'"]+)""")
_SHORTEST_TO_SCRUB, _SHORTEST_PIN = 4, 6
_in_use: set[str] = set()  # The secrets that this process has handed to users' code, which may quote them in an error.


def is_secret(name: Any, value: Any) -> bool:
    """Whether a value under that key is one. A short one is only under a password's name, unlike in `token: X`."""
    if type(value) not in (str, int) or str(value).lower() in ("", "none"):
        return False
    is_long = value == HIDDEN or len(str(value)) >= (_SHORTEST_TO_SCRUB if isinstance(value, str) else _SHORTEST_PIN)
    return bool(re.search(rf"(?i)(?:{_SECRET if is_long else _PASSWORD})$", str(name)))


def without_secrets(data: Any, keeps_variables: bool = True, name: Any = "") -> Any:
    """A copy of plain data in which each secret is `***`: a value under a secret's name, or a password within text.

    A `${VARIABLE}` in a secret's place is no secret, and stays unless `keeps_variables` is false.
    """

    def hidden(secret: Any) -> str:
        return secret if keeps_variables and _VARIABLE.fullmatch(str(secret)) else HIDDEN

    if isinstance(data, Mapping):
        return {key: without_secrets(value, keeps_variables, _inner(name, key)) for key, value in data.items()}
    if isinstance(data, list):
        return [without_secrets(value, keeps_variables, name) for value in data]
    if is_secret(name, data):
        return hidden(data)
    for pattern in (_IN_URI, _AFTER_ITS_NAME) if isinstance(data, str) else ():
        data = pattern.sub(lambda found: found[1] + hidden(found[2]), data)
    return data


def _inner(outer: Any, key: Any) -> Any:
    """The name that counts for an entry. All text under `credentials` is secret, whatever its own key."""
    return outer if is_secret(outer, "text") and not is_secret(key, "text") else key


def scrubbed(message: str) -> str:
    """A message without the secrets that it may quote."""
    for secret in sorted(_in_use, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, message)
    return _IN_A_PRINTED_DICT.sub(rf"\1{HIDDEN}", without_secrets(message))


def with_secrets(data: Any, path: tuple[Any, ...] = (), name: Any = "") -> Any:
    """Keyword arguments as users' code gets them.

    `${NAME}` as a whole value, or as a password within text, is that environment variable. A value that was stored
    with `***` is the variable `BORDER_JAX_<its key>`.
    """
    if type(data) is dict:
        return {key: with_secrets(value, (*path, key), _inner(name, key)) for key, value in data.items()}
    if type(data) is list:
        return [with_secrets(value, (*path, index), name) for index, value in enumerate(data)]
    if not isinstance(data, str | int):
        return data
    key = ".".join(map(str, ("kwargs", *path)))
    if isinstance(data, str):
        if (HIDDEN in data and HIDDEN in _passwords_in(data)) or (data == HIDDEN and is_secret(name, data)):
            variable = re.sub(r"\W", "_", "_".join(map(str, ("BORDER_JAX", *path))), flags=re.ASCII).upper()
            data = _variable(variable, "is a secret, which was not stored", key)
        for found in [data, *_passwords_in(data)]:
            if wanted := _VARIABLE.fullmatch(found):
                data = data.replace(found, _variable(wanted[1], f"is read from {found}", key))
    secrets = [str(data)] if is_secret(name, data) else [own.strip("'\"{}") for own in _passwords_in(str(data))]
    _in_use.update(secret for secret in secrets if len(secret) >= _SHORTEST_TO_SCRUB)
    return data


def _passwords_in(text: str) -> list[str]:
    return [found[2] for pattern in (_IN_URI, _AFTER_ITS_NAME) for found in pattern.finditer(text)]


def _variable(name: str, problem: str, key: str) -> str:
    if name not in os.environ:
        raise ConfigError(f"{problem}; set the environment variable {name}", key)
    return os.environ[name]


def foreign_variables(data: Any) -> Iterator[str]:
    """Yield each `${VARIABLE}` that `with_secrets` would read, and whose name does not say that it is meant for us."""
    if isinstance(data, Mapping | list):
        for value in data.values() if isinstance(data, Mapping) else data:
            yield from foreign_variables(value)
    elif isinstance(data, str):
        wanted = filter(None, map(_VARIABLE.fullmatch, [data, *_passwords_in(data)]))
        yield from (found[0] for found in wanted if not found[1].startswith("BORDER_JAX_"))


def hidden_keys(data: Any, key: str = "") -> Iterator[str]:
    """Yield the dotted keys of a stored config whose values were left out, whole or in part."""
    if isinstance(data, Mapping | list):
        for name, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from hidden_keys(value, f"{key}.{name}" if key else str(name))
    elif isinstance(data, str) and HIDDEN in [data, *_passwords_in(data)]:
        yield key


def refuse_hidden_passwords(data: Any, key: str = "") -> None:
    """Raise if a stored config has a URI without its password, outside the `kwargs` that `with_secrets` fills in."""
    if isinstance(data, Mapping | list):
        for name, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            if str(name).lower() not in ("kwargs", "tags"):
                refuse_hidden_passwords(value, f"{key}.{name}" if key else str(name))
    elif isinstance(data, str) and HIDDEN in _passwords_in(data):
        raise ConfigError(f"the password of {data} was not stored; give that key again, as an override", key)
