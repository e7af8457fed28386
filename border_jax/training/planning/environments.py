"""Which envs a run has, and their spaces. For Gymnasium envs, this does not start JAX."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.lookup import CHECKPOINTS
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.config import EnvConfig
from border_jax.config.base import within
from border_jax.datasets import minari_source
from border_jax.envs.kinds import probe
from border_jax.errors import BorderError, CheckpointError, ConfigError
from border_jax.spaces import Spec
from border_jax.training.planning.config import ExperimentConfig

logger = logging.getLogger(__name__)


class Environments(NamedTuple):
    env: EnvConfig | None
    eval_env: EnvConfig | None
    spec: Spec | None
    cautions: list[str]
    lenient: bool  # as `Spec.lenient`


def probe_environments(config: ExperimentConfig) -> Environments:
    env, minari, lenient = config.env, config.dataset and config.dataset.minari, _is_lenient(config.trainer.model_dir)
    if not minari or (env and not minari_source.is_own_env(env)):
        return _probe(env, env, config, lenient)
    with within("dataset"):
        env = env or minari_source.own_env(minari)
    try:
        return _probe(
            env and (env if lenient or config.offline else minari_source.as_recorded(env)), env, config, lenient
        )
    except minari_source.NoEnv as error:
        if not config.offline:
            raise ConfigError(str(error), "dataset.online") from error
        if config.trainer.eval_episodes:
            logger.warning("%s. The run trains without it, and does not evaluate.", error)
    assert env
    with within("env"):
        return Environments(None, None, replace(minari_source.spec_of(minari, env), lenient=lenient), [], lenient)


def _probe(env: EnvConfig | None, evaluated: EnvConfig | None, config: ExperimentConfig, lenient: bool) -> Environments:
    if env is None or evaluated is None:
        if not config.offline or config.eval_env:
            raise ConfigError("is required, since the dataset names none", "env")
        return Environments(None, None, None, [], lenient)
    with within("env"):
        spec, cautions = probe(env)
    with within("eval_env"):
        eval_env = env if env.single_instance and not config.eval_env else evaluated.overridden(config.eval_env)
        if eval_env != env:
            other, more = probe(eval_env)
            if other != spec:
                raise ConfigError(f"must have the spaces of env ({spec}), but has {other}")
            cautions = list(dict.fromkeys(cautions + more))
    return Environments(env, eval_env, replace(spec, lenient=lenient), cautions, lenient)


def _is_lenient(model_dir: str | None) -> bool:
    """The first release kept runs in local folders alone. Resuming reports whatever is wrong with one."""
    with suppress(OSError, BorderError):
        for path in (
            CheckpointDirectory(Path(model_dir).expanduser() / CHECKPOINTS).steps().values() if model_dir else ()
        ):
            with suppress(CheckpointError):
                return open_checkpoint(path).info.get("lenient", False)
    return False
