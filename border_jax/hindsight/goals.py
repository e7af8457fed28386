"""Who tells hindsight replay the reward of a goal, and whether that agrees with the env."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.config import EnvConfig, HindsightConfig, Target
from border_jax.config.base import within
from border_jax.config.target import import_object
from border_jax.core.types import Array, Observation
from border_jax.datasets.dataset import Dataset
from border_jax.envs.kinds import open_one
from border_jax.errors import ConfigError
from border_jax.hindsight.relabelling import (
    ACHIEVED,
    DESIRED,
    NO_REWARD_YET,
    GoalReward,
    Hindsight,
    best_rewards,
    goal_field,
    goal_of,
)
from border_jax.spaces import Spec

_METHODS = ("compute_reward", "compute_terminated")
_N_PAIRS, _LEAST_AGREEMENT = 256, 0.995  # float32 may round a pair across a threshold.
_N_EXAMPLES = 8


class _EnvsOwn(NamedTuple):
    goal_reward: GoalReward
    tells_ends: bool
    reads_info: bool


def make_hindsight(
    config: HindsightConfig, env: EnvConfig | None, spec: Spec, data: Dataset | None, clip: float | None, raw: bool
) -> Hindsight:
    """`raw` says that replay holds the env's own rewards, but for the clip."""
    field = goal_field(spec.observation)
    if config.goal_fn is None:
        if not (own := _ask_env(env, spec)):
            raise ConfigError("is required, since there is no env with a compute_reward", "goal_fn")
        known = best_rewards(data.transitions().reward, data.transitions().terminated) if data else NO_REWARD_YET
        return Hindsight(config, own.goal_reward, clip, raw, None if own.tells_ends else np.asarray(known))
    with within("goal_fn"):
        given, goal = config.goal_fn, jax.ShapeDtypeStruct((1, *field.shape), field.cast)
        function = partial(import_object(given.target), **given.kwargs) if isinstance(given, Target) else given
        try:
            jax.eval_shape(goal_reward := _for_each_pair(function), goal, goal)
        except Exception as error:
            wanted = "a JAX function (achieved, desired) -> (reward, terminated) of one pair"
            raise ConfigError(f"should be {wanted}, but failed: {type(error).__name__}: {error}") from error
    return Hindsight(config, goal_reward, clip, raw)


def _for_each_pair(function: Callable[[Array, Array], Any]) -> GoalReward:
    def one_pair(*pair: Array) -> tuple[Array, Array]:
        reward, terminated = function(*(goal if goal.dtype == jnp.int32 else jnp.float32(goal) for goal in pair))
        return jnp.asarray(reward, jnp.float32).reshape(()), jnp.asarray(terminated, bool).reshape(())

    return jax.vmap(one_pair)


def _ask_env(env: EnvConfig | None, spec: Spec) -> _EnvsOwn | None:
    """The methods outlive their env, which would otherwise hold a licence or a window for the whole run."""
    if env is None:
        return None
    with open_one(env) as envs:
        methods, space = list(map(envs.attribute, _METHODS)), envs.observation_space[ACHIEVED]
    if not methods[0]:
        return None
    space.seed(0)
    examples, shape = np.array([space.sample() for _ in range(_N_EXAMPLES)]), goal_field(spec.observation).shape
    others = np.concatenate([examples[:2], examples[:1:-1]])
    findings = bool(methods[1]), _reads_info(methods[0], examples, others)
    if not env.on_host:
        return _EnvsOwn(_for_each_pair(lambda *pair: [bool(call) and call(*pair, {}) for call in methods]), *findings)
    calls = [method and _batched(method, examples, others) for method in methods]

    def on_host(*pair: Any) -> list[np.ndarray]:
        leading = pair[0].shape[: pair[0].ndim - len(shape)]  # With several seeds, it has an axis of them.
        flat = [np.asarray(goals, space.dtype).reshape(-1, *shape) for goals in pair]
        results = [call(*flat).reshape(leading) if call else np.zeros(leading) for call in calls]
        return [results[0].astype(np.float32), results[1].astype(bool)]

    def goal_reward(achieved: Array, desired: Array) -> Any:
        shapes = [jax.ShapeDtypeStruct(achieved.shape[:1], dtype) for dtype in (np.float32, bool)]
        return jax.pure_callback(on_host, shapes, achieved, desired, vmap_method="broadcast_all")

    return _EnvsOwn(goal_reward, *findings)


