"""The inputs of a policy as its user thinks of them, and where they lie in a stored observation."""

from typing import Any, NamedTuple

import numpy as np

from border_jax.judging.names import Names
from border_jax.spaces import Field, ObservationSpec
from border_jax.spaces.table import CODES, FLAGS, NUMBERS, Table


class Feature(NamedTuple):
    """One input: a number, a category, or something that is no single axis, such as an image or a date."""

    name: str
    places: dict[str, Any]  # They are its entries of a stored observation, by field.
    offset: float = 0.0
    labels: dict[int, str] | None = None  # They name a category's codes.
    is_one_axis: bool = True

    def values(self, observation: ObservationSpec, obs: Any) -> np.ndarray:
        """Return its number or its code in each of a batch of stored observations, with NaN where it is missing."""
        named = observation.named(obs)
        own, *flags = (np.asarray(named[name])[..., place] for name, place in self.places.items())
        own = own[:, -1] if observation.stack_shape else own
        values = (own.argmax(-1) if own.shape[-1] > 1 else own[:, 0]).astype(np.float64) + self.offset
        return np.where(flags[0][:, 0] != 0, np.nan, values) if flags else values

    def label(self, code: float) -> str:
        """Return the name of a category."""
        return (self.labels or {}).get(int(code), "(other)")


def features_of(names: Names, seen: ObservationSpec) -> list[Feature]:
    """Return the features of the part of the observation that a policy sees."""
    if names.spec.table:
        return _of_table(names.spec.table)
    labels = names.features()
    return [feature for field in seen.fields for feature in _of_field(field, labels[field.name])]


def _of_table(table: Table) -> list[Feature]:
    features, used = [], dict.fromkeys((NUMBERS, FLAGS, CODES), 0)
    for column in table.columns:
        flags = len(column.flag_names())
        sizes = {NUMBERS: column.width * (column.kind == "number"), CODES: column.kind == "category", FLAGS: flags}
        places = {name: slice(used[name], used[name] + size) for name, size in sizes.items() if size}
        used = {name: used[name] + size for name, size in sizes.items()}
        labels = {code: own[0] or "(empty)" for code, own in enumerate(column.spellings)}
        places = {"": places[NUMBERS]} if table.is_plain else places
        is_one_axis = column.kind != "date" and column.width == 1
        features.append(Feature(column.name, places, column.offset, labels if sizes[CODES] else None, is_one_axis))
    return features


def _of_field(field: Field, labels: list[str]) -> list[Feature]:
    if field.image:
        return [Feature(labels[0], {field.name: slice(None)}, is_one_axis=False)]
    sizes = field.categories or (1,) * field.size
    return [
        Feature(
            label,
            {field.name: slice(end - size, end)},
            field.offset[index] if field.offset else 0.0,
            {code: str(code + field.starts[index]) for code in range(size)} if field.categories else None,
        )
        for index, (label, size, end) in enumerate(zip(labels, sizes, np.cumsum(sizes), strict=True))
    ]
