"""What `train` and `check` find out about a new run before it starts. A run that exists is never refused here."""

import logging
from typing import Any

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.config.trainer import ENDLESS_AFTER
from border_jax.core.generator import root_key
from border_jax.envs.jax_episodes import JaxEpisodes
from border_jax.envs.step_count import StepCount
from border_jax.envs.trial import Trial, steps_without_an_end, try_env
from border_jax.errors import ConfigError
from border_jax.hindsight.goals import check_goals
from border_jax.judging.evaluator import Evaluator
from border_jax.learner.actor import Options
from border_jax.spaces import ContinuousActions
from border_jax.training.planning.plan import Plan

logger = logging.getLogger(__name__)

_LARGEST_BOUND = 1e30
_TRAINING_STEPS_FOR_A_TRACED_ONE = 100  # Two envs play each traced step four times, so this adds about 4%.
_JAX_ENVS, _DATASET_ROWS = 16, 10_000


def env_check(plan: Plan, evaluator: Any, steps: StepCount | None = None, trace: bool = False) -> Trial:
    """Refuse what would give wrong results, and return what was seen of the env that the run trains on.

    The env's steps are counted in `steps`. With `trace`, a JAX env is also traced, as training does anyway.
    """
    _refuse_unbounded(plan)
    if wrapper := plan.environments.drifting_wrapper:
        raise ConfigError(
            f"is wrapped in {wrapper}, whose statistics are not saved, so the policy would meet other "
            "ones than it learned with, and scores would drift. Drop it: agent.normalize_obs and agent.reward_scale "
            "do that by default",
            "env",
        )
    config, hindsight = plan.config, plan.hindsight
    evaluates = isinstance(evaluator, Evaluator) and config.trainer.period("eval_interval")
    eval_env = evaluator.env if evaluates else None
    own = None if config.offline or config.actors else plan.env  # Actors' envs fail at once, in their own processes.
    played, trial = None, Trial()
    if (env := own or eval_env) and env.on_host:
        n_envs = len(config.seeds) * ((own.num_envs if own else 0) + (evaluator.episodes if evaluates else 0))
        second = eval_env if eval_env and eval_env.on_host else env
        together = n_envs > 1 and not env.single_instance
        spec, resumes = plan.spec if own else plan.learner.spec, bool(own) and not plan.spec.autoreset
        longest_trace = max(plan.schedule.end) // _TRAINING_STEPS_FOR_A_TRACED_ONE
        trial = try_env(env, spec, second if together else None, resumes, steps, longest_trace)
        if trial.outcomes:
            played = jax.tree.map(lambda *parts: np.array(parts), *(outcome[:3] for outcome in trial.outcomes))
    elif env and hindsight:
        played = jax.jit(_jax_step(plan, env))()
    for other in [own] if own == eval_env else [own, eval_env]:
        if other and not other.on_host and (trace or other != own):
            jax.eval_shape(_jax_step(plan, other))
    if hindsight and played:
        check_goals(hindsight, env, plan.spec, *played)
    if hindsight and plan.dataset:
        rows = jax.tree.map(lambda x: x[:: -(-len(x) // _DATASET_ROWS)], plan.dataset.transitions())
        _refuse_missing_last_observations(rows)
        check_goals(hindsight, None, plan.spec, rows.next_obs, rows.reward, rows.terminated)
    return trial if own else Trial()


def say_if_endless(plan: Plan) -> None:
    """Warn if the env has no time limit, and an episode of random actions does not end."""
    if not plan.env or plan.spec.time_limit:
        return
    if length := steps_without_an_end(plan.env, plan.learner.spec, ENDLESS_AFTER):
        logger.warning(
            "%s has no time limit, and an episode of random actions did not end within %s steps. If its episodes "
            "never end, set env.max_episode_steps to the span that matters to you; until then, a score is of the "
            "first %s steps.",
            *(plan.env.name, f"{length:,}", f"{ENDLESS_AFTER:,}"),
        )


def _refuse_missing_last_observations(rows: Any) -> None:
    """A file without successors leaves a terminal row with its own observation, and so with the wrong goal."""
    ends = rows.terminated != 0
    if ends.any() and jax.tree.all(jax.tree.map(lambda x, y: (x[ends] == y[ends]).all(), rows.obs, rows.next_obs)):
        raise ConfigError(
            "needs the dataset's next_observations, to know what terminal steps achieved", "replay.hindsight"
        )


def _jax_step(plan: Plan, config: EnvConfig) -> Any:
    envs = JaxEpisodes(config, plan.learner.spec)

    def step() -> tuple[Any, ...]:
        episodes = envs.begin(keys := jax.random.split(root_key(0), _JAX_ENVS))
        _, result = envs.step(
            keys, episodes, Options(plan.learner.actor, None).random_action(episodes.obs, root_key(1))
        )
        return result.next_obs, result.reward, result.terminated

    return step


def _refuse_unbounded(plan: Plan) -> None:
    for name, part in plan.spec.action.parts.items():
        if plan.env and isinstance(part, ContinuousActions) and np.abs([part.low, part.high]).max() > _LARGEST_BOUND:
            where = f"{plan.env.name}{f' at {name!r}' * bool(name)}"
            raise ConfigError(
                f"the action space of {where}, {part}, in effect has infinite bounds; give it finite ones", "env"
            )
