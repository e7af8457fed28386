"""The settings that follow from the spaces, the dataset and the run that this one starts from. Never from a name."""

import logging
from collections.abc import Mapping
from typing import Any

from border_jax.checkpoint.lookup import read_run
from border_jax.config.base import within
from border_jax.config.experiment import AutoAgent, ExperimentConfig
from border_jax.config.stored import with_stored_defaults
from border_jax.errors import ConfigError
from border_jax.spaces import ChoiceActions, ContinuousActions, Spec
from border_jax.training.planning.hints import with_likeliest_key

logger = logging.getLogger(__name__)

ENV_STEPS, OFFLINE_OPTS = 100_000, 50_000
N_STEP, CQL_ALPHA = 3, 1.0
_SHAPE_THE_POLICY = ("hidden", "activation", "normalize_obs", "dueling", "branches")


def with_budget(config: ExperimentConfig) -> ExperimentConfig:
    if config.trainer.max_opts is not None or config.trainer.max_env_steps is not None:
        return config
    budget = {"max_opts": OFFLINE_OPTS} if config.offline else {"max_env_steps": ENV_STEPS}
    return config.with_defaults(trainer=config.trainer.with_defaults(**budget))


def with_choices(config: ExperimentConfig, spec: Spec, new: bool) -> ExperimentConfig:
    """Without an `auto` that a run stores as a name or a number."""
    agent, replay = config.agent, config.replay
    if isinstance(agent, AutoAgent):
        try:
            with within("agent"):
                agent = agent.named(_agent_for(spec, config))
        except ConfigError as error:
            raise with_likeliest_key(error) from error.__cause__
    if new and config.init_from:
        with within("init_from"):
            parent = read_run(config.init_from.run, config.init_from.checkpoint, lambda found: found.info, "manifest")
        agent = with_stored_defaults(agent, _inherited(parent["config"]["agent"], agent), "parent.")
    if getattr(agent, "cql_alpha", None) == "auto":
        agent = agent.with_defaults(cql_alpha=CQL_ALPHA if config.dataset else 0.0)
    if replay.n_step == "auto":
        # Later rewards tell of the policy that acted. That of a log, or one with another goal, is far from ours.
        on_policy = agent.has_critic and not (config.dataset or replay.hindsight)
        replay = replay.with_defaults(n_step=N_STEP if on_policy else 1)
    return config.with_defaults(agent=agent, replay=replay)


def _agent_for(spec: Spec, config: ExperimentConfig) -> str:
    if isinstance(spec.action, ChoiceActions):
        name, reason = (
            "dqn",
            "the actions are discrete" + ", and it keeps to those of the dataset" * bool(config.dataset),
        )
    elif not isinstance(spec.action, ContinuousActions):
        raise ConfigError(f"is required, since no built-in agent takes {spec.action.kind} actions", "name")
    elif config.offline:
        name, reason = "iql", "the actions are continuous, and it values only those of the dataset"
    else:
        name, reason = "sac", "the actions are continuous"
    logger.info("The agent is %s, since %s", name, reason)
    return name


def _inherited(parent: Mapping[str, Any], agent: Any) -> dict[str, Any]:
    """The settings without which its weights would mean something else."""
    keys = [*_SHAPE_THE_POLICY, *(["reward_scale"] if "tau" in parent else [])]
    if ("n_critics" in parent) == hasattr(agent, "n_critics"):  # an actor-critic has it in its critics alone
        keys.append("layer_norm")
    return {key: parent[key] for key in keys if key in parent}
