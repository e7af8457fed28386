"""The one path from a config to a run: read, resolve, plan, run. `Trainer` joins it at the plan."""

import glob
import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from border_jax.config import Target
from border_jax.config.base import reading, refuse_live, within
from border_jax.config.experiment import AutoAgent, ExperimentConfig, MlflowConfig, WandbConfig
from border_jax.config.experiment_file import ExperimentFile, read_experiment
from border_jax.config.stored import continuing, differences, learning_differences, learning_hash
from border_jax.datasets.minari_source import own_env_adjusted
from border_jax.envs.make import canonical_id
from border_jax.envs.single_instance import keeping_the_instance
from border_jax.errors import BorderError, ConfigError
from border_jax.record import MlflowRecorder, Recorder, TensorboardRecorder, WandbRecorder
from border_jax.record.group import RecorderGroup
from border_jax.training.actors.source import ActorSource
from border_jax.training.compilation_cache import caching_compilations
from border_jax.training.planning.env_check import env_check, say_if_endless
from border_jax.training.planning.hints import with_likeliest_key
from border_jax.training.planning.plan import Plan, make_plan
from border_jax.training.run_folder.folder import RunFolder
from border_jax.training.run_folder.mirror import open_folder
from border_jax.training.running.evaluation import OnEval, choose_evaluator
from border_jax.training.running.initial import given_arrays
from border_jax.training.running.session import Session
from border_jax.training.sources.base import Source
from border_jax.training.sources.compiled import CompiledSource, JaxEnvSource
from border_jax.training.sources.host import HostSource, SharedEnvSource
from border_jax.training.sources.host_blocks import BlockSource
from border_jax.utils.files import url_scheme
from border_jax.utils.secrets import refuse_hidden_passwords

logger = logging.getLogger(__name__)


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    on_eval: OnEval | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Train a run to its budget, or continue it if its folder is already there.

    Args:
        config: An env's id or entry point, a YAML file, the name of a preset, or a dict.
        overrides: Values by dotted key, such as `{"agent.gamma": 0.9}`.
        out: The run folder, or the URL of one in an object store. By default it lies under `runs`.
        on_eval: Is called as `on_eval(opt_steps, record)` after each evaluation. If it returns True, the run stops.
        time_limit: The seconds after which the run saves and stops.
        progress: True reports on stderr even where logging is not set up, and False hides the progress bar.

    Returns:
        What `summary.json` holds, such as the `status`, the `verdict` and `best_eval_reward`.

    Raises:
        ConfigError: If the config, the env or the dataset is refused. Nothing has been written then.
        KeyboardInterrupt: After Ctrl-C, once the run is saved. Other stop signals raise SystemExit.

    Example:
        >>> summary = bj.train("CartPole-v1", {"trainer.max_env_steps": 30_000}, out="runs/cartpole")
    """
    deadline = None if time_limit is None else time.monotonic() + time_limit
    with keeping_the_instance(), caching_compilations():
        return prepare(read_experiment(config, overrides), out, on_eval, deadline, progress=progress).run()[1]


def resolve(file: ExperimentFile) -> ExperimentConfig:
    with reading(file.label):
        refuse_live(file.data, "a file cannot bring back; run the script that made this run")
        refuse_hidden_passwords(file.data)
        sections = ExperimentConfig._as_mapping(file.data)
        try:
            config = ExperimentConfig.from_dict(
                sections | own_env_adjusted(sections.get("env"), sections.get("dataset"))
            )
        except ConfigError as error:
            raise with_likeliest_key(error) from error.__cause__
        return with_canonical_id(config.as_written(config.written() - file.tuned))


def with_canonical_id(config: ExperimentConfig) -> ExperimentConfig:
    return config.with_defaults(env=config.env and config.env.with_defaults(id=canonical_id(config.env)))


def default_folder(file: ExperimentFile, config: ExperimentConfig) -> str:
    """A run that began with other defaults has another hash, so those of its name are asked first."""
    if config.trainer.model_dir:
        return config.trainer.model_dir
    own = Path("runs", f"{file.name}-{learning_hash(config)}")
    namesakes = Path("runs").glob(f"{glob.escape(file.name)}-{'[0-9a-f]' * 8}")
    for path in sorted(namesakes, key=lambda path: (path != own, -path.stat().st_mtime)):
        with suppress(BorderError):
            stored = RunFolder(path).stored()
            if stored and not learning_differences(continuing(config, stored, file.preset), stored["config"]):
                return str(path)
    return str(own)


def settled(config: ExperimentConfig, preset: str | None = None) -> tuple[ExperimentConfig, dict[str, Any] | None]:
    """With the values of the run in its `model_dir`, if there is one, and that run's manifest."""
    if not (config.trainer.model_dir and (stored := open_folder(config.trainer.model_dir).stored())):
        return config, None
    continued = continuing(config, stored, preset)
    if isinstance(config.agent, AutoAgent) and not isinstance(continued.agent, AutoAgent):
        config = config.with_defaults(agent=config.agent.named(continued.agent.name))
    kept = [found for found in differences(continued, config.as_stored()) if found.was not in ("auto", None)]
    if kept:
        shown = ", ".join(f"{found.key}={json.dumps(found.now)}" for found in kept)
        logger.info("Keys that you did not set keep the values that this run began with: %s", shown)
    return continued, stored


