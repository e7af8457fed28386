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

from border_jax.config.base import CONFIG_VERSION, as_plain_data, reading, refuse_live
from border_jax.config.experiment_file import ExperimentFile, read_experiment
from border_jax.config.yaml_io import format_yaml
from border_jax.errors import BorderError, ConfigError, import_extra
from border_jax.sweeps import space as spaces
from border_jax.sweeps.conclusion import START, Outcome, conclude
from border_jax.sweeps.grid import MAX_RUNS, Run, describe
from border_jax.sweeps.job import Ended, Scored, Share
from border_jax.sweeps.runner import Runner, Task
from border_jax.sweeps.sweep import engine_for, out_folder, run_check
from border_jax.sweeps.tasks import OnHeldOut, describe_start, train_and_score
from border_jax.training.run_folder.lock import FolderLock
from border_jax.utils.files import refuse_overwriting, write_text
from border_jax.utils.secrets import without_secrets

logger = logging.getLogger(__name__)

_FINALISTS, _FRESH_SEEDS, _EPISODES, _HOLDOUT = 2, 3, 30, 0.2
_RETRIES = 2  # A simulator may drop its link once, which says nothing about the settings.
_FEWEST_HELD_OUT = 20  # An estimate needs ten episodes, and choosing and confirming each have their own.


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
    """Search for better settings, or continue that search, and write the best ones to `best.yaml`.

    After a stop signal all trials save, and this raises KeyboardInterrupt or SystemExit.

    Args:
        config: An env's id or entry point, a YAML file, the name of a preset, or a dict.
        overrides: Values by dotted key, such as `{"agent.gamma": 0.9}`.
        trials: How many settings to try.
        out: The folder of the search.
        space: A list of values, or a range with `low` and `high`, for each dotted key. By default it suits the agent.
        jobs: How many runs train at a time.
        ray: The address of a Ray cluster to train on, or True for one on this machine.

    Returns:
        What `tune.json` holds.
    """
    searching = import_extra("border_jax.sweeps.search", "tune")
    drawing = import_extra("border_jax.sweeps.search_figure", "tune")
    if type(trials) is not int or not 0 < trials <= MAX_RUNS:
        raise ConfigError(f"should be 1 to {MAX_RUNS:,}, got {trials!r}", "trials")
    folder, base, given = out_folder(out, jobs), read_experiment(config, overrides), spaces.checked(space or {})
    refuse_live(as_plain_data(base.data), "best.yaml cannot hold; name it as a target")
    refuse_overwriting(folder / "best.yaml", [base.label])
    with engine_for([Run({}, base, folder)], ray) as engine:
        runner = Runner(engine)
        start = run_check(runner, partial(describe_start, Run({}, base, folder), given))
        if isinstance(seed := start["config"]["seed"], list):
            raise ConfigError("should be one number, since the search chooses its own fresh seeds", "seed")
        for_trials = _for_trials(start, searching.RUNGS)
        with FolderLock(folder, out):
            space = start["space"] or spaces.agents_own(start["config"])
            search = searching.Search(folder, space, without_secrets(as_plain_data(base.data)), seed)
            shares = engine.shares(jobs or engine.default_jobs, start["checked"])
            gamma = None if start["has_env"] else start["config"]["agent"]["gamma"]
            job = _Tuning(runner, shares, base, for_trials, gamma, folder)
            job.search(search, trials)
            result = job.conclude(ended := search.ended(), seed)
            drawing.draw(folder / "tune.png", space, ended)
    return result


