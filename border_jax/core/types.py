"""The values that pass between the parts. All are pytrees."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

Array = jax.Array
Key = jax.Array
PyTree = Any
Observation = Any  # It is an array, or a dict of arrays where images come with anything else.
Reduce = Callable[..., PyTree]  # `reduce(tree)` is the mean over devices, and `reduce(tree, jax.lax.pmax)` the maximum.

# The columns of `Step.episode`. From INFO on, there is one for each of the env's `episode_figures`.
ENDED, RETURN, LENGTH, INFO = range(4)


class Position(NamedTuple):
    vector_steps: int = 0  # In a vector step, all `num_envs` environments move together.
    opt_steps: int = 0


Extras = dict[str, Any]  # These are the arrays that parts of a run have declared, by name.
_NONE: Extras = {}


class Step(NamedTuple):
    """What happened in one step of each environment."""

    obs: Observation
    action: Array  # Agents see an index from 0, or a number within [-1, 1].
    reward: Array
    next_obs: Observation  # This is the true successor, also where the environment was then reset.
    terminated: Array  # Nothing follows `next_obs`; a time limit does not count.
    first: Array  # `obs` came from a reset.
    # Where an episode ended, it holds 1, the return, the length and those figures. Elsewhere it is zeros.
    episode: Array
    extras: Extras = _NONE


class Transition(NamedTuple):
    """What replay keeps of a step."""

    obs: Observation
    action: Array
    reward: Array
    next_obs: Observation
    terminated: Array
    first: Array
    extras: Extras = _NONE


class Batch(NamedTuple):
    """What an agent learns from. The value of `obs` is `reward + discount * value(next_obs)`.

    Attributes:
        obs: The observations, ready for a network.
        action: The actions, as an index from 0 or a number within [-1, 1].
        reward: The discounted sum of the rewards of up to `n_step` steps.
        next_obs: The observations after those steps.
        discount: Gamma to the power of the number of those steps, or 0 after a terminal one.
        weight: The importance weights of prioritized replay, or else ones.
        extras: The arrays that parts of the run have declared, by name.
    """

    obs: Observation
    action: Array
    reward: Array
    next_obs: Observation
    discount: Array
    weight: Array
    extras: Extras = _NONE


class UpdateInfo(NamedTuple):
    """What an update reports.

    Attributes:
        metrics: Scalars, each of which is recorded under its name.
        td_error: The error of each sample. Prioritized replay needs it.
        extras: Arrays for the transforms, which are not recorded. A `loss_critic` here comes before that of `metrics`.
    """

    metrics: dict[str, Array]
    td_error: Array | None = None
    extras: Extras = _NONE
