"""What `train` and `check` find out about a new run before it starts. A run that exists is never refused here."""

import logging
from typing import Any

import jax
import numpy as np

from border_jax.agents.q_learning import QLearning
from border_jax.config import EnvConfig
from border_jax.core.generator import root_key
from border_jax.envs.jax_episodes import JaxEpisodes
from border_jax.envs.rehearsal import rehearse
from border_jax.errors import ConfigError
from border_jax.policies.evaluator import Evaluator
from border_jax.spaces import ContinuousActions, Field
from border_jax.training.planning.goals import check_goals
from border_jax.training.planning.plan import Plan

logger = logging.getLogger(__name__)

_LARGEST_BOUND = 1e30
_LEAST_IMAGE_SIDE = 16
_JAX_LANES, _DATASET_ROWS = 16, 10_000


def first_look(plan: Plan, evaluator: Any, trace: bool = False) -> None:
    """With `trace`, a JAX env is also traced. Training does that anyway, before its first step."""
    _refuse_unbounded(plan)
    for caution in _cautions(plan):
        logger.warning("%s.", caution)
    config, hindsight = plan.config, plan.steps.replay.hindsight
    evaluates = isinstance(evaluator, Evaluator) and config.trainer.period("eval_interval")
    eval_env = evaluator.env if evaluates else None
    own = None if config.offline or config.actors else plan.env  # actors' envs fail at once, in their own processes
    played = None
    if (env := own or eval_env) and env.on_host:
        n_envs = len(config.seeds) * ((own.num_envs if own else 0) + (evaluator.episodes if evaluates else 0))
        second = eval_env if eval_env and eval_env.on_host else env
        together = n_envs > 1 and not (env.single_instance or env.subprocess or second.subprocess)
        spec, resumes = plan.spec if own else plan.learner.spec, bool(own) and not plan.spec.autoreset
        outcomes = rehearse(env, spec, second if together else None, resumes)
        played = jax.tree.map(lambda *parts: np.array(parts), *(outcome[:3] for outcome in outcomes))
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
        episodes = envs.begin(keys := jax.random.split(root_key(0), _JAX_LANES))
        _, result = envs.step(keys, episodes, plan.learner.random_action(episodes.obs, root_key(1)))
        return result.next_obs, result.reward, result.terminated

    return step


def _refuse_unbounded(plan: Plan) -> None:
    action = plan.spec.action
    if plan.env and isinstance(action, ContinuousActions) and np.abs([action.low, action.high]).max() > _LARGEST_BOUND:
        problem = f"the action space of {plan.env.name}, {action}, in effect has infinite bounds; give it finite ones"
        raise ConfigError(problem, "env")


def _cautions(plan: Plan) -> list[str]:
    config, observation, found = plan.config, plan.spec.observation, list(plan.cautions)
    name = plan.env.name if plan.env else "the dataset"
    for field in filter(_looks_like_stacked_images, observation.fields):
        found.append(
            f"{name} has an observation of shape {field.shape}, which goes flat into the MLP. If it is a stack of "
            "images, give single ones and set env.frame_stack, so that a CNN sees them"
        )
    masks = [field.name for field in observation.fields if field.name.lower() in ("action_mask", "action_masks")]
    if masks and not observation.mask and plan.spec.action.discrete:
        found.append(
            f"{name} has {masks[0]!r} in its observation, but illegal actions will be taken; to prevent that, set "
            f"env.action_mask: obs.{masks[0]}"
        )
    if config.offline and isinstance(config.agent, QLearning) and not config.agent.cql_alpha:
        found.append(
            f"Offline, {config.agent.name} may prefer actions that the data never took, since nothing corrects their "
            "values; set agent.cql_alpha, for a start to 1"
        )
    return found


def _looks_like_stacked_images(field: Field) -> bool:
    return len(field.shape) > 3 and not field.categories and sorted(field.shape)[-2] >= _LEAST_IMAGE_SIDE
