"""`tune`: search for settings, and then find out on fresh seeds whether the best of them help."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from border_jax.analysis.statistics import mean_interval
from border_jax.config.base import CONFIG_VERSION, as_plain_data, reading, refuse_live
from border_jax.config.experiment_file import ExperimentFile, read_experiment
from border_jax.config.yaml_io import format_yaml
from border_jax.errors import BorderError, ConfigError, import_extra
from border_jax.sweeps import space as spaces
from border_jax.sweeps.grid import MAX_RUNS, Run, describe
from border_jax.sweeps.job import Ended, Scored, Share
from border_jax.sweeps.runner import Runner, Task
from border_jax.sweeps.sweep import engine_for, out_folder, run_check
from border_jax.sweeps.tasks import describe_start, train_and_score
from border_jax.training.run_folder.lock import FolderLock
from border_jax.utils.files import write_text
from border_jax.utils.secrets import without_passwords
from border_jax.utils.terminal import format_interval, format_score

logger = logging.getLogger(__name__)

_FINALISTS, _FRESH_SEEDS, _EPISODES, _HOLDOUT = 2, 3, 30, 0.2


def tune(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    trials: int,
    out: str | os.PathLike[str],
    space: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    ray: str | bool | None = None,
) -> dict[str, Any]:
    """Search under `out`, or continue that search, and write `best.yaml` there. Returns what `tune.json` holds.

    After a stop signal all trials save, and this raises KeyboardInterrupt or SystemExit.
    """
    searching = import_extra("border_jax.sweeps.search", "tune")
    drawing = import_extra("border_jax.sweeps.search_figure", "tune")
    if type(trials) is not int or not 0 < trials <= MAX_RUNS:
        raise ConfigError(f"should be 1 to {MAX_RUNS:,}, got {trials!r}", "trials")
    folder, base, given = out_folder(out, jobs), read_experiment(config, overrides), spaces.checked(space or {})
    refuse_live(as_plain_data(base.data), "best.yaml cannot hold; name it as a target")
    with engine_for([Run({}, base, folder)], ray) as engine:
        runner = Runner(engine)
        start = run_check(runner, partial(describe_start, Run({}, base, folder), spaces.corners(given)))
        if isinstance(seed := start["config"]["seed"], list):
            raise ConfigError("should be one number, since the search chooses its own fresh seeds", "seed")
        with FolderLock(folder, out):
            space = given or spaces.agents_own(start["config"])
            search = searching.Search(folder, space, without_passwords(as_plain_data(base.data)), seed)
            shares = engine.shares(jobs or engine.default_jobs, start["checked"])
            job = _Tuning(runner, shares, base, _for_trials(start, searching.RUNGS), folder)
            job.search(search, trials)
            result = job.conclude(ended := search.ended(), seed)
            drawing.draw(folder / "tune.png", space, ended)
    return result


def _for_trials(start: dict[str, Any], rungs: int) -> dict[str, Any]:
    """What every trial needs to be scored, and to be stopped early."""
    config = start["config"]
    if not start["has_env"]:
        return {"dataset.holdout": config["dataset"]["holdout"] or _HOLDOUT}
    if not config["trainer"]["eval_episodes"]:
        raise ConfigError("is 0, but trials are scored by their evaluations", "trainer.eval_episodes")
    return {"trainer.eval_interval": -(-start["opt_steps"] // rungs), "trainer.eval_threshold": None}


@dataclass
class _Tuning:
    runner: Runner
    shares: list[Share]
    base: ExperimentFile
    for_trials: dict[str, Any]
    folder: Path

    def _task(self, name: str, values: dict[str, Any], **more: Any) -> tuple[str, Task]:
        with reading(name):
            file = self.base.overridden(self.for_trials | values | more)
        return name, partial(train_and_score, Run(values, file, self.folder / name), _EPISODES)

    def search(self, search: Any, count: int) -> None:
        running, poor = {}, set()

        def tasks() -> Iterator[tuple[str, Task]]:
            for trial in search.unfinished(count):
                running[name := f"trial_{trial.number}"] = trial
                yield self._task(name, search.values(trial))

        with closing(self.runner.run(tasks(), self.shares)) as news:
            for name, message in news:
                trial = running[name]
                if isinstance(message, Scored) and name not in poor and search.is_poor(trial, *message):
                    poor.add(name)
                    search.end(trial, None, pruned=True)
                    self.runner.stop(name)
                elif isinstance(message, Ended):
                    if name not in poor:
                        search.end(trial, message.result)
                    outcome = "stopped early" if name in poor else _outcome(message)
                    values = describe(search.values(trial))
                    logger.info("Trial %d of %d, %s: %s", trial.number + 1, count, values, outcome)

    def conclude(self, trials: list[dict[str, Any]], seed: int) -> dict[str, Any]:
        """The winner of a noisy search was lucky, so the best few run again, beside the config that it started from."""
        ranked = sorted((own for own in trials if own["status"] == "finished"), key=lambda own: -own["score"])
        if not ranked:
            raise BorderError(f"no trial finished with a score; their logs are in {self.folder}")
        entries: dict[str, Any] = {"start": {}}
        entries |= {f"trial_{own['number']}": own["values"] for own in ranked[:_FINALISTS]}
        scores = self._on_fresh_seeds(entries, [(seed + 1 + more) % 2**32 for more in range(_FRESH_SEEDS)])
        means = {name: -np.inf if None in own else float(np.mean(own)) for name, own in scores.items()}
        winner, rival = (max(names, key=means.__getitem__) for names in (entries, list(entries)[1:]))
        lead, interval = means[rival] - means["start"], None
        if np.isfinite(lead):
            interval = mean_interval(np.subtract(scores[rival], scores["start"]), best_of=len(entries) - 1).bounds
        helped = bool(interval[0] > 0) if interval else lead == np.inf
        shown = {name: "no score" if mean == -np.inf else format_score(mean) for name, mean in means.items()}
        conclusion = (
            f"Tuning {'helped' if helped else 'did not clearly help' if lead > 0 else 'did not help'}: on "
            f"{_FRESH_SEEDS} fresh seeds {rival} scores {shown[rival]}, and the starting config {shown['start']}"
            + (f", a lead of {format_score(lead)}{format_interval(interval)}" if interval else "")
        )
        best = without_passwords(as_plain_data(self.base.overridden(entries[winner]).data))
        write_text(self.folder / "best.yaml", format_yaml({"version": CONFIG_VERSION, **best}))
        result = {
            "version": 1,
            "helped": helped,
            "conclusion": conclusion,
            "best": entries[winner],
            "interval": interval,
            "fresh_scores": scores,
            "cost": sum(own["share"] for own in trials),
            "trials": trials,
        }
        write_text(self.folder / "tune.json", json.dumps(without_passwords(result), indent=2) + "\n")
        return result

    def _on_fresh_seeds(self, entries: dict[str, dict[str, Any]], seeds: list[int]) -> dict[str, list[Any]]:
        path = self.folder / "fresh_scores.json"
        names = {(name, seed): f"{name}_seed_{seed}" for name in entries for seed in seeds}
        known = json.loads(path.read_bytes()) if path.exists() else {}
        tasks = [self._task(own, entries[name], seed=seed) for (name, seed), own in names.items() if own not in known]
        logger.info("Running the starting config and the best %d on fresh seeds", len(entries) - 1)
        with closing(self.runner.run(tasks, self.shares)) as news:
            for name, message in news:
                if isinstance(message, Ended):
                    known[name] = message.result
                    write_text(path, json.dumps(known))
                    logger.info("%s: %s", name, _outcome(message))
        return {name: [known[names[name, seed]] for seed in seeds] for name in entries}


def _outcome(ended: Ended) -> str:
    return ended.error or ("no score" if ended.result is None else format_score(ended.result))
