"""Who tells hindsight replay the reward of a goal, and whether that agrees with the env."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.config import EnvConfig, HindsightConfig, Target
from border_jax.config.base import within
from border_jax.config.target import import_object
from border_jax.core.types import Array, Observation
from border_jax.envs.kinds import open_one
from border_jax.errors import ConfigError
from border_jax.replay.hindsight import ACHIEVED, DESIRED, Hindsight, Judge, goal_of, goal_shape
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)

_METHODS = ("compute_reward", "compute_terminated")
_N_PAIRS, _LEAST_AGREEMENT = 256, 0.995  # float32 may round a pair across a threshold


def make_hindsight(config: HindsightConfig, env: EnvConfig | None, spec: Spec, clip: float | None) -> Hindsight:
    goal = jax.ShapeDtypeStruct((1, *goal_shape(spec.observation)), np.float32)
    if config.goal_fn is None:
        if not (judge := _judge_of_env(env, goal.shape[1:])):
            raise ConfigError("is required, since there is no env with a compute_reward", "goal_fn")
        return Hindsight(config, judge, clip)
    with within("goal_fn"):
        given = config.goal_fn
        judge = _for_each_pair(
            partial(import_object(given.target), **given.kwargs) if isinstance(given, Target) else given
        )
        try:
            jax.eval_shape(judge, goal, goal)
        except Exception as error:
            wanted = "a JAX function (achieved, desired) -> (reward, terminated) of one pair"
            raise ConfigError(f"should be {wanted}, but failed: {type(error).__name__}: {error}") from error
    return Hindsight(config, judge, clip)


def _for_each_pair(function: Callable[[Array, Array], Any]) -> Judge:
    def judge(achieved: Array, desired: Array) -> tuple[Array, Array]:
        reward, terminated = function(achieved.astype(jnp.float32), desired.astype(jnp.float32))
        return jnp.asarray(reward, jnp.float32).reshape(()), jnp.asarray(terminated, bool).reshape(())

    return jax.vmap(judge)


def _judge_of_env(env: EnvConfig | None, shape: tuple[int, ...]) -> Judge | None:
    """The methods outlive their env, which would otherwise hold a licence or a window for the whole run."""
    if env is None:
        return None
    with open_one(env) as envs:
        methods, space = list(map(envs.attribute, _METHODS)), envs.observation_space[ACHIEVED]
    if not methods[0]:
        return None
    if not env.on_host:
        return _for_each_pair(lambda *pair: [method(*pair, {}) if method else False for method in methods])
    space.seed(0)
    examples = np.array([space.sample() for _ in range(4)])
    calls = [method and _batched(method, examples, examples[[0, 1, 3, 2]]) for method in methods]

    def on_host(*pair: Any) -> list[np.ndarray]:
        leading = pair[0].shape[: pair[0].ndim - len(shape)]  # with an axis of seeds, if there are several
        flat = [np.asarray(goals, space.dtype).reshape(-1, *shape) for goals in pair]
        results = [call(*flat).reshape(leading) if call else np.zeros(leading) for call in calls]
        return [results[0].astype(np.float32), results[1].astype(bool)]

    def judge(achieved: Array, desired: Array) -> Any:
        shapes = [jax.ShapeDtypeStruct(achieved.shape[:1], dtype) for dtype in (np.float32, bool)]
        return jax.pure_callback(on_host, shapes, achieved, desired, vmap_method="broadcast_all")

    return judge


def _batched(method: Any, *examples: np.ndarray) -> Callable[..., np.ndarray]:
    """Gymnasium asks for batches, but some methods give one answer for a whole batch, and some fail on one."""

    def one_by_one(*pair: np.ndarray) -> np.ndarray:
        return np.array([method(*goals, {}) for goals in zip(*pair, strict=True)], np.float64).reshape(-1)

    def at_once(*pair: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.asarray(method(*pair, {}), np.float64).reshape(-1), len(pair[0]))

    try:
        expected = one_by_one(*examples)
    except Exception as error:
        problem = f"is required, since the env's {method.__name__} fails on goals alone ({error!r}); replay has no info"
        raise ConfigError(problem, "goal_fn") from error
    try:
        return at_once if np.allclose(at_once(*examples), expected) else one_by_one
    except Exception:
        return one_by_one


def check_goals(
    hindsight: Hindsight, env: EnvConfig | None, spec: Spec, next_obs: Observation, reward: Any, terminated: Any
) -> None:
    """Against real steps, and where the env can judge too, against goals that those steps came near."""
    who = "goal_fn" if hindsight.config.goal_fn else "the env's compute_reward or compute_terminated"
    achieved, desired = (np.asarray(goal_of(spec.observation, next_obs, name)) for name in (ACHIEVED, DESIRED))

    def compare(achieved: Any, desired: Any, rewards: Any, may_end: Any, must_end: Any) -> None:
        given, ends = map(np.asarray, jax.jit(hindsight.judge)(achieved, desired))
        wrong = ~np.isclose(given, rewards, rtol=1e-3, atol=1e-4) | (ends & ~may_end) | (~ends & must_end)
        if 1 - wrong.mean() < _LEAST_AGREEMENT:
            at = wrong.argmax()
            raise ConfigError(
                f"{who} gives the reward {given[at]:g} and terminated {ends[at]} for achieved {achieved[at]} and "
                f"desired {desired[at]}, where the env gives {rewards[at]:g} and {may_end[at]}; make them agree",
                "replay.hindsight.goal_fn",
            )

    compare(achieved, desired, np.asarray(reward), np.asarray(terminated, bool), False)
    if not hindsight.config.goal_fn:
        return
    try:
        own = _judge_of_env(env, achieved.shape[1:])
    except ConfigError:  # which is what a goal_fn is for
        return
    if own:
        rng = np.random.default_rng(0)
        start, end = (goals[rng.integers(len(goals), size=_N_PAIRS)] for goals in (achieved, desired))
        share = rng.random((_N_PAIRS, *[1] * (start.ndim - 1))) ** 3
        near = (
            start + share * (end - start)
            if start.dtype.kind == "f"
            else np.where(rng.random(start.shape) < share, end, start)
        )
        rewards, ends = map(np.asarray, jax.jit(own)(start, near := near.astype(start.dtype)))
        compare(start, near, rewards, np.ones_like(ends), ends)