def _for_trials(start: dict[str, Any], rungs: int) -> dict[str, Any]:
    """What every trial needs to be scored, and to be stopped early."""
    config = start["config"]
    if not start["has_env"]:
        given = config["dataset"]["holdout"]
        episodes = round(start["training_episodes"] / (1 - given))
        if round((given or _HOLDOUT) * episodes) < _FEWEST_HELD_OUT:
            problem = f"should hold out {_FEWEST_HELD_OUT} or more of the {episodes:,} episodes, to score trials on"
            raise ConfigError(problem, "dataset.holdout")
        return {"dataset.holdout": given or _HOLDOUT}
    if not config["trainer"]["eval_episodes"]:
        raise ConfigError("is 0, but trials are scored by their evaluations", "trainer.eval_episodes")
    return {"trainer.eval_interval": -(-start["opt_steps"] // rungs), "trainer.eval_threshold": None}


@dataclass
class _Tuning:
    runner: Runner
    shares: list[Share]
    base: ExperimentFile
    for_trials: dict[str, Any]
    gamma: float | None  # Under which runs are scored on their log, if there is no env.
    folder: Path

    def _task(self, name: str, values: dict[str, Any], confirming: bool, **more: Any) -> tuple[str, Task]:
        on_log = None if self.gamma is None else OnHeldOut(self.gamma, confirming)
        with reading(name):
            file = self.base.overridden(self.for_trials | values | more)
        return name, partial(train_and_score, Run(values, file, self.folder / name), _EPISODES, on_log)

    def search(self, search: Any, count: int) -> None:
        running, poor = {}, set()

        def tasks() -> Iterator[tuple[str, Task]]:
            for trial in search.unfinished(count):
                running[name := f"trial_{trial.number}"] = trial
                yield self._task(name, search.values(trial), confirming=False)

        with closing(self.runner.run(tasks(), self.shares, _RETRIES)) as news:
            for name, message in news:
                trial = running[name]
                if isinstance(message, Scored) and name not in poor and search.is_poor(trial, *message):
                    poor.add(name)
                    search.end(trial, None, pruned=True)
                    self.runner.stop(name)
                elif isinstance(message, Ended):
                    if name not in poor:
                        search.end(trial, message.result and message.result.score)
                    outcome = "stopped early" if name in poor else message.error or message.result
                    values = describe(search.values(trial))
                    logger.info("Trial %d of %d, %s: %s", trial.number + 1, count, values, outcome)

    def conclude(self, trials: list[dict[str, Any]], seed: int) -> dict[str, Any]:
        """The winner of a noisy search was lucky, so the best few run again, beside the config that it started from."""
        ranked = sorted((own for own in trials if own["status"] == "finished"), key=lambda own: -own["score"])
        if not ranked:
            raise BorderError(f"no trial finished with a score; their logs are in {self.folder}")
        entries: dict[str, Any] = {START: {}}
        entries |= {f"trial_{own['number']}": own["values"] for own in ranked[:_FINALISTS]}
        outcomes = self._on_fresh_seeds(entries, [(seed + 1 + more) % 2**32 for more in range(_FRESH_SEEDS)])
        found = conclude(outcomes)
        best = without_secrets(as_plain_data(self.base.overridden(entries[found.winner]).data))
        write_text(self.folder / "best.yaml", format_yaml({"version": CONFIG_VERSION, **best}))
        result = {
            "version": 1,
            "helped": found.helped,
            "conclusion": found.text,
            "best": entries[found.winner],
            "interval": found.interval,
            "fresh_scores": {name: [run.score for run in runs] for name, runs in outcomes.items()},
            "cost": sum(own["share"] for own in trials),
            "trials": trials,
        }
        write_text(self.folder / "tune.json", json.dumps(without_secrets(result), indent=2) + "\n")
        return result

    def _on_fresh_seeds(self, entries: dict[str, dict[str, Any]], seeds: list[int]) -> dict[str, list[Outcome]]:
        """An error is no outcome. A finalist that keeps meeting one is left out, and the starting config may not."""
        path, errors = self.folder / "fresh_outcomes.json", dict[str, str]()
        names = {name: [f"{name}_seed_{seed}" for seed in seeds] for name in entries}
        known = {run: Outcome(*own) for run, own in json.loads(path.read_bytes()).items()} if path.exists() else {}
        tasks = [
            self._task(run, values, confirming=True, seed=seed)
            for name, values in entries.items()
            for run, seed in zip(names[name], seeds, strict=True)
            if run not in known
        ]
        logger.info("Running the starting config and the best %d on fresh seeds", len(entries) - 1)
        with closing(self.runner.run(tasks, self.shares, _RETRIES)) as news:
            for run, message in news:
                if isinstance(message, Ended) and message.error:
                    logger.error("%s failed: %s", run, errors.setdefault(run, message.error))
                elif isinstance(message, Ended):
                    known[run] = message.result
                    write_text(path, json.dumps(known))
                    logger.info("%s: %s", run, message.result)
        outcomes = {name: [known[run] for run in runs] for name, runs in names.items() if not errors.keys() & runs}
        if START not in outcomes or len(outcomes) == 1:
            run, error = next(iter(errors.items()))
            raise BorderError(
                f"{run} keeps failing, so nothing can be concluded; the same command tries again: {error}"
            )
        return outcomes
