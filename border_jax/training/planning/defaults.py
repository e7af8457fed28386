"""The settings that follow from the spaces, the dataset and the run that this one starts from. Never from a name."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from border_jax.agents.bc import BC
from border_jax.agents.iql import IQL
from border_jax.agents.value import ValueAgent
from border_jax.config.base import within
from border_jax.config.experiment import AutoAgent, ExperimentConfig
from border_jax.config.stored import with_stored_defaults
from border_jax.errors import ConfigError
from border_jax.policies.trust import Guard
from border_jax.spaces import Spec
from border_jax.training.planning.hints import with_likeliest_key

logger = logging.getLogger(__name__)

ENV_STEPS, OFFLINE_OPTS = 100_000, 50_000
N_STEP, MAX_HOLD, RANDOM_STEPS, CQL_ALPHA, HEAD_START = 3, 32, 4_000, 0.05, 3_000
_MANY_ENVS = 16
_PASSES_TO_FADE, _MOST_DECAY = 100, 0.5
_CLONES_ENT_COEF, _CLONES_ENTROPY = 1e-5, -3.0
_STEPS_PER_STATE, _LONGEST_EXPLORATION = 100, 50_000
_SEQUENCES = 16  # in a batch, with memory
_UPDATES_FOR_CHOICES, _UPDATES_FOR_AMOUNTS = 8, 16  # while the env takes as many steps as a sequence has
_SHAPE_THE_POLICY = ("hidden", "activation", "normalize_obs", "dueling", "branches", "memory")

Manifest = Mapping[str, Any]


def before_envs(config: ExperimentConfig) -> ExperimentConfig:
    env, trainer = config.env, config.trainer
    if env and config.agent.learns_from_latest and env.num_envs == 1 and not env.single_instance:
        config = _unless_written(config, {"env.num_envs": _MANY_ENVS})
    if trainer.max_opts is not None or trainer.max_env_steps is not None:
        return config
    if trainer.max_total_env_steps is not None and not config.offline:
        return config
    budget = {"max_opts": OFFLINE_OPTS} if config.offline else {"max_env_steps": ENV_STEPS}
    return config.with_defaults(trainer=trainer.with_defaults(**budget))


def with_choices(config: ExperimentConfig, spec: Spec, new: bool, parent: Manifest | None) -> ExperimentConfig:
    """Without an `auto` that a run stores as a name or a number."""
    agent, before = config.agent, parent["config"]["agent"] if parent else None
    if isinstance(agent, AutoAgent):
        try:
            with within("agent"):
                agent = agent.named(_agent_for(spec, config, before))
        except ConfigError as error:
            raise with_likeliest_key(error) from error.__cause__
    if before and config.init_from:
        guard = Guard(Path(config.init_from.run).expanduser(), "name the same in your own config")
        with within("init_from"):
            agent = with_stored_defaults(agent, _inherited(before, agent), "parent.", guard.vouch)
    # Where all is discrete, an action that is held or random is a plain mistake, not a small change.
    smooth = any(not field.categories for field in spec.observation.fields)
    from_clone = bool(before and "tau" not in before and not config.offline)
    chosen = {
        "cql_alpha": CQL_ALPHA if config.dataset else 0.0,
        "max_hold": MAX_HOLD if smooth and not config.init_from else 1,
        "random_steps": 0 if config.dataset or "warmup_period" in config.trainer._written else RANDOM_STEPS,
        "critic_head_start": HEAD_START if from_clone else 0,
    }
    agent = agent.with_defaults(**{key: value for key, value in chosen.items() if getattr(agent, key, None) == "auto"})
    config = config.with_defaults(agent=agent)
    if new:
        values = ({} if smooth else _for_states(config, spec)) | (_for_a_clone(agent, spec) if from_clone else {})
        values |= _for_memory(config, spec) | agent.run_defaults(config.env.num_envs if config.env else 1)
        if isinstance(agent, ValueAgent) and not (config.dataset or config.init_from):
            values["agent.await_reward"] = agent.explorer == "epsilon_greedy" and agent.eps_start > agent.eps_final
        config = _unless_written(config, values)
    if config.replay.n_step == "auto":
        # Later rewards tell of the policy that acted. That of a log, or one with another goal, is far from ours.
        on_policy = agent.has_critic and smooth and not (config.dataset or config.replay.hindsight)
        config = config.with_defaults(replay=config.replay.with_defaults(n_step=N_STEP if on_policy else 1))
    return config


def for_rows(config: ExperimentConfig, n_rows: int) -> ExperimentConfig:
    """An actor that imitates few rows learns them by heart. So its weights fade (Wang and Aitchison, 2024)."""
    agent = config.agent
    if not (isinstance(agent, BC | IQL) and agent.optimizer is None and isinstance(agent.learning_rate, float)):
        return config
    decay = agent.batch_size / (agent.learning_rate * _PASSES_TO_FADE * n_rows)
    return _unless_written(config, {"agent.weight_decay": float(f"{min(decay, _MOST_DECAY):.2g}")})


def _for_a_clone(agent: Any, spec: Spec) -> dict[str, Any]:
    """The usual entropy bonus would pull its amounts to the middle of their range."""
    if not spec.action.n_amounts or getattr(agent, "ent_coef", None) != "auto":
        return {}
    return {"agent.init_ent_coef": _CLONES_ENT_COEF, "agent.target_entropy": _CLONES_ENTROPY * spec.action.n_amounts}


def _for_states(config: ExperimentConfig, spec: Spec) -> dict[str, Any]:
    """One discrete state says little about another, so each has to be explored."""
    steps = min(_STEPS_PER_STATE * sum(field.size for field in spec.observation.fields), _LONGEST_EXPLORATION)
    return {"agent.final_step": steps} if steps > getattr(config.agent, "final_step", steps) else {}


def _for_memory(config: ExperimentConfig, spec: Spec) -> dict[str, Any]:
    """A batch of sequences has many times the rows, so updates are fewer."""
    if not config.agent.memory:
        return {}
    updates = _UPDATES_FOR_AMOUNTS if spec.action.n_amounts else _UPDATES_FOR_CHOICES
    interval = 1 if config.offline else max(1, config.agent.memory.length // updates)
    evaluation = {"trainer.eval_interval": max(1, (type(config.trainer).eval_interval or 0) // interval)}
    return {"agent.batch_size": _SEQUENCES, "trainer.opt_interval": interval} | evaluation


def _unless_written(config: ExperimentConfig, values: Mapping[str, Any]) -> ExperimentConfig:
    """A preset's values are not the user's, but count too."""
    sections: dict[str, Any] = {}
    for key, value in values.items():
        section, name = key.split(".")
        part = sections.get(section, getattr(config, section))
        if name not in part._written and getattr(part, name) == getattr(type(part), name):
            sections[section] = part.with_defaults(**{name: value})
    return config.with_defaults(**sections)


def _agent_for(spec: Spec, config: ExperimentConfig, before: Manifest | None) -> str:
    action = spec.action
    if not (action.choices or action.n_amounts):
        raise ConfigError(f"is required, since no built-in agent takes {action.kind} actions", "name")
    if action.n_amounts:
        name, reason = "iql" if config.offline else "sac", f"the actions are {action.kind_for_agents}"
    elif before and before["name"] in ("bc", "sac") and not config.offline:
        name, reason = "sac", "it starts from another run's actor"
    else:
        name, reason = "dqn", "the actions are discrete"
    logger.info("The agent is %s, since %s%s", name, reason, ", and it keeps to those of the dataset" * config.offline)
    return name


def _inherited(parent: Mapping[str, Any], agent: Any) -> dict[str, Any]:
    """The settings without which its weights would mean something else."""
    keys = [*_SHAPE_THE_POLICY, *(["reward_scale"] if "tau" in parent else [])]
    if ("n_critics" in parent) == hasattr(agent, "n_critics"):  # an actor-critic has it in its critics alone
        keys.append("layer_norm")
    return {key: parent[key] for key in keys if key in parent}
