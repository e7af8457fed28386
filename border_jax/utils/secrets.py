"""Keeping the passwords of URIs out of everything that is written or sent."""

import re
from collections.abc import Mapping
from typing import Any

from border_jax.errors import ConfigError

_HIDDEN = "***"
# People leave @ and / in passwords unescaped. What follows a colon is a port only if it is all digits.
_IN_URI = re.compile(r"""(://[^\s:/@]*:)(?!\d+(?:[/?#\s]|$))[^\s'"]+(?=@)""")
_IN_QUERY = re.compile(r"""(?i)([?&;](?:password|passwd|pwd|secret|(?:access_)?token|api_?key)=)[^&;\s'"]+""")


def without_passwords(data: Any) -> Any:
    """Of text, or of all text in nested plain data."""
    if isinstance(data, str):
        return _IN_QUERY.sub(rf"\1{_HIDDEN}", _IN_URI.sub(rf"\1{_HIDDEN}", data)) if "://" in data else data
    if isinstance(data, Mapping):
        return {key: without_passwords(value) for key, value in data.items()}
    return list(map(without_passwords, data)) if isinstance(data, list) else data


def refuse_hidden_passwords(data: Any, advice: str) -> None:
    if found := re.search(r"""[\w+]+://[^\s'"]*(:\*\*\*@|=\*\*\*)[^\s'"]*""", repr(data)):
        raise ConfigError(f"the password of {found[0]} was not stored; {advice}")