class _AnyInfo(dict[str, Any]):
    """Has every key."""

    def __contains__(self, key: object) -> bool:
        return True

    def __missing__(self, key: str) -> float:
        return self.setdefault(key, 2.0)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key]


def _reads_info(method: Any, *examples: np.ndarray) -> bool:
    """Replay has no info. What that adds to a reward is kept, as its remainder; any other use of it is refused."""
    bare, info = _one_by_one(method, *examples), _AnyInfo()
    try:
        added = _one_by_one(method, *examples, info=info) - bare
    except ConfigError:  # It reads something other than a number.
        added = np.nan * bare
    if info and not (np.ptp(bare) > 0 and np.ptp(added) <= 1e-3 * np.ptp(bare)):
        problem = f"the env's compute_reward uses its info's {', '.join(map(repr, info))} other than as a term to add"
        raise ConfigError(f"is required, since {problem}, and replay has no info", "goal_fn")
    return bool(info)


def _one_by_one(method: Any, *pair: np.ndarray, info: Any = None) -> np.ndarray:
    try:
        results = [method(*goals, {} if info is None else info) for goals in zip(*pair, strict=True)]
        return np.array(results, np.float64).reshape(-1)
    except Exception as error:
        problem = f"is required, since the env's {method.__name__} fails on goals alone ({error!r}); replay has no info"
        raise ConfigError(problem, "goal_fn") from error


def _batched(method: Any, *examples: np.ndarray) -> Callable[..., np.ndarray]:
    """Gymnasium asks for batches, but some methods give one answer for a whole batch, and some fail on one."""

    def at_once(*pair: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.asarray(method(*pair, {}), np.float64).reshape(-1), len(pair[0]))

    expected = _one_by_one(method, *examples)
    try:
        return at_once if np.allclose(at_once(*examples), expected) else partial(_one_by_one, method)
    except Exception:
        return partial(_one_by_one, method)


def check_goals(
    hindsight: Hindsight, env: EnvConfig | None, spec: Spec, next_obs: Observation, reward: Any, terminated: Any
) -> None:
    """Check the goals' rewards against real steps, and if the env can judge too, on goals that those came near."""
    who = "goal_fn" if hindsight.config.goal_fn else "the env's compute_reward or compute_terminated"
    achieved, desired = (np.asarray(goal_of(spec.observation, next_obs, name)) for name in (ACHIEVED, DESIRED))

    def compare(achieved: Any, desired: Any, rewards: Any, may_end: Any, must_end: Any) -> None:
        given, ends = map(np.asarray, jax.jit(hindsight.goal_reward)(achieved, desired))
        rewards = given if rewards is None else rewards
        wrong = ~np.isclose(given, rewards, rtol=1e-3, atol=1e-4) | (ends & ~may_end) | (~ends & must_end)
        if 1 - wrong.mean() < _LEAST_AGREEMENT:
            at = wrong.argmax()
            raise ConfigError(
                f"{who} gives the reward {given[at]:g} and terminated {ends[at]} for achieved {achieved[at]} and "
                f"desired {desired[at]}, where the env gives {rewards[at]:g} and {may_end[at]}; make them agree",
                "replay.hindsight.goal_fn",
            )

    try:
        own = _ask_env(env, spec)
    except ConfigError:  # That is what a goal_fn is for.
        own = None
    rewards = None if own and own.reads_info else np.asarray(reward)
    compare(achieved, desired, rewards, np.asarray(terminated, bool), False)
    if own and hindsight.config.goal_fn:
        rng = np.random.default_rng(0)
        start, end = (goals[rng.integers(len(goals), size=_N_PAIRS)] for goals in (achieved, desired))
        share = rng.random((_N_PAIRS, *[1] * (start.ndim - 1))) ** 3
        near = (
            start + share * (end - start)
            if start.dtype.kind == "f"
            else np.where(rng.random(start.shape) < share, end, start)
        )
        rewards, ends = map(np.asarray, jax.jit(own.goal_reward)(start, near := near.astype(start.dtype)))
        compare(start, near, rewards, np.ones_like(ends), ends)
