"""The spaces of a dataset that comes with no env."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from border_jax.config.data import ActionSpaceConfig
from border_jax.datasets.columns import Columns
from border_jax.errors import ConfigError
from border_jax.spaces import ActionSpec, ChoiceActions, Field, ObservationSpec, Spec

_MAX_INFERRED_ACTIONS = 65_536


def infer_spec(columns: Columns, given: ActionSpaceConfig | None, is_table: bool, with_masks: bool) -> Spec:
    observation, actions = ObservationSpec.of(_observation_space(columns, "observations")), columns.checked("actions")
    if columns.action_names:
        action: Any = ActionSpec.of(spaces.Discrete(len(columns.action_names)))
        action = replace(action, names=columns.action_names)
    else:
        action = ActionSpec.of(_given_space(given, actions) if given else _action_space(actions, is_table))
    if "action_masks" in columns.names and with_masks:
        if not isinstance(action, ChoiceActions):
            raise ConfigError(f"has 'action_masks', which need discrete actions, not {action}")
        if not (given or columns.action_names) and actions.min() >= 0:  # a mask knows of actions that were never taken
            action = ActionSpec.of(spaces.Discrete(max(action.size, columns.checked("action_masks")[0].size)))
        observation = replace(observation, mask=Field((), (action.size,), "uint8"))
    return Spec(observation, action)


def _given_space(given: ActionSpaceConfig, actions: np.ndarray) -> spaces.Space[Any]:
    if given.discrete is not None:
        counts: Any = given.discrete
        if isinstance(counts, tuple) and isinstance(counts[0], str):
            raise ConfigError("has names, which only a table's actions can have", "action_space.discrete")
        return spaces.MultiDiscrete(list(counts)) if isinstance(counts, tuple) else spaces.Discrete(counts)
    try:
        low, high = (np.broadcast_to(np.float32(bound), actions[0].size).copy() for bound in (given.low, given.high))  # type: ignore[arg-type]
        return spaces.Box(low, high)
    except ValueError as error:
        problem = f"should have low <= high, for each of the {actions[0].size} dimensions of the actions"
        raise ConfigError(problem, "action_space") from error


def _action_space(actions: np.ndarray, is_table: bool) -> spaces.Space[Any]:
    whole = (actions // 1 == actions).all() if is_table else actions.dtype.kind != "f"
    if whole and actions.size == len(actions):
        start = min(0, int(actions.min()))
        if int(actions.max()) - start >= _MAX_INFERRED_ACTIONS:
            raise ConfigError(
                f"'actions' reach {actions.max():.0f}, too many discrete choices; store them as floats, or give "
                "dataset.action_space a low and a high"
            )
        return spaces.Discrete(int(actions.max()) - start + 1, start=start)
    if is_table:  # prices or doses, which are not centred on 0
        return spaces.Box(actions.min(0), actions.max(0))
    bound = np.maximum(np.atleast_1d(np.abs(actions.astype(np.float32)).max(0)), 1).astype(np.float32)
    return spaces.Box(-bound, bound)


def _observation_space(columns: Columns, key: str) -> spaces.Space[Any]:
    parts = {name.removeprefix(f"{key}/").split("/")[0] for name in columns.names if name.startswith(f"{key}/")}
    if not parts:
        column = columns[key]
        if column.dtype == np.uint8:
            return spaces.Box(0, 255, column.shape[1:], np.uint8)
        return spaces.Box(-np.inf, np.inf, column.shape[1:])
    if parts == set(map(str, range(len(parts)))):
        return spaces.Tuple(_observation_space(columns, f"{key}/{index}") for index in range(len(parts)))
    return spaces.Dict({part: _observation_space(columns, f"{key}/{part}") for part in sorted(parts)})
