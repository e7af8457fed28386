"""An actor: it steps its own environments, and sends the learner blocks of steps."""

from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection

import jax
import numpy as np

from border_jax.agents import Agent
from border_jax.agents.learner import Learner
from border_jax.config import EnvConfig
from border_jax.core.keys import Stream, stream_keys
from border_jax.spaces import Spec
from border_jax.training.actors.shared import SharedMemory
from border_jax.training.sources.block import BlockCollector, step_packer
from border_jax.training.stepping.sampler import SyncSampler
from border_jax.training.stepping.steps import Acting


@dataclass(frozen=True)
class Assignment:
    index: int
    seed: int
    incarnation: int  # differs on each start and restart, so that no episode is played twice
    env: EnvConfig
    spec: Spec
    agent: Agent
    sampler: SyncSampler
    random_steps: int
    rows: int
    queue_size: int


def run_actor(learner_end: Connection, job: Assignment, shared: SharedMemory) -> None:
    learner, lanes = Learner.of(job.agent, job.spec), job.env.num_envs
    acting, packer = Acting(learner, job.sampler, lanes, job.random_steps), step_packer(job.spec, job.env)
    act = jax.jit(
        lambda policy, counters, row: acting(
            policy, stream_keys(counters[0], 0), counters[2], packer.unpack(row).obs, counters[1]
        )
    )
    own_seed = np.random.SeedSequence([job.seed, int(Stream.ACT), job.index, job.incarnation]).generate_state(1)[0]
    identities = [(job.seed, int(Stream.ENV), job.index * lanes + lane, job.incarnation) for lane in range(lanes)]
    policy = learner.policy_shape()
    version, in_flight, own_steps = -1, 0, 0

    block, row = packer.zeros(job.rows + 1, lanes, allocate=np.zeros), packer.zeros(lanes, allocate=np.zeros)
    with closing(BlockCollector(job.env, job.spec, identities, block)) as collector:
        collector.begin()
        while True:
            while collector.filled < collector.rows:
                if shared.ending.value:
                    return  # in mid-block, or a slow env would be killed before its `close`
                if newer := shared.fetch(policy, version):
                    policy, version = jax.device_put(newer[0]), newer[1]
                if version < 0:
                    continue
                if collector.filled == 0:
                    oldest = version
                counters = np.array([own_seed, own_steps, sum(shared.vector_steps)], np.uint32)
                collector.copy_next(row)
                collector.step(np.asarray(act(policy, counters, row)))
                shared.vector_steps[job.index] += 1
                own_steps += 1
            # The learner answers each block as it takes it, which bounds the queue.
            while in_flight >= job.queue_size or learner_end.poll():
                learner_end.recv()
                in_flight -= 1
            learner_end.send((oldest, block))
            in_flight += 1
            collector.clear()
