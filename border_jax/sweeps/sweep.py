"""`sweep`: check every combination, then train those that are not finished."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from border_jax.config.base import reading
from border_jax.config.experiment_file import read_experiment
from border_jax.errors import BorderError, ConfigError
from border_jax.sweeps import grid as grids
from border_jax.sweeps.engines import Engine, RayCluster, ThisMachine
from border_jax.sweeps.grid import Run
from border_jax.sweeps.job import Advanced, Ended, Share
from border_jax.sweeps.runner import Runner, Task
from border_jax.sweeps.tasks import Checked, check_all, train_one
from border_jax.training.run_folder.lock import FolderLock
from border_jax.training.running.progress import Progress
from border_jax.utils.files import refuse_url
from border_jax.utils.ray_cluster import connected

logger = logging.getLogger(__name__)


def sweep(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    grid: Mapping[str, Sequence[Any]],
    out: str | os.PathLike[str],
    jobs: int | None = None,
    ray: str | bool | None = None,
    progress: bool | None = None,
) -> list[dict[str, Any]]:
    """Train each combination of a grid in a folder of its own, or continue those runs.

    After a stop signal all runs save, and this raises KeyboardInterrupt or SystemExit.

    Args:
        config: An env's id or entry point, a YAML file, the name of a preset, or a dict.
        overrides: Values by dotted key, such as `{"agent.gamma": 0.9}`.
        grid: A list of values for each dotted key.
        out: The folder that holds the runs.
        jobs: How many runs train at a time.
        ray: The address of a Ray cluster to train on, or True for one on this machine.
        progress: False hides the progress bar.

    Returns:
        Each run's summary, with its `folder` and its values of the `grid`. A run that failed has the `status` `failed`,
        and an `error`.
    """
    folder = out_folder(out, jobs)
    runs = _runs(config, dict(overrides or {}), grid, folder)
    with engine_for(runs, ray) as engine:
        runner = Runner(engine)
        logger.info("Checking %s", f"{len(runs):,} runs" if runs[1:] else "1 run")
        checked = run_check(runner, partial(check_all, runs))
        shares = engine.shares(min(jobs or engine.default_jobs, len(checked.steps) or 1), checked)
        with FolderLock(folder, out):
            summaries = _train(runner, runs, checked, shares, progress)
    if len(cutoffs := {summary.get("episodes_cut_at") for summary in summaries.values()} - {None}) > 1:
        logger.warning(
            "These runs cut their episodes off after different numbers of steps (%s), so their scores cannot be "
            "compared; set env.max_episode_steps or trainer.eval_max_steps",
            ", ".join(map(str, sorted(cutoffs, key=str))),
        )
    return [{**summaries[run.folder], "folder": str(run.folder), "grid": run.values} for run in runs]


def out_folder(out: str | os.PathLike[str], jobs: int | None) -> Path:
    refuse_url(out)
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise ConfigError(f"should be 1 or more, got {jobs!r}", "jobs")
    return Path(out).expanduser().absolute()


@contextmanager
def engine_for(runs: list[Run], ray: str | bool | None) -> Iterator[Engine]:
    if not ray:
        yield ThisMachine()
        return
    with connected("local" if ray is True else ray) as cluster:
        yield RayCluster(cluster, _most_devices(runs))


def _runs(config: Any, overrides: dict[str, Any], grid: Mapping[str, Any], folder: Path) -> list[Run]:
    combinations, base = grids.combinations(grid), read_experiment(config, overrides)
    for key in map(str.lower, [*grid, *overrides]):
        if key == "trainer.model_dir":
            raise ConfigError("is the sweep's to choose; use --out", key)
    if both := sorted(set(map(str.lower, grid)) & set(map(str.lower, overrides))):
        raise ConfigError("is both an override and in the grid; keep one", both[0])
    sections = tuple(f"{key.lower()}." for key in grid)  # A value of the grid may replace one of these whole.
    runs, within_the_grid = [], {key: value for key, value in overrides.items() if key.lower().startswith(sections)}
    for values in combinations:
        label = f"{base.label} with {grids.describe(values)}"
        with reading(label):
            file = base.overridden(values | within_the_grid)._replace(label=label)
        runs.append(Run(values, file, folder / grids.folder_name(values)))
    return runs


def _most_devices(runs: list[Run]) -> int:
    return max(count if isinstance(count := run.file.data.get("devices"), int) else 1 for run in runs)


def run_check(runner: Runner, check: Task) -> Any:
    """Run a check in a process of its own, and return its result."""
    ((_, ended),) = runner.run([("the check", check)], [Share()])
    assert isinstance(ended, Ended)
    if ended.error:
        raise (ConfigError if ended.bad_input else BorderError)(ended.error)
    return ended.result


def _train(
    runner: Runner, runs: list[Run], checked: Checked, shares: list[Share], shown: bool | None
) -> dict[Path, dict[str, Any]]:
    summaries = dict(checked.finished)
    left = {grids.describe(run.values): run for run in runs if run.folder not in summaries}
    if not left:
        return summaries
    logger.info("Training %d of %d, %d at a time", len(left), len(runs), len(shares))
    done = {name: checked.steps[run.folder][0] for name, run in left.items()}
    steps, total = sum(done.values()), sum(each for _, each in checked.steps.values())
    news = runner.run([(name, partial(train_one, run)) for name, run in left.items()], shares)
    with Progress(steps, total, "steps of all runs", shown) as progress, closing(news):
        for name, message in news:
            folder = left[name].folder
            reached = message.steps if isinstance(message, Advanced) else checked.steps[folder][1]
            steps, done[name] = steps + max(0, reached - done[name]), max(reached, done[name])
            if isinstance(message, Ended):
                summaries[folder] = message.result or {"status": "failed", "error": message.error}
                if message.error:
                    logger.error("%s failed: %s", name, message.error)
                else:
                    logger.info("Finished %s (%d of %d have ended)", name, len(summaries), len(runs))
            progress.update(min(steps, total), None)
    return summaries
