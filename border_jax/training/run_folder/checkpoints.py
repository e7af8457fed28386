"""What a run's checkpoints hold, and how a run comes back from them."""

import dataclasses
import json
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from border_jax.agents.learner import AgentState
from border_jax.checkpoint.directory import CheckpointDirectory, set_aside
from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.lookup import CHECKPOINTS
from border_jax.distributed import get_rank, get_world_size, is_main_process
from border_jax.errors import CheckpointError, ConfigError
from border_jax.parallel.hosts import exchange
from border_jax.training.planning.machine import describe_machine, is_small
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.base import Source
from border_jax.training.stepping.state import Clock, TrainState

logger = logging.getLogger(__name__)


@dataclass
class RunHistory:
    """What the loop remembers beside the train state."""

    fired_at: int = 0  # the last optimization step whose events are done
    evaluated_at: int | None = None
    scores: list[float] | None = None  # of that evaluation, by seed
    exact: bool = True
    steady_opts: int = 0
    steady_seconds: float = 0.0
    compile_seconds: float = 0.0  # of the latest start that trained, like the next two
    event_seconds: float = 0.0
    versions: dict[str, str | None] = field(default_factory=dict)
    window: dict[str, Any] = field(default_factory=dict)
    envs: list[Any] | None = None  # each process's snapshot


def run_identity(plan: Plan) -> dict[str, Any]:
    """What every checkpoint says about its run: enough to load the policy, and to refuse another run."""
    identity = {
        "config": plan.config.to_dict(),
        "settings": plan.config.learning_settings(),
        "seeds": plan.layout.seeds,
        "n_devices": len(plan.layout.devices),
        "spec": plan.learner.spec.to_dict(),
        "eval_env": plan.eval_env and plan.eval_env.to_dict(),
        "dataset_digest": plan.dataset and plan.dataset.digest(),
        "machine": describe_machine(plan.layout, is_small(plan.config.agent, plan.learner.spec)),
    }
    return json.loads(json.dumps(identity))


class Checkpoints:
    def __init__(self, plan: Plan, folder: Path, identity: dict[str, Any]) -> None:
        self._plan, self._identity = plan, identity
        self.directory = CheckpointDirectory(folder / CHECKPOINTS, plan.config.trainer.keep_checkpoints)
        self.machine_changes: list[str] = []  # since the checkpoint that was restored

    def save(self, source: Source, agent: AgentState, history: RunHistory) -> None:
        """`agent` is the state's, on the host and without an axis of devices."""
        state = source.carry.state
        items = {
            "policy": self._plan.learner.policy(agent),
            "agent": agent,
            "experience": self._plan.layout.to_global(_experience(state)),
        }
        info = {**self._identity, **source.position._asdict(), "ledger": dataclasses.asdict(history)}
        self.directory.save(source.position.opt_steps, items, info)

    def restore(self, source: Source) -> tuple[TrainState, RunHistory] | None:
        """From the newest checkpoint that is whole on every process."""
        damaged = []
        for path in self.directory.steps().values():
            try:
                restored, problem = self._read(Checkpoint.open(path), source), None
            except CheckpointError as error:
                restored, problem = None, str(error)
            if problem := next(filter(None, exchange(problem)), None):
                damaged.append((path, problem))
                continue
            for bad, problem in damaged if is_main_process() else []:
                kept = set_aside(bad, "damaged")
                logger.warning(
                    "%s. It is kept as %s, and the run falls back to step %s.", problem, kept.name, path.name
                )
            return restored
        if damaged:
            raise CheckpointError(
                f"{damaged[0][1]}, and no earlier checkpoint is whole. To start again, move {self.directory.folder} away"
            )
        return None

    def _read(self, checkpoint: Checkpoint, source: Source) -> tuple[TrainState, RunHistory]:
        layout, info, shape = self._plan.layout, checkpoint.info, source.state_shape()
        history = RunHistory(**info["ledger"])
        if history.envs and len(history.envs) != get_world_size():
            raise ConfigError(f"this run has {len(history.envs)} processes, not {get_world_size()}; use as many")
        agent_shape = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[len(layout.device_axis) :], x.dtype), shape.agent
        )
        agent = layout.replicate(checkpoint.read("agent", agent_shape))
        checkpoint.read_arrays("policy")  # only to notice damage now, while there is a checkpoint to fall back to
        experience = layout.from_global(checkpoint.read("experience", layout.to_global(_experience(shape))))
        clock = Clock(*(layout.replicate(np.uint32(info[name])) for name in Clock._fields))

        old, new = info["machine"], self._identity["machine"]
        self.machine_changes = [
            f"{key} was {old[key]} and is {new.get(key)}" for key in old if old[key] != new.get(key)
        ]
        return TrainState(clock=clock, agent=agent, **experience), history


def own_snapshot(history: RunHistory) -> Any:
    return history.envs[get_rank()] if history.envs else None


def _experience(state: TrainState) -> dict[str, Any]:
    """What differs between devices."""
    return {"key": state.key, "replay": state.replay, "sampler": state.sampler}
