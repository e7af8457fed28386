"""A search's trials, as Optuna keeps them in a journal. Only the process that holds the folder's lock writes it."""

import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from border_jax.errors import ConfigError
from border_jax.sweeps.space import Space, suggest

RUNGS = 6  # a trial may be stopped after one of so many parts of its budget, and after three
_RANDOM_TRIALS = 8


class _NoLock:
    """Optuna's own would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Search:
    def __init__(self, folder: Path, space: Space, start: Any, seed: int) -> None:
        """`start` describes the config, which a search that goes on must still have."""
        journal, self._space, self._seed = folder / "trials.journal", space, seed
        if journal.exists():  # a kill may have torn its last line
            os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it would tell of each trial too
        self._storage = JournalStorage(JournalFileBackend(str(journal), _NoLock()))  # type: ignore[arg-type]
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
        self.study = optuna.create_study(
            storage=self._storage, pruner=pruner, study_name="tune", direction="maximize", load_if_exists=True
        )
        for name, now in (("config", start), ("space", space)):
            if name not in self.study.user_attrs:
                self.study.set_user_attr(name, json.dumps(now, sort_keys=True))
            if self.study.user_attrs[name] != json.dumps(now, sort_keys=True):
                raise ConfigError(
                    f"{folder} holds a search with another {name}; change it back, or choose another folder"
                )

    def unfinished(self, count: int) -> Iterator[optuna.Trial]:
        """Those that were running, and then new ones, each drawn in the light of all that have ended."""
        running = [own.number for own in self.study.trials if own.state is TrialState.RUNNING]
        study_id = self._storage.get_study_id_from_name("tune")
        for number in itertools.chain(running, range(len(self.study.trials), count)):
            self.study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=(self._seed * 100_003 + number) % 2**32
            )
            if number in running:
                yield optuna.Trial(self.study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number))
            else:
                yield self.study.ask()

    def values(self, trial: Any) -> dict[str, Any]:
        return suggest(trial, self._space)

    def is_poor(self, trial: optuna.Trial, share: float, score: float) -> bool:
        """By its best score so far."""
        so_far, rung = self.study.trials[trial.number].intermediate_values, math.floor(share * RUNGS + 0.01)
        if not 0 < rung < RUNGS or rung in so_far:
            return False
        trial.report(max(score, *so_far.values(), -math.inf), rung)
        trial.set_user_attr("share", share)
        return trial.should_prune()

    def end(self, trial: optuna.Trial, score: float | None, pruned: bool = False) -> None:
        """One with no score counts as the worst, so that the search moves away from it."""
        if pruned:
            self.study.tell(trial, state=TrialState.PRUNED)
        else:
            self.study.tell(trial, -math.inf if score is None else score)

    def ended(self) -> list[dict[str, Any]]:
        def status(trial: Any) -> str:
            return (
                "stopped early"
                if trial.state is TrialState.PRUNED
                else "finished"
                if math.isfinite(trial.value)
                else "failed"
            )

        return [
            {
                "number": trial.number,
                "values": self.values(optuna.trial.FixedTrial(trial.params)),
                "status": status(trial),
                "score": trial.value if trial.value is not None and math.isfinite(trial.value) else None,
                "share": trial.user_attrs.get("share", 0.0) if trial.state is TrialState.PRUNED else 1.0,
            }
            for trial in self.study.trials
            if trial.state.is_finished()
        ]


def draw(path: Path, space: Space, trials: list[dict[str, Any]]) -> None:
    """Each setting against the score, those that mattered most first."""
    import matplotlib
    import numpy as np
    from matplotlib.figure import Figure

    from border_jax.analysis.figures import COLORS, PAPER_STYLE, literal

    scored = [trial for trial in trials if trial["score"] is not None]
    ranks = np.argsort(
        np.argsort([(trial["share"], trial["score"]) for trial in scored], axis=0, stable=True), axis=0, stable=True
    ).sum(-1)

    def places(key: str) -> np.ndarray:
        return np.array(
            [space[key].index(x) if isinstance(space[key], list) else x for x in (own["values"][key] for own in scored)]
        )

    def explained(key: str) -> float:
        """The share of the variance in rank that lies between its values, or between their thirds."""
        x = places(key)
        groups = x if isinstance(space[key], list) else np.searchsorted(np.quantile(x, [1 / 3, 2 / 3]), x)
        return float(np.var([ranks[groups == group].mean() for group in groups]) / (ranks.var() or 1))

    columns = min(len(space), 3)
    with matplotlib.rc_context(PAPER_STYLE):
        figure = Figure((3 * columns, 2.6 * -(-len(space) // columns)), layout="constrained")
        for index, key in enumerate(sorted(space, key=explained, reverse=True)):
            ax = figure.add_subplot(-(-len(space) // columns), columns, index + 1)
            for status, color in (("stopped early", "0.65"), ("finished", COLORS[0])):
                own = np.array([trial["status"] == status for trial in scored])
                ax.scatter(
                    places(key)[own], np.array([trial["score"] for trial in scored])[own], 16, color, label=status
                )
            if isinstance(space[key], list):
                ax.set_xticks(range(len(space[key])), [literal(json.dumps(value))[:20] for value in space[key]])
            elif space[key]["log"]:
                ax.set_xscale("log")
            ax.set(
                xlabel=literal(key), ylabel="score", title=f"explains {explained(key):.0%} of the ranks", xmargin=0.08
            )
        figure.axes[0].legend()
        figure.savefig(path, dpi=150)
