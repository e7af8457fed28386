"""An actor: it steps its own environments, and fills blocks with their steps."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from border_jax.agents import Agent
from border_jax.config import EnvConfig
from border_jax.core.generator import root_key
from border_jax.core.keys import Stream, stream_keys
from border_jax.core.packing import Packed
from border_jax.learner.learner import Learner
from border_jax.spaces import Spec
from border_jax.spaces.extra import MEMORY
from border_jax.training.actors.shared import SharedMemory
from border_jax.training.sources.collector import step_packer
from border_jax.training.sources.team_collector import collector_for
from border_jax.training.stepping.sampler import SyncSampler
from border_jax.training.stepping.self_play import acting_for
from border_jax.training.stepping.steps import EarlierSteps


@dataclass(frozen=True)
class Assignment:
    index: int
    seed: int
    incarnation: int  # It differs on each start and restart, so that no episode is played twice.
    env: EnvConfig
    spec: Spec
    agent: Agent
    sampler: SyncSampler
    random_steps: int
    earlier: EarlierSteps
    rows: int
    queue_size: int


class ActorWorker:
    def __init__(self, job: Assignment, shared: SharedMemory) -> None:
        learner, n_envs = Learner.of(job.agent, job.spec), job.env.num_envs
        acting = acting_for(learner.actor)(learner.actor, job.sampler, n_envs, job.random_steps, job.earlier)
        packer = step_packer(job.spec, job.env, learner.actor)

        def act(policy: Any, counters: Any, row: Packed) -> Any:
            step, (seed, own_steps, all_steps) = packer.unpack(row), counters
            return acting(policy, step.extras.get(MEMORY), step.obs, stream_keys(seed, 0), all_steps, own_steps)

        self._act = jax.jit(act)
        entropy = [job.seed, int(Stream.ACT), job.index, job.incarnation]
        self._seed, self._steps = np.random.SeedSequence(entropy).generate_state(1)[0], 0
        self._index, self._shared, self._version = job.index, shared, -1
        self._policy = jax.eval_shape(lambda: learner.collecting_state(learner.init(root_key(0))))
        self._block = packer.zeros(job.rows + 1, n_envs, allocate=np.zeros)
        self._row = packer.zeros(n_envs, allocate=np.zeros)
        identities = [
            (job.seed, int(Stream.ENV), job.index * n_envs + env_index, job.incarnation) for env_index in range(n_envs)
        ]
        self._collector = collector_for(job.spec)(job.env, job.spec, learner.actor, identities, self._block)

    def collect(self) -> tuple[int, Packed] | None:
        """The step of the oldest policy that acted, and a block that the next call overwrites. None at the end."""
        collector, shared = self._collector, self._shared
        if shared.ending.value:
            return None
        collector.clear() if self._steps else collector.begin()
        while collector.filled < collector.rows:
            if shared.ending.value:
                return None  # It stops in mid-block, or a slow env would be killed before its `close`.
            if newer := shared.fetch(self._policy, self._version):
                self._policy, self._version = jax.device_put(newer[0]), newer[1]
            if self._version < 0:
                continue
            if collector.filled == 0:
                oldest = self._version
            counters = np.array([self._seed, self._steps, sum(shared.vector_steps)], np.uint32)
            collector.copy_next(self._row)
            actions, memory = self._act(self._policy, counters, self._row)
            collector.step(np.asarray(actions), memory)
            shared.vector_steps[self._index] += 1
            self._steps += 1
        return oldest, self._block

    def close(self) -> None:
        self._collector.close()
