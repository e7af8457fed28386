"""The recorder that logs to Weights & Biases."""

import copy
import os
import uuid
from collections.abc import Sequence
from typing import Any

from border_jax.errors import ConfigError, import_extra
from border_jax.record.base import Record, RunInfo, plain_value

_STEP = "opt_steps"
_EXIT_CODES = {"finished": 0, "failed": 1}
_STOPPED = 255
_FINISH_SECONDS = 20.0  # W&B's own default is no limit, also in its exit hook


class WandbRecorder:
    """Logs the config and the numbers of a run. A resumed run continues its W&B run.

    Args:
        project: The W&B project.
        entity: The user or team. None takes W&B's own default.
        group: The group of runs. With several seeds, None takes the run's name.
        tags: Tags for the W&B run.
        run_name: Its name. None takes the run folder's.
        mode: `online` or `offline`. None leaves it to `WANDB_MODE`.
    """

    def __init__(
        self,
        project: str = "border-jax",
        entity: str | None = None,
        group: str | None = None,
        tags: Sequence[str] = (),
        run_name: str | None = None,
        mode: str | None = None,
    ) -> None:
        if isinstance(tags, str):
            raise ConfigError(f"expected a list of names, got {tags!r}", "tags")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import_extra("wandb", "wandb")
        self.project, self.entity, self.group, self.tags = project, entity, group, tuple(tags)
        self.run_name, self.mode = run_name, mode
        self._seed: int | None = None
        self._run = RunInfo(name="", run_id=uuid.uuid4().hex, folder=None, config={}, first_step=0)
        self._client: Any = None  # Set while a W&B run is open.
        self._status = "finished"

    def for_seed(self, seed: int) -> "WandbRecorder":
        recorder = copy.copy(self)
        recorder._seed, recorder._client = seed, None
        return recorder

    def start(self, run: RunInfo) -> None:
        self.close()
        self._run = run
        self._open()

    def store(self, step: int, record: Record) -> None:
        # W&B's own step cannot go back, as a resume does, so charts are drawn against a series.
        numbers = {name: value for name, raw in record.items() if isinstance(value := plain_value(raw), float)}
        self._open().log({**numbers, _STEP: int(step)})

    def flush(self) -> None:
        """The client's own process writes and uploads as records come."""

    def store_status(self, status: str) -> None:
        self._status = status

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.summary["status"] = self._status
            client.finish(_EXIT_CODES.get(self._status, _STOPPED))

    def _open(self) -> Any:
        if self._client is None:
            wandb, name = import_extra("wandb", "wandb"), self.run_name or self._run.name
            suffix = "" if self._seed is None else f"-seed-{self._seed}"
            finish_timeout = float(os.environ.get("WANDB_FINISH_TIMEOUT") or _FINISH_SECONDS)
            client = wandb.init(
                project=self.project,
                entity=self.entity,
                group=self.group or (name if suffix else None),
                tags=self.tags or None,
                name=name + suffix if name else None,
                id=self._run.run_id + suffix,
                mode=self.mode,
                resume="allow",
                reinit="create_new",  # This leaves alone other seeds' runs, and the program's own.
                settings=wandb.Settings(console="off", finish_timeout=finish_timeout),
            )
            # The others may hold passwords.
            config = {key: value for key, value in self._run.config.items() if key != "recorders"}
            client.config.update(config | ({"seed": self._seed} if suffix else {}), allow_val_change=True)
            client.define_metric("*", step_metric=_STEP)
            self._client = client
        return self._client
