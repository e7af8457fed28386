"""What a sweep's jobs do. JAX is imported only inside them, so the sweep's own process holds no device."""

import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from border_jax.config.base import migrate, reading
from border_jax.config.stored import differences, learning_hash
from border_jax.config.yaml_io import read_yaml
from border_jax.errors import CheckpointError, ConfigError
from border_jax.sweeps.grid import Run, describe, describe_method
from border_jax.sweeps.job import Reporter, Scored
from border_jax.training.run_folder.lock import FolderLock

if TYPE_CHECKING:
    from border_jax.config.experiment import ExperimentConfig

_SECONDS_FOR_A_LOST_NODE = 120  # NFS keeps its locks for a lease, usually of 90 s


@dataclass
class Checked:
    finished: dict[Path, dict[str, Any]]  # their summaries
    steps: dict[Path, tuple[int, int]]  # of the others: done, and in all
    platform: str
    n_devices: int  # that a job can see
    devices_a_run: int = 1


def check_all(runs: list[Run], reporter: Reporter) -> Checked:
    """Raises for the first run that `train` would refuse. Seeds share one plan."""
    import jax

    from border_jax.checkpoint.directory import CheckpointDirectory
    from border_jax.checkpoint.lookup import CHECKPOINTS
    from border_jax.training import experiment
    from border_jax.training.run_folder.folder import RunFolder
    from border_jax.training.run_folder.identity import changes, run_identity

    checked = Checked({}, {}, jax.default_backend(), jax.local_device_count())
    configs = _distinct(runs, [experiment.resolve(run.file) for run in runs])
    methods = defaultdict(list)
    for run, given in zip(runs, configs, strict=True):
        config, stored = experiment.settled(experiment.in_folder(given, run.folder), run.file.preset)
        if summary := _summary_if_finished(run.folder, config):
            checked.finished[run.folder] = summary
        if not summary or config.dataset or config.init_from:  # which may have changed under the same path
            method = describe_method(run.values), len(config.seeds), learning_hash(config.replace(seed=0))
            methods[method].append((run, config, stored))
    for seeds in methods.values():
        with reading(seeds[0][0].file.label):
            plan = experiment.check(*seeds[0][1:])
        checked.devices_a_run = max(checked.devices_a_run, len(plan.layout.devices))
        _, total, unit = plan.schedule.progress(plan.schedule.end)
        for run, config, _ in seeds:
            if run.folder.exists():
                own = replace(plan, config=plan.config.replace(seed=config.seed))
                RunFolder(run.folder).inspect(partial(changes, identity=run_identity(own), plan=own))
            if run.folder in checked.finished:
                continue
            saved = CheckpointDirectory(run.folder / CHECKPOINTS).steps() if unit == "steps" else {}
            checked.steps[run.folder] = min(max(saved, default=0), total), total
    return checked


def _distinct(runs: list[Run], configs: list["ExperimentConfig"]) -> list["ExperimentConfig"]:
    seen: dict[str, Run] = {}
    for run, config in zip(runs, configs, strict=True):
        if (first := seen.setdefault(json.dumps(config.to_dict()), run)) is not run:
            raise ConfigError(f"{describe(first.values)} and {describe(run.values)} are the same run", "grid")
    return configs


def _summary_if_finished(folder: Path, config: "ExperimentConfig") -> dict[str, Any] | None:
    """In doubt the run is started, and finds out for itself."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        summary, stored = json.loads((folder / "summary.json").read_bytes()), read_yaml(folder / "config.yaml")
        changed = {found.key for found in differences(config, migrate(stored))} - {"trainer.model_dir"}
        if summary["status"] == "finished" and not changed:
            return summary
    return None


def train_one(run: Run, reporter: Reporter, sends_scores: bool = False) -> dict[str, Any]:
    from border_jax.envs.single_instance import keeping_the_instance
    from border_jax.training.compilation_cache import cache_compilations
    from border_jax.training.experiment import prepare

    if not run.folder.parent.is_dir():
        raise ConfigError(f"{run.folder.parent} is not on {os.uname().nodename}; all nodes must share that folder")
    FolderLock(run.folder, run.folder).wait(_SECONDS_FOR_A_LOST_NODE)
    cache_compilations()
    _keep_threads(run.folder)
    with keeping_the_instance():

        def send(opt_steps: int, record: Any) -> None:
            share = opt_steps / session.plan.schedule.end.opt_steps
            reporter.send(Scored(share, float(np.mean(record["eval_reward"]))))

        session = prepare(run.file, run.folder, send if sends_scores else None, owns_process=True, progress=False)
        reporter.steps, reporter.is_stopping = session.steps_done, session.is_stopping
        return session.run()[1]


def train_and_score(run: Run, episodes: int, reporter: Reporter) -> float | None:
    """On other episodes than those that chose its best policy, or on held-out ones. None if it cannot be trusted."""
    from border_jax.policies.comparison import compare
    from border_jax.policies.judging.estimate import estimate
    from border_jax.policies.judging.log import read_log
    from border_jax.policies.loading import load_policy
    from border_jax.training.experiment import resolve

    if train_one(run, reporter, sends_scores=True)["verdict"] == "diverged":
        return None
    policy, config = load_policy(run.folder, trust_code=True), resolve(run.file)
    if config.env or not (config.dataset and config.dataset.holdout):
        return compare(policy, [], episodes, seed=config.seeds[0])["mean"]
    found = estimate(policy, read_log(config.dataset, policy.spec, policy.dataset_info))
    return found["value"]


def describe_start(run: Run, corners: list[dict[str, Any]], reporter: Reporter) -> dict[str, Any]:
    """What a search needs to know of the config that it starts from. Raises if one of the `corners` is refused."""
    import jax

    from border_jax.training import experiment

    with reading(run.file.label):
        plan = experiment.check(experiment.resolve(run.file))
    for values in corners:
        file = run.file.overridden({"agent.name": plan.config.agent.name} | values)
        experiment.resolve(file._replace(label=f"{file.label} with {describe(values)}"))
    checked = Checked({}, {}, jax.default_backend(), jax.local_device_count(), len(plan.layout.devices))
    config, opt_steps = plan.config.to_dict(), plan.schedule.end.opt_steps
    return {"config": config, "opt_steps": opt_steps, "has_env": bool(plan.eval_env), "checked": checked}


def _keep_threads(folder: Path) -> None:
    """Another number of threads can round differently, so a run keeps its own whatever its share is now."""
    from border_jax.checkpoint.lookup import read_run

    with suppress(ConfigError, CheckpointError):  # there is none yet, or resuming says what is wrong
        if threads := read_run(folder, "last", lambda checkpoint: checkpoint.info["machine"].get("threads")):
            os.environ["PJRT_NPROC"] = str(threads)
