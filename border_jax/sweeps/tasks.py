"""What a sweep's jobs do. JAX is imported only inside them, so the sweep's own process holds no device."""

import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from border_jax.config.base import migrate, reading
from border_jax.config.stored import differences, learning_hash
from border_jax.config.trainer import ENDLESS_AFTER, LONGEST_EPISODE
from border_jax.config.yaml_io import read_yaml
from border_jax.errors import CheckpointError, ConfigError, NonFiniteError
from border_jax.sweeps import space as spaces
from border_jax.sweeps.conclusion import Outcome
from border_jax.sweeps.grid import Run, describe, describe_method
from border_jax.sweeps.job import Reporter, Scored
from border_jax.training.run_folder.lock import FolderLock
from border_jax.utils.dotted import flatten

if TYPE_CHECKING:
    from border_jax.config.experiment import ExperimentConfig
    from border_jax.training.planning.plan import Plan

_SECONDS_FOR_A_LOST_NODE = 120  # NFS keeps its locks for a lease, usually of 90 s


@dataclass
class Checked:
    finished: dict[Path, dict[str, Any]]  # These are their summaries.
    steps: dict[Path, tuple[int, int]]  # The others have done the first, of the second in all.
    platform: str
    n_devices: int  # A job can see so many.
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
        if not summary or config.dataset or config.init_from:  # Those may have changed under the same path.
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


def train_one(run: Run, reporter: Reporter) -> dict[str, Any]:
    """Train or continue a sweep's run, and return its summary."""
    return _train(run, reporter, sends_scores=False)[1]


def _train(run: Run, reporter: Reporter, sends_scores: bool) -> tuple["Plan", dict[str, Any]]:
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
            if not session.plan.spec.limits:  # Otherwise a trial could be stopped for one that is over them.
                reporter.send(Scored(share, float(np.mean(record["eval_reward"]))))

        session = prepare(run.file, run.folder, send if sends_scores else None, progress=False)
        reporter.steps, reporter.is_stopping = session.steps_done, session.is_stopping
        return session.plan, session.run()[1]


class OnHeldOut(NamedTuple):
    """How a search scores a run that has no env."""

    gamma: float  # That of the starting config, since scores under different discounts cannot be compared.
    confirming: bool  # Trials are chosen on one half of the held-out episodes, and confirmed on the other.


def train_and_score(run: Run, episodes: int, on_log: OnHeldOut | None, reporter: Reporter) -> Outcome:
    """Train a run, and score it on other episodes than those that chose its best policy, or on held-out ones."""
    from border_jax.judging.comparison import compare
    from border_jax.judging.costs import broken
    from border_jax.judging.estimates.estimate import fitted_value
    from border_jax.judging.estimates.log import read_log
    from border_jax.judging.verdict import BREAKS_CONSTRAINT
    from border_jax.policies.loading import load_policy

    try:
        plan, summary = _train(run, reporter, sends_scores=True)
    except NonFiniteError:
        return Outcome(diverged=True)
    if summary["verdict"] == "diverged":
        return Outcome(diverged=True)
    if summary["verdict"] == BREAKS_CONSTRAINT:
        return Outcome(breaks_constraint=True)
    # The folder may have come from someone else, so the code to run is the config's, never its own.
    policy, config = load_policy(run.folder, agent=plan.config.agent).in_env(plan.eval_env), plan.config
    if not (on_log and config.dataset):
        if not (plan.environments.eval_time_limit or "eval_max_steps" in config.trainer.written()):
            # A run's own cutoff follows its training episodes, and scores over different spans cannot be compared.
            policy.episode_cutoff = min(max(ENDLESS_AFTER, _budget(config) // episodes), LONGEST_EPISODE)
        scores = compare(policy, [], episodes, seed=config.seeds[0])
        return Outcome(breaks_constraint=True) if broken(scores.get("constraints", {})) else Outcome(scores["mean"])
    log = read_log(config.dataset, policy.spec, policy.dataset_info)
    found = fitted_value(policy, replace(log, dataset=log.dataset.part(0.5, on_log.confirming)), on_log.gamma)
    return Outcome(found[0], resamples=found[1]) if found else Outcome()


def _budget(config: "ExperimentConfig") -> int:
    return config.trainer.max_env_steps or config.trainer.max_opts or 0


def describe_start(run: Run, space: spaces.Space, reporter: Reporter) -> dict[str, Any]:
    """What a search needs to know of the config that it starts from. Raises if an end of the space is refused."""
    import jax

    from border_jax.training import experiment

    with reading(run.file.label):
        config = experiment.resolve(run.file)
        if config.trainer.max_total_env_steps is not None:
            problem = "cannot hold for a search, which trains many runs and plays more episodes to score each"
            raise ConfigError(f"{problem}; use trainer.max_env_steps", "trainer.max_total_env_steps")
        plan = experiment.check(config)

    def resolved(values: dict[str, Any]) -> "ExperimentConfig":
        file = run.file.overridden({"agent.name": plan.config.agent.name} | values)
        return experiment.resolve(file._replace(label=f"{file.label} with {describe(values)}"))

    def takes_fractions(key: str, example: float) -> bool | None:
        if "kwargs" in key.lower().split("."):
            return isinstance(dict(flatten(plan.config.to_dict(), ())).get(key), float) or None
        try:
            resolved({key: example})
        except ConfigError:
            return False
        return True

    for values in spaces.corners(space):
        resolved(values)
    checked = Checked({}, {}, jax.default_backend(), jax.local_device_count(), len(plan.layout.devices))
    settings, opt_steps = plan.config.to_dict(), plan.schedule.end.opt_steps
    episodes = np.count_nonzero(plan.dataset.transitions().first) if plan.dataset else 0
    return {
        "config": settings,
        "opt_steps": opt_steps,
        "has_env": bool(plan.eval_env),
        "training_episodes": int(episodes),
        "space": spaces.typed(space, takes_fractions),
        "checked": checked,
    }


def _keep_threads(folder: Path) -> None:
    """Another number of threads can round differently, so a run keeps its own whatever its share is now."""
    from border_jax.checkpoint.lookup import read_run

    with suppress(ConfigError, CheckpointError):  # There is none yet, or resuming says what is wrong.
        if threads := read_run(folder, "last", lambda checkpoint: checkpoint.info["machine"].get("threads")):
            os.environ["PJRT_NPROC"] = str(threads)
