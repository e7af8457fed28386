"""The settings that follow from the spaces, the dataset and the run that this one starts from. Never from a name."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from border_jax.agents.sac import SAC
from border_jax.agents.situation import Defaults, Situation, Traits
from border_jax.agents.usual_defaults import takes_counterfactuals
from border_jax.checkpoint.migrations import stored_traits
from border_jax.config.base import Config, within
from border_jax.config.experiment import AutoAgent, ExperimentConfig
from border_jax.config.stored import with_stored_defaults
from border_jax.datasets.live_log import is_live
from border_jax.errors import ConfigError
from border_jax.policies.trust import Guard
from border_jax.spaces import Spec
from border_jax.training.planning.hints import with_likeliest_key
from border_jax.training.planning.size import is_small

logger = logging.getLogger(__name__)

ENV_STEPS, OFFLINE_OPTS = 100_000, 50_000
_HOLDOUT = 0.2
_BLOCK = 16  # So many env steps are taken with the same weights.
_SHAPE_THE_POLICY = (
    "hidden",
    "activation",
    "encoder",
    "normalize_obs",
    "robust_scaling",
    "zoom_actions",
    "dueling",
    "ordered_choices",
    "branches",
    "memory",
    "transforms",
)

Manifest = Mapping[str, Any]


def before_envs(config: ExperimentConfig) -> ExperimentConfig:
    """Return the config with the defaults that need no spaces: the number of envs, the holdout and the budget."""
    env, trainer = config.env, config.trainer
    if config.dataset and config.dataset.holdout == "auto":
        # A policy with memory cannot be valued from a log, so it may as well learn from all of it.
        has_decisions = config.dataset.columns or (config.dataset.path and is_live(config.dataset.path))
        is_judged_on_it = has_decisions and not (env or config.agent.to_dict().get("memory"))
        config = _with_defaults(config, {"dataset.holdout": _HOLDOUT if is_judged_on_it else 0.0})
    if env and config.limits:
        totals = tuple(dict.fromkeys([*env.info_totals, *config.limits]))
        config = config.with_defaults(env=env.with_defaults(info_totals=totals))
    if env and not env.single_instance:
        config = _with_defaults(config, {"env.num_envs": config.agent.default_num_envs})
    if trainer.max_opts is not None or trainer.max_env_steps is not None:
        return config
    if trainer.max_total_env_steps is not None and not config.offline:
        return config
    budget = {"max_opts": OFFLINE_OPTS} if config.offline else {"max_env_steps": ENV_STEPS}
    return config.with_defaults(trainer=trainer.with_defaults(**budget))


def with_agent(
    config: ExperimentConfig, spec: Spec, parent: Manifest | None, log_explores: Callable[[], bool] = bool
) -> ExperimentConfig:
    """Return the config with an agent in place of `auto`, and with the settings that a parent's weights need."""
    agent = config.agent
    if isinstance(agent, AutoAgent):
        try:
            with within("agent"):
                agent = agent.named(_agent_for(config, _situation(config, spec, parent, None, log_explores), parent))
        except ConfigError as error:
            raise with_likeliest_key(error) from error.__cause__
    if parent and config.init_from:
        guard = Guard(Path(config.init_from.run).expanduser(), "name the same in your own config")
        with within("init_from"):
            agent = with_stored_defaults(agent, _inherited(parent, agent), "parent.", guard.vouch)
    return config.with_defaults(agent=agent)


def with_agents_defaults(
    config: ExperimentConfig,
    spec: Spec,
    is_new: bool,
    parent: Manifest | None,
    n_rows: int | None = None,
    log_explores: Callable[[], bool] = bool,
) -> ExperimentConfig:
    """Return the config with the agent's own defaults. A stored run has those already, so only its `auto`s are set."""
    situation = _situation(config, spec, parent, n_rows, log_explores)
    config = _with_defaults(config, config.agent.defaults(situation), only_auto=not is_new)
    return _with_defaults(config, _for_the_host(config, spec), only_auto=not is_new)


