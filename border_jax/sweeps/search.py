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
from border_jax.utils.secrets import without_secrets

RUNGS = 6  # A trial may be stopped after one of so many parts of its budget, and after three.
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
        journal, self._seed = folder / "trials.journal", seed
        if journal.exists():  # A kill may have torn its last line.
            os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # Otherwise it would tell of each trial too.
        self._storage = JournalStorage(JournalFileBackend(str(journal), _NoLock()))  # type: ignore[arg-type]
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
        self.study = optuna.create_study(
            storage=self._storage, pruner=pruner, study_name="tune", direction="maximize", load_if_exists=True
        )
        for name, now in (("config", start), ("space", space)):
            if name not in self.study.user_attrs:
                self.study.set_user_attr(name, json.dumps(now, sort_keys=True))
            then, now = (
                without_secrets(json.loads(text), False) for text in (self.study.user_attrs[name], json.dumps(now))
            )
            if then != now:
                raise ConfigError(
                    f"{folder} holds a search with another {name}; change it back, or choose another folder"
                )
        stored = json.loads(self.study.user_attrs["space"])  # Its ends may be the same numbers in another type.
        self.space = {key: stored[key] if isinstance(own, dict) else own for key, own in space.items()}

    def unfinished(self, count: int) -> Iterator[optuna.Trial]:
        """Yield the trials that were running, and then new ones, each drawn in the light of all that have ended."""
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
        return suggest(trial, self.space)

    def is_poor(self, trial: optuna.Trial, share: float, score: float) -> bool:
        """Return whether a trial should stop, by its best score so far."""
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
            if trial.state is TrialState.PRUNED:
                return "stopped early"
            return "finished" if math.isfinite(trial.value) else "failed"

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
