"""A short search for the best fixed action."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import product

import numpy as np

from border_jax.analysis.statistics import mean_interval
from border_jax.core.keys import Stream
from border_jax.core.types import ENDED, RETURN
from border_jax.envs.step_count import OutOfSteps
from border_jax.judging.costs import Limits, excess, totals_in
from border_jax.judging.evaluator import Evaluator
from border_jax.judging.simple_rules import Constant
from border_jax.spaces import ActionSpec, Spec

_MOST_LISTED, _DIAGONAL = 16, (0.5, 0.25, 0.75, 0.0, 1.0)
_STRIDES = tuple(0.5**power for power in range(3, 8))
_MOST_TRIED, _MOST_EPISODES = 40, 10
_BELOW_ANY_RETURN = -1e60
_OTHER_EPISODES = 0x5EA2C4  # A search changes the seed by this, so that it never meets the episodes of a test.

Returns = Callable[[np.ndarray], np.ndarray]  # From an action to its returns, on the same episodes for every action.


def best_fixed_action(space: ActionSpec, returns_of: Returns, usual: np.ndarray | None = None) -> np.ndarray:
    """Try every choice if they are few, and otherwise a few actions, and then ever closer neighbours of the best.

    Args:
        space: The actions.
        returns_of: Scores an action. It ends the search by raising `OutOfSteps`.
        usual: What the policy that is being judged mostly does. It is kept unless another action is clearly better,
            or a policy that is nearly constant could beat a rival that only had luck in the search.
    """
    tried: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def mean_return(action: np.ndarray) -> float:
        if action.tobytes() not in tried:
            if len(tried) == _MOST_TRIED:
                raise OutOfSteps
            tried[action.tobytes()] = action, returns_of(action)
        return float(tried[action.tobytes()][1].mean())

    def at(place: np.ndarray) -> float:
        return mean_return(_action_at(space, place))

    with suppress(OutOfSteps):
        if usual is not None:
            mean_return(usual)
        place = max(_first_places(space), key=at)
        for stride in _STRIDES:
            place = max([place, *_neighbours(place, stride)], key=at)
    if not tried:
        return _action_at(space, next(_first_places(space))) if usual is None else usual
    action, returns = max(tried.values(), key=lambda found: found[1].mean())
    if usual is None:
        return action
    lead = mean_interval(returns - tried[usual.tobytes()][1])
    return action if (lead.low if lead.bounds else lead.center) > 0 else usual


def search_in_env(
    like: Evaluator, spec: Spec, seed: int, usual: np.ndarray | None, most_steps: float = math.inf, length: float = 1
) -> Constant:
    """Search in that evaluator's env, within so many steps. `length` is that of a usual episode."""
    n_actions = len(list(_first_places(spec.action))) + (0 if _is_listed(spec.action) else 2 * len(_STRIDES))
    n_episodes = int(np.clip(most_steps / (n_actions * length), 1, _MOST_EPISODES))
    last_step = like.steps.taken + most_steps

    def returns_of(action: np.ndarray) -> np.ndarray:
        if (left := last_step - own.steps.taken) < own.envs_to_play(n_episodes, 1) * length:
            raise OutOfSteps
        rows = own.play(Constant(spec, action).player, spec, [seed ^ _OTHER_EPISODES], Stream.TEST, most_steps=left)[0]
        if len(rows) < n_episodes or (own.steps.taken >= last_step and not rows[:, ENDED].all()):
            raise OutOfSteps
        return within_limits(rows[:, RETURN], totals_in(rows, own.env, spec.limits), spec.limits)

    with closing(like.with_episodes(n_episodes)) as own:
        return Constant(spec, best_fixed_action(spec.action, returns_of, usual))


def within_limits(returns: np.ndarray, totals: np.ndarray, limits: Limits) -> np.ndarray:
    """Return scores by which an action that keeps the limits comes first, and then one that is closer to them."""
    over = float(excess(totals.mean(0), limits))
    return np.full(len(returns), _BELOW_ANY_RETURN * (1 + over)) if over else returns


def _action_at(space: ActionSpec, place: np.ndarray) -> np.ndarray:
    """A place has a share of the range for each dimension of the action, of whatever kind."""
    return np.asarray(space.from_uniform(np.clip(place, 0, 1 - 1e-6)), space.zeros().dtype)


def _is_listed(space: ActionSpec) -> bool:
    return bool(space.discrete and not space.n_continuous and math.prod(space.discrete.counts) <= _MOST_LISTED)


def _first_places(space: ActionSpec) -> Iterator[np.ndarray]:
    shape, counts = space.zeros().shape, space.discrete.counts if space.discrete else ()
    if not counts or math.prod(counts) > _MOST_LISTED:
        yield from (np.full(shape, share) for share in _DIAGONAL)
        return
    for choices in product(*((np.arange(count) + 0.5) / count for count in counts)):
        yield np.reshape([*choices, *[0.5] * space.n_continuous], shape)
    yield from (np.full(shape, share) for share in _DIAGONAL[1:] if space.n_continuous)


def _neighbours(place: np.ndarray, stride: float) -> Iterator[np.ndarray]:
    for direction in np.eye(place.size).reshape(-1, *place.shape):
        yield from (np.clip(place + sign * stride * direction, 0, 1) for sign in (-1, 1))
