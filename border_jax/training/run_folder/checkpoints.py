"""What a run's checkpoints hold, and how a run comes back from them."""

import dataclasses
import logging
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.lookup import CHECKPOINTS
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.checkpoint.pieces import PIECES, Pieces
from border_jax.distributed import get_rank, get_world_size, is_distributed, is_main_process
from border_jax.errors import CheckpointError, ConfigError, DamagedCheckpoint
from border_jax.learner.state import AgentState
from border_jax.parallel.hosts import barrier, exchange, first_problem
from border_jax.training.planning.plan import Plan
from border_jax.training.run_folder.experience import Experience
from border_jax.training.run_folder.folder import RunFolder
from border_jax.training.run_folder.old_snapshots import with_checksums
from border_jax.training.sources.base import Source
from border_jax.training.stepping.state import Clock, TrainState
from border_jax.utils.files import set_aside

logger = logging.getLogger(__name__)


@dataclass
class RunHistory:
    """What the loop remembers beside the train state. Only its events change it."""

    fired_at: int = 0  # The events of this optimization step are the last that are done.
    scored_at: int | None = None  # The latest step whose evaluation gave a score.
    evaluated_at: int | None = None
    scores: list[float] | None = None  # They are the latest scores, by seed.
    is_over: bool = False  # Whether that evaluation did not show that the limits are kept.
    curve: list[Any] = field(default_factory=list)  # Each evaluation has its step and its returns.
    verdict: list[Any] | None = None  # It is None unless the run has finished since it last trained.
    found: dict[str, Any] | None = None  # Settings such as `gamma`, as the run has found them, for each seed.
    tested: list[Any] | None = None  # The step of the `best` that was last tested, and the verdict on it.
    exact: bool = True
    env_repeats: bool = True  # This holds as far as the env check saw.
    env_comes_back: bool = True  # False once old actions are known not to lead to where they did.
    other_steps: int = 0  # The env steps that the clock does not count.
    steps_ahead: int = 0  # Those that actors have taken, and the learner has not stored.
    evaluation_steps: int = 0  # These two are what has been used of the evaluation's share.
    verdict_steps: int = 0
    best_is_stale: bool = False  # Whether `best` may have been scored in another way than the next policy will be.
    ended_episodes: float = 0.0  # These two are of training, up to the open window of metrics.
    steps_of_ended: float = 0.0
    evaluated_length: float | None = None  # The mean length of the latest evaluation's episodes.
    episode_cutoff: int | None = None  # Where episodes that are played for a score are cut off.
    steady_opts: int = 0
    steady_seconds: float = 0.0
    compile_seconds: float = 0.0  # This and the next two are those of the latest start that trained.
    event_seconds: float = 0.0
    versions: dict[str, str | None] = field(default_factory=dict)


class Restored(NamedTuple):
    state: TrainState
    history: RunHistory
    window: dict[str, Any]  # These are the open sums of metrics.
    snapshot: Any  # It is that of this process's envs.
    info: dict[str, Any]  # The checkpoint's manifest.


class Checkpoints:
    def __init__(self, plan: Plan, folder: RunFolder, identity: dict[str, Any]) -> None:
        self._plan, self._identity, self._name = plan, identity, folder.name
        pieces, keep = Pieces(folder.path / PIECES), plan.config.trainer.keep_checkpoints
        self._experience = Experience(plan, pieces)
        self.directory = CheckpointDirectory(folder.path / CHECKPOINTS, keep, pieces, folder.publishing)

    def save(self, source: Source, agent: AgentState, history: RunHistory, window: dict[str, Any]) -> None:
        """`agent` is the state's, on the host and without an axis of devices."""
        self.wait()  # The last save ends by deleting every piece that no checkpoint names.
        with self.directory.explained():
            tables = self._experience.save(source.carry.state, source.position)
            if is_distributed():
                tables = [device for devices in exchange(tables()) for device in devices].copy
        snapshots = exchange(source.snapshot())
        info = {
            **self._identity,
            **source.position._asdict(),
            **source.manifest(),
            "history": dataclasses.asdict(history),
            "window": window,
            "envs": snapshots if any(snapshots) else None,
        }
        if is_main_process():
            items = {"policy": self._plan.learner.policy(agent), "agent": agent}
            self.directory.save(source.position.opt_steps, items, info, tables)

    def wait(self) -> None:
        self.directory.wait()
        barrier()

    def restore(self, source: Source) -> Restored | None:
        """Restore the newest checkpoint that is whole on every process."""
        damaged = []
        for path in self.directory.steps().values():
            try:
                restored, problem = self._read(open_checkpoint(path), source), None
            except DamagedCheckpoint as error:
                restored, problem = None, str(error)
            if problem := first_problem(problem):
                damaged.append((path, problem))
                continue
            for bad, problem in damaged if is_main_process() else []:
                kept = set_aside(bad, "damaged")
                logger.warning(
                    "%s. It is kept as %s, and the run falls back to step %s.", problem, kept.name, path.name
                )
            return restored
        if damaged:
            raise CheckpointError(f"{damaged[0][1]}, and no earlier checkpoint is whole. {self._way_on()}")
        return None

    def _way_on(self) -> str:
        for step, path in self.directory.steps().items():
            with suppress(DamagedCheckpoint):
                open_checkpoint(path).read_arrays("agent")
                return (
                    f"The weights of step {step} are whole. To go on from them with an empty replay, train into "
                    f"another folder with init_from.run={shlex.quote(self._name)} init_from.checkpoint={step}"
                )
        return "To start again, choose another folder"

    def _read(self, checkpoint: Checkpoint, source: Source) -> Restored:
        layout, info, shape = self._plan.layout, checkpoint.info, source.state_shape()
        if info["envs"] and len(info["envs"]) != get_world_size():
            raise ConfigError(f"this run has {len(info['envs'])} processes, not {get_world_size()}; use as many")
        agent_shape = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[len(layout.device_axis) :], x.dtype), shape.agent
        )
        agent = layout.replicate(checkpoint.read("agent", agent_shape))
        checkpoint.read_arrays("policy")  # This only notices damage now, while there is a checkpoint to fall back to.
        clock = Clock(*(layout.replicate(np.uint32(info[name])) for name in Clock._fields))
        state = TrainState(clock=clock, agent=agent, **self._experience.restore(checkpoint, source, shape))
        snapshot = info["envs"] and info["envs"][get_rank()]
        snapshot = snapshot and with_checksums(self._plan, state, snapshot)
        return Restored(state, RunHistory(**info["history"]), info["window"], snapshot, info)
