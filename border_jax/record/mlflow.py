"""The recorder that logs to an MLflow tracking store."""

import os
import re
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from border_jax.errors import ConfigError, import_extra
from border_jax.record.base import Record, RunInfo, plain_value
from border_jax.utils.dotted import flatten

_RUN_ID_TAG = "border_jax.run_id"
_BEST_ARTIFACT = "best"
_STATUSES = {"finished": "FINISHED", "failed": "FAILED"}
# MLflow's own limits.
_MAX_NAME_LENGTH = 250
_MAX_PARAM_LENGTH = 6000
_MAX_BATCH = 1000


class MlflowRecorder:
    """Logs the config, tags, numbers and best policy of a run. A resumed run continues its MLflow run.

    Args:
        uri: The tracking server or database. None takes MLflow's own setting.
        experiment: The name of the MLflow experiment.
        tags: Tags for the MLflow run.
        run_name: Its name. None takes the run folder's.
    """

    def __init__(
        self,
        uri: str | None = None,
        experiment: str = "border-jax",
        tags: Mapping[str, Any] | None = None,
        run_name: str | None = None,
    ) -> None:
        for key, value in {"uri": uri, "experiment": experiment, "run_name": run_name}.items():
            if not (isinstance(value, str) and value) and (value is not None or key == "experiment"):
                raise ConfigError(f"expected a non-empty string, got {value!r}", key)
        if not isinstance(tags, Mapping | None):
            raise ConfigError(f"expected a mapping from names to values, got {tags!r}", "tags")
        # This has to come before the import, which starts it.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import_extra("mlflow", "mlflow")
        self.uri = uri
        self.experiment = experiment
        self.tags = dict(tags or {})
        self.run_name = run_name
        self._seed: int | None = None
        self._run = RunInfo(name="", run_id=uuid.uuid4().hex, folder=None, config={}, first_step=0)
        self._client: Any = None  # Set while an MLflow run is open.
        self._mlflow_run_id, self._status = "", "FINISHED"
        self._pending: list[tuple[str, float, int, int]] = []  # Name, value, time in ms, step.
        self._already_logged: set[tuple[str, int]] = set()

    def for_seed(self, seed: int) -> "MlflowRecorder":
        recorder = MlflowRecorder(self.uri, self.experiment, self.tags, self.run_name)
        recorder._seed = seed
        return recorder

    def start(self, run: RunInfo) -> None:
        self.close()
        self._run = run
        self._open()

    def store(self, step: int, record: Record) -> None:
        now = time.time_ns() // 10**6
        for name, raw in record.items():
            if isinstance(value := plain_value(raw), float):
                self._pending.append((_legal_name(name), value, now, int(step)))

    def flush(self) -> None:
        from mlflow.entities import Metric

        while self._pending:
            client = self._open()
            metrics = [
                Metric(name, value, timestamp, step)
                for name, value, timestamp, step in self._pending[:_MAX_BATCH]
                if (name, step) not in self._already_logged
            ]
            client.log_batch(self._mlflow_run_id, metrics=metrics, synchronous=True)
            del self._pending[:_MAX_BATCH]

    def store_best(self, path: Path) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        client = self._open()
        if client.list_artifacts(self._mlflow_run_id, _BEST_ARTIFACT):
            # An upload merges folders, which would mix the files of two policies.
            location = client.get_run(self._mlflow_run_id).info.artifact_uri
            get_artifact_repository(location, client.tracking_uri).delete_artifacts(_BEST_ARTIFACT)
        client.log_artifacts(self._mlflow_run_id, str(path), _BEST_ARTIFACT)

    def store_status(self, status: str) -> None:
        self._status = _STATUSES.get(status, "KILLED")

    def close(self) -> None:
        self.flush()
        client, self._client = self._client, None
        if client:
            client.set_terminated(self._mlflow_run_id, self._status)

    def _open(self) -> Any:
        """The client, with this run found or created."""
        if self._client is None:
            from mlflow import MlflowClient

            client = MlflowClient(self.uri)
            run = self._find_or_create_run(client)
            self._mlflow_run_id = run.info.run_id
            self._log_settings(client, run.data.params)
            # MLflow cannot forget a value, so the steps that a resume repeats keep their first one.
            self._already_logged = {
                (name, metric.step)
                for name in run.data.metrics
                for metric in client.get_metric_history(self._mlflow_run_id, name)
                if metric.step >= self._run.first_step
            }
            self._client = client
        return self._client

    def _find_or_create_run(self, client: Any) -> Any:
        suffix = "" if self._seed is None else f"/seed_{self._seed}"
        identity, name = self._run.run_id + suffix, self.run_name or self._run.name
        experiment_id = _experiment_id(client, self.experiment)
        for run in client.search_runs([experiment_id], f"tags.`{_RUN_ID_TAG}` = '{identity}'", max_results=1):
            client.update_run(run.info.run_id, status="RUNNING")
            return run
        return client.create_run(experiment_id, tags={_RUN_ID_TAG: identity}, run_name=name + suffix if name else None)

    def _log_settings(self, client: Any, logged: Mapping[str, str]) -> None:
        from mlflow.entities import Param, RunTag

        config = self._run.config if self._seed is None else {**self._run.config, "seed": self._seed}
        public = flatten(config, without={"recorders"})  # Theirs may hold a password, as a database URI does.
        settings = {_legal_name(key): str(value)[:_MAX_PARAM_LENGTH] for key, value in public}
        params = [Param(key, value) for key, value in settings.items() if key not in logged]
        # A parameter cannot change, so a new budget or interval becomes a tag.
        stale = client.get_run(self._mlflow_run_id).data.tags
        changed = {
            f"latest.{key}": value
            for key, value in settings.items()
            if logged.get(key, value) != value or f"latest.{key}" in stale
        }
        tags = [RunTag(_legal_name(str(key)), str(value)) for key, value in (self.tags | changed).items()]
        client.log_batch(self._mlflow_run_id, params=params, tags=tags, synchronous=True)


def _experiment_id(client: Any, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if experiment := client.get_experiment_by_name(name):
        return experiment.experiment_id
    try:
        return client.create_experiment(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        return client.get_experiment_by_name(name).experiment_id  # Another job of a sweep was first.


def _legal_name(name: str) -> str:
    """One name that MLflow refuses would cost the whole batch."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:_MAX_NAME_LENGTH].split("/")
    return "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)[:_MAX_NAME_LENGTH]