def _situation(
    config: ExperimentConfig, spec: Spec, parent: Manifest | None, n_rows: int | None, log_explores: Callable[[], bool]
) -> Situation:
    return Situation(
        spec,
        num_envs=config.env.num_envs if config.env else 1,
        has_dataset=bool(config.dataset),
        offline=config.offline,
        n_rows=n_rows,
        relabels_goals=bool(config.replay.hindsight),
        has_own_warm_up="warmup_period" in config.trainer._written,
        parent=Traits(**stored_traits(parent)) if parent else None,
        opt_interval=config.trainer.opt_interval,
        is_live=not config.needs_env,
        log_explores=log_explores,
    )


def _for_the_host(config: ExperimentConfig, spec: Spec) -> Defaults:
    """Entering a compiled call costs more than a small update. Where steps are dear, each update should act at once."""
    env, agent = config.env, config.agent
    if not (env and env.on_host and config.needs_env and is_small(agent, spec)) or config.actors or config.offline:
        return {}
    is_dear = env.single_instance or agent.n_updates_per_opt > config.trainer.opt_interval
    return {} if is_dear or agent.gamma != "auto" else {"trainer.steps_per_block": max(1, _BLOCK // env.num_envs)}


def _with_defaults(config: ExperimentConfig, values: Mapping[str, Any], only_auto: bool = False) -> ExperimentConfig:
    """Set each key that is `auto`, or that neither the user nor a preset has set."""
    sections: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        part = sections.get(section) or getattr(config, section, None)
        if not (isinstance(part, Config) and part._has_key(name)):
            raise ConfigError(f"the defaults of {config.agent.name} name {key!r}, which this run does not have")
        current = getattr(part, name)
        is_open = name not in part._written and current == getattr(type(part), name)
        if current == "auto" or (is_open and not only_auto):
            sections[section] = part.with_defaults(**{name: value})
    return config.with_defaults(**sections)


def _agent_for(config: ExperimentConfig, situation: Situation, parent: Manifest | None) -> str:
    action = situation.spec.action
    if not (action.discrete or action.n_continuous):
        raise ConfigError(f"is required, since no built-in agent takes {action.kind} actions", "name")
    if action.n_continuous:
        return "iql" if config.offline and not _sac_suits_the_log(config.agent, situation) else "sac"
    has_an_actor = parent and parent["config"]["agent"]["name"] in ("bc", "sac")
    return "sac" if has_an_actor and not config.offline else "dqn"


def _sac_suits_the_log(agent: Any, situation: Situation) -> bool:
    """SAC values actions that the log lacks, so it needs counterfactuals. A key of IQL's own asks for IQL."""
    return all(map(SAC._has_key, agent.settings)) and takes_counterfactuals(agent.named("sac"), situation)


def explain_agent(config: ExperimentConfig, spec: Spec) -> None:
    """Log why a run has the agent that `auto` gave it."""
    agent = config.agent
    reason = f"the actions are {spec.action.kind_for_agents if spec.action.n_continuous else 'discrete'}"
    if agent.counterfactuals:
        reason += ", and the dataset tried all of them"
    elif config.offline:
        reason += ", and it keeps to those of the dataset"
    elif agent.name == "sac" and not spec.action.n_continuous:
        reason = "it starts from another run's actor"
    logger.info("The agent is %s, since %s", agent.name, reason)


def _inherited(manifest: Manifest, agent: Any) -> dict[str, Any]:
    """Return the parent's settings without which its weights would mean something else."""
    parent, traits = manifest["config"]["agent"], Traits(**stored_traits(manifest))
    keys = [*_SHAPE_THE_POLICY, *(["reward_scale"] if traits.has_critic else [])]
    if traits.is_actor_critic == agent.traits.is_actor_critic:  # An actor-critic has it in its critics alone.
        keys.append("layer_norm")
    return {key: parent[key] for key in keys if key in parent}