def in_folder(config: ExperimentConfig, folder: str | os.PathLike[str]) -> ExperimentConfig:
    if not url_scheme(folder := os.fspath(folder)):
        expanded = Path(folder).expanduser()
        folder = os.fspath(expanded.absolute() if url_scheme(expanded) else expanded)
    return config.with_defaults(trainer=config.trainer.replace(model_dir=folder))


def check(config: ExperimentConfig, stored: Mapping[str, Any] | None = None, whole_episode: bool = False) -> Plan:
    """Try whatever a run tries before its first step, and write nothing.

    With `whole_episode`, also see whether an episode ends.
    """
    with keeping_the_instance():
        plan = make_plan(config, stored=stored)
        make_source(plan).close()
        RecorderGroup(make_recorders(config), config.seeds)
        if not stored:
            given_arrays(plan)
            env_check(plan, choose_evaluator(plan), trace=True)
            if whole_episode:
                say_if_endless(plan)
    return plan


def prepare(
    file: ExperimentFile,
    out: str | os.PathLike[str] | None,
    on_eval: OnEval | None = None,
    deadline: float | None = None,
    progress: bool | None = None,
) -> Session:
    config = resolve(file)
    config, stored = settled(in_folder(config, out or default_folder(file, config)), file.preset)
    with reading(file.label):
        plan = make_plan(config, stored=stored)
        return make_session(plan, None, None, on_eval, deadline, progress)


def make_session(
    plan: Plan,
    recorders: Sequence[Recorder] | None,
    evaluator: Any,
    on_eval: OnEval | None,
    deadline: float | None,
    progress: bool | None = None,
) -> Session:
    """With no `recorders`, the run gets TensorBoard and those of its config."""
    model_dir = plan.config.trainer.model_dir
    folder = open_folder(model_dir) if model_dir else None
    if recorders is None:
        assert folder
        recorders = [TensorboardRecorder(folder.path / "tensorboard"), *make_recorders(plan.config)]
    return Session(make_source(plan), folder, recorders, evaluator, on_eval, deadline, progress)


def make_source(plan: Plan) -> Source:
    if plan.config.actors:
        return ActorSource(plan)
    if plan.env is None or plan.config.offline:
        return CompiledSource(plan)
    if plan.env.single_instance:
        return SharedEnvSource(plan)
    if not plan.env.on_host:
        return JaxEnvSource(plan)
    return BlockSource(plan) if plan.config.trainer.steps_per_block > 1 else HostSource(plan)


def make_recorders(config: ExperimentConfig) -> list[Recorder]:
    with within("recorders"):
        return [_make_recorder(entry) for entry in config.recorders]


def _make_recorder(entry: Any) -> Recorder:
    if isinstance(entry, MlflowConfig):
        return MlflowRecorder(uri=entry.uri, experiment=entry.experiment, tags=entry.tags, run_name=entry.run_name)
    if isinstance(entry, WandbConfig):
        return WandbRecorder(entry.project, entry.entity, entry.group, entry.tags, entry.run_name, entry.mode)
    return entry() if isinstance(entry, Target) else entry
