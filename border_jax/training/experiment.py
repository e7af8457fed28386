"""From an experiment file to a run: what `border-jax train` does."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from border_jax.config import Target
from border_jax.config.base import reading, refuse_live, within
from border_jax.config.experiment_file import ExperimentFile, read_experiment
from border_jax.record import MlflowRecorder, Recorder, TensorboardRecorder
from border_jax.training.actors.source import ActorSource
from border_jax.training.planning.config import ExperimentConfig, MlflowConfig
from border_jax.training.planning.machine import choose_threads
from border_jax.training.planning.plan import make_plan, probe_environments
from border_jax.training.running.evaluation import OnEval
from border_jax.training.running.session import Session
from border_jax.training.trainer import synchronous_source


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    on_eval: OnEval | None = None,
    time_limit: float | None = None,
) -> dict[str, Any]:
    """Train a YAML file, a preset or a dict, or continue its run, and return the summary.

    `overrides` has dotted keys. After a stop signal this saves, then raises KeyboardInterrupt or SystemExit.
    """
    deadline = None if time_limit is None else time.monotonic() + time_limit
    return prepare(read_experiment(config, overrides), out, on_eval, deadline).run()[1]


def resolve(file: ExperimentFile) -> ExperimentConfig:
    with reading(file.label):
        refuse_live(file.data, "a file cannot bring back; run the script that made this run")
        return ExperimentConfig.from_dict(file.data)


def default_folder(file: ExperimentFile, config: ExperimentConfig) -> str:
    return config.trainer.model_dir or f"runs/{file.name}-{config.learning_hash()}"


def prepare(
    file: ExperimentFile,
    out: str | os.PathLike[str] | None,
    on_eval: OnEval | None = None,
    deadline: float | None = None,
    owns_process: bool = False,
) -> Session:
    config = resolve(file)
    folder = Path(out or default_folder(file, config)).expanduser()
    config = config.replace(trainer=config.trainer.replace(model_dir=folder))
    with reading(file.label):
        environments = probe_environments(config)
        if owns_process:
            choose_threads(config, environments)
        plan = make_plan(config, environments=environments)
        source = ActorSource(plan) if config.actors else synchronous_source(plan)
        recorders = [TensorboardRecorder(folder / "tensorboard"), *make_recorders(config)]
        return Session(source, recorders, None, on_eval, deadline)


def make_recorders(config: ExperimentConfig) -> list[Recorder]:
    with within("recorders"):
        return [_make_recorder(entry) for entry in config.recorders]


def _make_recorder(entry: Any) -> Recorder:
    if isinstance(entry, MlflowConfig):
        return MlflowRecorder(uri=entry.uri, experiment=entry.experiment, tags=entry.tags, run_name=entry.run_name)
    return entry() if isinstance(entry, Target) else entry
