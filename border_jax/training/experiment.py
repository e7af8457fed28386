"""The one path from a config to a run: read, resolve, plan, run. `Trainer` joins it at the plan."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from border_jax.config import Target
from border_jax.config.base import reading, refuse_live, within
from border_jax.config.experiment_file import ExperimentFile, read_experiment
from border_jax.envs.lending import keeping_the_instance
from border_jax.record import MlflowRecorder, Recorder, TensorboardRecorder, WandbRecorder
from border_jax.record.group import RecorderGroup
from border_jax.training.actors.source import ActorSource
from border_jax.training.planning.config import ExperimentConfig, MlflowConfig, WandbConfig
from border_jax.training.planning.environments import probe_environments
from border_jax.training.planning.first_look import first_look
from border_jax.training.planning.machine import choose_threads
from border_jax.training.planning.plan import Plan, make_plan
from border_jax.training.run_folder.mirror import open_folder
from border_jax.training.running.evaluation import OnEval, choose_evaluator
from border_jax.training.running.initial import given_arrays
from border_jax.training.running.session import Session
from border_jax.training.sources.base import Source
from border_jax.training.sources.compiled import JaxEnvSource, OfflineSource
from border_jax.training.sources.host import HostSource, LendingSource
from border_jax.utils.files import url_scheme


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    on_eval: OnEval | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Train a YAML file, a preset or a dict, or continue its run, and return the summary.

    `overrides` has dotted keys. After a stop signal this saves, then raises KeyboardInterrupt or SystemExit.
    """
    deadline = None if time_limit is None else time.monotonic() + time_limit
    with keeping_the_instance():
        return prepare(read_experiment(config, overrides), out, on_eval, deadline, progress=progress).run()[1]


def resolve(file: ExperimentFile) -> ExperimentConfig:
    with reading(file.label):
        refuse_live(file.data, "a file cannot bring back; run the script that made this run")
        return ExperimentConfig.from_dict(file.data)


def default_folder(file: ExperimentFile, config: ExperimentConfig) -> str:
    return config.trainer.model_dir or f"runs/{file.name}-{config.learning_hash()}"


def check(config: ExperimentConfig) -> Plan:
    """Try whatever a run tries before its first step, and write nothing."""
    with keeping_the_instance():
        plan = make_plan(config)
        make_source(plan).close()
        RecorderGroup(make_recorders(config), config.seeds)
        given_arrays(plan)
        first_look(plan, choose_evaluator(plan), trace=True)
    return plan


def prepare(
    file: ExperimentFile,
    out: str | os.PathLike[str] | None,
    on_eval: OnEval | None = None,
    deadline: float | None = None,
    owns_process: bool = False,
    progress: bool | None = None,
) -> Session:
    config = resolve(file)
    folder = os.fspath(out or default_folder(file, config))
    if not url_scheme(folder):
        expanded = Path(folder).expanduser()
        folder = os.fspath(expanded.absolute() if url_scheme(expanded) else expanded)
    config = config.replace(trainer=config.trainer.replace(model_dir=folder))
    with reading(file.label):
        environments = probe_environments(config)
        if owns_process:
            choose_threads(config, environments)
        return make_session(make_plan(config, environments=environments), None, None, on_eval, deadline, progress)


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
        return OfflineSource(plan)
    if plan.env.single_instance:
        return LendingSource(plan)
    return HostSource(plan) if plan.env.on_host else JaxEnvSource(plan)


def make_recorders(config: ExperimentConfig) -> list[Recorder]:
    with within("recorders"):
        return [_make_recorder(entry) for entry in config.recorders]


def _make_recorder(entry: Any) -> Recorder:
    if isinstance(entry, MlflowConfig):
        return MlflowRecorder(uri=entry.uri, experiment=entry.experiment, tags=entry.tags, run_name=entry.run_name)
    if isinstance(entry, WandbConfig):
        return WandbRecorder(entry.project, entry.entity, entry.group, entry.tags, entry.run_name, entry.mode)
    return entry() if isinstance(entry, Target) else entry
