"""Which envs a run has, and their spaces. For Gymnasium envs, this does not start JAX."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from border_jax.config import EnvConfig
from border_jax.config.base import within
from border_jax.config.experiment import ExperimentConfig
from border_jax.datasets import minari_source
from border_jax.datasets.parser_versions import PARSER_VERSION
from border_jax.envs import global_generators
from border_jax.envs.kinds import probe
from border_jax.envs.make import HasSeveralAgents
from border_jax.envs.masks import unused_mask
from border_jax.envs.step_count import StepCount
from border_jax.envs.trial import with_offsets
from border_jax.errors import ConfigError
from border_jax.spaces import Spec
from border_jax.teams.survey import surveyed
from border_jax.training.planning.shares import check_share

logger = logging.getLogger(__name__)


class Environments(NamedTuple):
    env: EnvConfig | None
    eval_env: EnvConfig | None
    spec: Spec | None
    drifting_wrapper: str | None = None
    wide: bool = False
    eval_time_limit: int | None = None
    steps_taken: int = 0  # To find the offsets, and whether it is a game.


def find_environments(
    config: ExperimentConfig, stored: Mapping[str, Any] | None = None, parent: Mapping[str, Any] | None = None
) -> tuple[ExperimentConfig, Environments]:
    """A run sees them as its `stored` manifest says, or that of its `parent`. A new one may gain a mask."""
    steps, version = StepCount(limit=check_share(config)), stored["dataset_reading"] if stored else PARSER_VERSION
    try:
        found = _probe_all(config := _surveyed(config, steps, bool(stored)), version)
    except HasSeveralAgents:
        assert config.env
        config = config.with_defaults(env=config.env.with_defaults(backend="pettingzoo"))
        found = _probe_all(config := _surveyed(config, steps, bool(stored)), version)
    if not stored and (masked := _with_found_mask(config, found)) is not config:
        config, found = masked, _probe_all(masked, PARSER_VERSION)
    if not (spec := found.spec):
        return config, found
    if earlier := stored or parent:
        spec = replace(spec, observation=spec.observation.as_stored(Spec.from_dict(earlier["spec"]).observation))
    elif found.wide and found.env and found.env.on_host and _may_shift(config):
        spec = with_offsets(found.env, spec, steps)
    return config, found._replace(spec=spec, steps_taken=steps.taken)


def _surveyed(config: ExperimentConfig, steps: StepCount, is_stored: bool) -> ExperimentConfig:
    """An env with several agents is played for a moment, unless its run has done so before."""
    if not (config.env and config.env.backend == "pettingzoo") or (is_stored and config.env.zero_sum != "auto"):
        return config
    with within("env"):
        return config.with_defaults(env=surveyed(config.env, steps))


def _may_shift(config: ExperimentConfig) -> bool:
    """Only standardising hides an offset from the agent, and hindsight gives goals back to the env."""
    return config.agent.to_dict().get("normalize_obs", "auto") is not False and not config.replay.hindsight


def _probe_all(config: ExperimentConfig, parser_version: int) -> Environments:
    env, minari = config.env, config.dataset and config.dataset.minari
    if not minari or (env and not minari_source.is_own_env(env)):
        return _probe(env, env, config)
    with within("dataset"):
        env = env or minari_source.own_env(minari)
    try:
        as_recorded = env and not config.offline and parser_version > 1
        return _probe(minari_source.as_recorded(env) if env and as_recorded else env, env, config)
    except minari_source.NoEnv as error:
        if not config.offline:
            raise ConfigError(str(error), "dataset.online") from error
        if config.trainer.eval_episodes:
            logger.warning("%s. The run trains without it, and does not evaluate.", error)
    assert env
    with within("env"):
        return Environments(None, None, minari_source.spec_of(minari, env))


def _probe(env: EnvConfig | None, evaluated: EnvConfig | None, config: ExperimentConfig) -> Environments:
    if env is None or evaluated is None:
        if not config.offline or config.eval_env:
            raise ConfigError("is required, since the dataset names none", "env")
        return Environments(None, None, None)
    with within("env"):
        spec, drifting, wide = probe(env)
        if spec.several and (env.single_instance or config.dataset or config.replay.hindsight):
            raise ConfigError("several of them do not combine with single_instance, a dataset or hindsight", "learners")
    with within("eval_env"):
        eval_env = env if env.single_instance and not config.eval_env else evaluated.overridden(config.eval_env)
        if spec.team and spec.team.is_game:
            eval_env = eval_env.replace(one_seat=True)
        other = spec
        if eval_env != env:
            with global_generators.preserved():
                other, also_drifting, _ = probe(eval_env)
            if other != spec:
                raise ConfigError(f"must have the spaces of env ({spec}), but has {other}")
            drifting = drifting or also_drifting
    return Environments(env, eval_env, spec, drifting, wide, other.time_limit)


def _with_found_mask(config: ExperimentConfig, found: Environments) -> ExperimentConfig:
    """A key `action_mask` in the observation is one, unless the config says what it is."""
    key = found.spec and unused_mask(found.spec)
    if not (key and config.env) or {"env.action_mask", "env.obs_keys"} & config.written():
        return config
    if not config.agent.honours_masks:  # It may read the mask itself.
        return config
    logger.info("Only the actions that the observation's %r allows are taken; env.action_mask=null ends that", key)
    return config.with_defaults(env=config.env.with_defaults(action_mask=f"obs.{key}"))
