"""Converting a field's value to its annotated type, and saying in plain words why that fails."""

import functools
import reprlib
import typing
from typing import Any, Literal

import pydantic

from border_jax.config.yaml_io import THREE_ZEROS, ThreeZeros
from border_jax.errors import ConfigError

# Our words for Pydantic's kinds of error.
_LIMITS = {
    "greater_than_equal": "{ge} or more",
    "greater_than": "more than {gt}",
    "less_than_equal": "{le} or less",
    "less_than": "less than {lt}",
}
_WISHES = {
    **_LIMITS,
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float", "int_parsing_size"), "an integer"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    "string_type": "text (put it in quotes)",
    "string_too_short": "some text",
    "tuple_type": "a list in [brackets]",
    "dict_type": "keys and values",
    "missing": "a longer list",
    "too_long": "a list of {max_length}",
}


@functools.cache
def _annotations(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls, include_extras=True)


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation)


def _words(annotation: Any) -> dict[str, str]:
    """The words that an annotation admits, by their lower case."""
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return {word.lower(): word for word in arguments if isinstance(word, str)}
    return {key: word for argument in arguments for key, word in _words(argument).items()}


def _has_bool(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, tuple | list) and any(map(_has_bool, value)))


def convert_field(cls: type, name: str, value: Any) -> Any:
    annotation = _annotations(cls)[name]
    if isinstance(value, str):
        value = _words(annotation).get(value.strip().lower(), value)
    try:
        converted = _adapter(annotation).validate_python(value)
    except pydantic.ValidationError as error:
        raise _explain(error, value) from None
    if _has_bool(value) and not _has_bool(converted):
        raise ConfigError(f"should be a number, got {reprlib.repr(value)}")
    _refuse_three_zeros(value, converted)
    return converted


def _refuse_three_zeros(value: Any, converted: Any) -> None:
    if isinstance(value, list) and isinstance(converted, tuple):
        for pair in zip(value, converted, strict=True):
            _refuse_three_zeros(*pair)
    three_zeros = isinstance(value, ThreeZeros) or (isinstance(value, str) and THREE_ZEROS.fullmatch(value.strip()))
    if three_zeros and converted and isinstance(converted, int):
        raise ConfigError(f"{converted}.000 is ambiguous; write {converted} or {converted}_000")


def _explain(error: pydantic.ValidationError, value: Any) -> ConfigError:
    """One message out of the complaints of each alternative of a type."""
    details = error.errors()
    for detail in details:
        inner = detail.get("ctx", {}).get("error")
        if isinstance(inner, ConfigError) and (inner.key or len(details) == 1):
            return inner.under(".".join(str(index) for index in detail["loc"] if isinstance(index, int)))
    # The alternative that got furthest is the one that was meant: inside a list, or past the type to its limits.
    details = [detail for detail in details if detail["type"] != "value_error"]
    in_list = [detail for detail in details if any(isinstance(index, int) for index in detail["loc"])]
    details = in_list or [detail for detail in details if detail["type"] in _LIMITS] or details
    wishes = [
        _WISHES.get(detail["type"], "").format_map(detail.get("ctx", {}))
        or detail["msg"].removeprefix("Input should be ")
        for detail in details
    ]
    subject = "each entry should" if in_list and details[0]["type"] != "missing" else "should"
    return ConfigError(f"{subject} be {' or '.join(dict.fromkeys(wishes))}, got {reprlib.repr(value)}")
