"""The spaces of a dataset that comes with no env."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from border_jax.config.data import ActionSpaceConfig
from border_jax.datasets.columns import Columns, slices
from border_jax.errors import ConfigError
from border_jax.spaces import ActionSpec, CompositeActions, ContinuousActions, Field, ObservationSpec, Spec

FEW_CHOICES = 20  # Up to so many different whole numbers are discrete actions, rather than a quantity.
_MAX_INFERRED_ACTIONS = 65_536


def infer_spec(
    columns: Columns, given: ActionSpaceConfig | None, parser_version: int, earlier: ActionSpec | None = None
) -> Spec:
    """Return the spaces that the arrays show. The actions are an `earlier` run's, if all of them lie within those."""
    observation = ObservationSpec.of(_space(columns, "observations", _observation_space))
    if parser_version > 2:
        wide = ((field, columns["/".join(["observations", *map(str, field.path)])]) for field in observation.fields)
        fields = (field.around(x) if x.itemsize > 4 and len(x) and np.isfinite(x).all() else field for field, x in wide)
        observation = replace(observation, fields=tuple(fields))
    if given:
        action = ActionSpec.of(given_space(given, columns.checked("actions")[0].size))
    else:
        action = ActionSpec.of(_space(columns, "actions", _action_space))
        action = _in_whole_numbers(action, columns) if parser_version > 3 else action
        if earlier and not action.fits(earlier) and _lie_within(earlier, columns):
            action = _with_whole_of(earlier, action)
    if "action_masks" not in columns.names or parser_version == 1:
        return Spec(observation, action)
    if not given and action.kind == "discrete" and not getattr(action, "start", 0):
        # A mask knows of actions that were never taken.
        action = ActionSpec.of(spaces.Discrete(max(action.size, columns.checked("action_masks")[0].size)))
    return with_masks(Spec(observation, action))


def with_masks(spec: Spec) -> Spec:
    if not spec.action.discrete:
        raise ConfigError(f"has 'action_masks', which need discrete actions, not {spec.action}")
    return replace(spec, observation=replace(spec.observation, mask=Field((), (spec.discrete.size,), "uint8")))


def given_space(given: ActionSpaceConfig, width: int) -> spaces.Space[Any]:
    if given.discrete is not None:
        counts: Any = given.discrete
        if isinstance(counts, tuple) and not all(type(count) is int and count > 0 for count in counts):
            raise ConfigError("lists values, which only a table's actions can have", "action_space.discrete")
        return spaces.MultiDiscrete(list(counts)) if isinstance(counts, tuple) else spaces.Discrete(counts)
    try:
        low, high = (np.broadcast_to(np.float32(bound), width).copy() for bound in (given.low, given.high))  # type: ignore[arg-type]
        return spaces.Box(low, high)
    except ValueError as error:
        raise ConfigError(
            f"should have low <= high, for each of the {width} dimensions of the actions", "action_space"
        ) from error


def _action_space(columns: Columns, key: str) -> spaces.Space[Any]:
    actions = columns.checked(key)
    if actions.dtype.kind != "f" and actions.size == len(actions):
        start = min(0, int(actions.min()))
        if int(actions.max()) - start >= _MAX_INFERRED_ACTIONS:
            raise ConfigError(
                f"{key!r} reach {actions.max():.0f}, too many discrete choices; store them as floats, or give "
                "dataset.action_space a low and a high"
            )
        return spaces.Discrete(int(actions.max()) - start + 1, start=start)
    if "/" in key:
        return spaces.Box(np.asarray(actions.min(0), np.float32), np.asarray(actions.max(0), np.float32))
    bound = np.maximum(np.atleast_1d(np.abs(actions.astype(np.float32)).max(0)), 1).astype(np.float32)
    return spaces.Box(-bound, bound)


def _lie_within(space: ActionSpec, columns: Columns) -> bool:
    if isinstance(space, CompositeActions) or "actions" not in columns.names:
        return False
    actions = columns.checked("actions")
    if actions[0].size != space.zeros().size:
        return False
    each = (space.from_env(actions[rows].astype(np.float32)) for rows in slices(actions))
    return not any(space.outside(seen, may_clip=False).any() for seen in each)


def _with_whole_of(space: ActionSpec, inferred: ActionSpec) -> ActionSpec:
    """An earlier run's continuous actions are rounded only where this dataset has whole numbers too."""
    if isinstance(space, ContinuousActions) and isinstance(inferred, ContinuousActions):
        return replace(space, whole=inferred.whole if space.whole else ())
    return space


def _in_whole_numbers(space: ActionSpec, columns: Columns, key: str = "actions") -> ActionSpec:
    """The space, changed so that it answers with whole numbers wherever the dataset has nothing else."""
    if isinstance(space, CompositeActions):
        members = (_in_whole_numbers(part, columns, f"{key}/{name}") for name, part in space.parts.items())
        return CompositeActions.of_parts(dict(zip(space.paths, members, strict=True)))
    if not isinstance(space, ContinuousActions):
        return space
    actions = columns.checked(key)
    least, largest = (np.reshape(extreme(actions, 0), space.shape) for extreme in (np.min, np.max))
    if actions.dtype == bool:
        return ActionSpec.of(spaces.MultiBinary(space.shape))
    if actions.dtype.kind != "f":
        least, largest = least.astype(np.int64), largest.astype(np.int64)
        if (largest - least).max() < FEW_CHOICES:
            return ActionSpec.of(spaces.MultiDiscrete(largest - least + 1, start=least))
        return ActionSpec.of(spaces.Box(least, largest, dtype=np.int64))
    whole = np.all([(actions[rows] % 1 == 0).all(0) for rows in slices(actions)], 0).ravel()
    whole &= (least < largest).ravel()  # One value alone does not show that only whole ones are possible.
    low, high = (
        np.where(whole, *pair).tolist() for pair in ((least.ravel(), space.low), (largest.ravel(), space.high))
    )
    return replace(space, low=tuple(low), high=tuple(high)).rounding(whole.tolist())


def _observation_space(columns: Columns, key: str) -> spaces.Space[Any]:
    column = columns[key]
    if column.dtype == np.uint8:
        return spaces.Box(0, 255, column.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, column.shape[1:])


def _space(columns: Columns, key: str, of_column: Any) -> spaces.Space[Any]:
    parts = {name.removeprefix(f"{key}/").split("/")[0] for name in columns.names if name.startswith(f"{key}/")}
    if not parts:
        return of_column(columns, key)
    if parts == set(map(str, range(len(parts)))):
        return spaces.Tuple(_space(columns, f"{key}/{index}", of_column) for index in range(len(parts)))
    return spaces.Dict({part: _space(columns, f"{key}/{part}", of_column) for part in sorted(parts)})
