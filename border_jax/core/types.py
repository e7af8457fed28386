"""The values that pass between the parts. All are pytrees."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import jax
from jax.tree_util import GetAttrKey

Array = jax.Array
Key = jax.Array
PyTree = Any
Observation = Any  # an array, or a dict of arrays where images come with anything else
Reduce = Callable[..., PyTree]  # reduce(tree) is the mean over devices; reduce(tree, jax.lax.pmax) the maximum

# The columns of `Step.episode`. From INFO on, there is one for each of the env's `info_keys`.
ENDED, RETURN, LENGTH, INFO = range(4)


class Position(NamedTuple):
    vector_steps: int = 0  # steps of all `num_envs` environments together
    opt_steps: int = 0


class _Open:
    """Gives a named tuple `extras`, the arrays that parts of a run have declared. It unpacks as it does without."""

    extras: Any = MappingProxyType({})

    def __init__(self, *fields: Any, extras: Mapping[str, Any] | None = None, **named: Any) -> None:
        self.extras = dict(extras or {})

    def __new__(cls, *fields: Any, extras: Mapping[str, Any] | None = None, **named: Any) -> Self:
        return super().__new__(cls, *fields, **named)

    def __init_subclass__(cls: Any) -> None:
        names = (*cls._fields, "extras")
        keys = list(map(GetAttrKey, names))
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda record: (list(zip(keys, (*record, dict(record.extras)), strict=True)), None),
            lambda _, children: cls(**dict(zip(names, children, strict=True))),
        )

    def _replace(self: Any, **changes: Any) -> Any:
        return type(self)(**(self._asdict() | {"extras": self.extras} | changes))


class _Step(NamedTuple):
    obs: Observation
    action: Array  # as agents see it: an index from 0, or within [-1, 1]
    reward: Array
    next_obs: Observation  # the true successor, also where the environment was then reset
    terminated: Array  # nothing follows `next_obs`; a time limit does not count
    first: Array  # `obs` came from a reset
    episode: Array  # 1, the return, the length and the `info_keys` where an episode ended; zeros elsewhere


class _Transition(NamedTuple):
    obs: Observation
    action: Array
    reward: Array
    next_obs: Observation
    terminated: Array
    first: Array


class _Batch(NamedTuple):
    obs: Observation
    action: Array
    reward: Array  # the discounted sum over up to `n_step` steps
    next_obs: Observation
    discount: Array  # gamma to the number of those steps, or 0 after a terminal one
    weight: Array  # importance weights of prioritized replay, else ones


class Step(_Open, _Step):
    """What happened in one step of each environment."""


class Transition(_Open, _Transition):
    """What replay keeps of a step."""


class Batch(_Open, _Batch):
    """What an agent learns from. The value of `obs` is `reward + discount * value(next_obs)`."""


class _UpdateInfo(NamedTuple):
    metrics: dict[str, Array]  # scalars, recorded under these names
    td_error: Array | None = None  # one per sample; prioritized replay needs it


class UpdateInfo(_Open, _UpdateInfo):
    """What an update reports. With a shared encoder, its `extras` carry the gradient for that."""
