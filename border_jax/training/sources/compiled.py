"""Modes that need no host between steps: a JAX environment, and a dataset."""

from typing import Any

import jax

from border_jax import backend
from border_jax.backend.base import Chunks, Work
from border_jax.core.conditional import Enabled, select
from border_jax.core.keys import Stream, draw_key
from border_jax.core.types import ENDED, Array, Position, PyTree
from border_jax.envs.jax_episodes import JaxEpisodes
from border_jax.envs.mistakes import MISTAKE
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.base import Source
from border_jax.training.stepping.schedule import COUNTER_LIMIT, OfflineSchedule, Schedule
from border_jax.training.stepping.state import Carry
from border_jax.training.stepping.steps import note_mistake


def learning_chunks(source: Source) -> Chunks:
    """Optimization steps up to a target, on whatever replay holds."""
    return _chunks(source, OfflineSchedule(source.schedule.config, 1), None, None, _before_last_opt)


def _before_last_opt(carry: Carry, target: Array) -> Array:
    return carry.state.clock.opt_steps < target[1]


def _chunks(source: Source, schedule: Schedule, collect: Any, may_collect: Any, may_learn: Any) -> Chunks:
    work = Work(
        collect=collect,
        learn=source.steps.learn,
        may_collect=may_collect,
        may_learn=may_learn,
        opts_due=schedule.opts_due,
        vector_steps_for=schedule.vector_steps_for,
        collects=schedule.round.vector_steps,
        learns=schedule.round.opt_steps,
        updates_per_opt=source.plan.learner.agent.n_updates_per_opt,
        compile=lambda function: source.compile(function, None, None),
        put=source.layout.replicate,
    )
    return backend.current().chunks(work)


class CompiledSource(Source):
    """By itself it only learns, from a dataset."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.chunks = self._make_chunks()

    def _make_chunks(self) -> Chunks:
        return learning_chunks(self)

    def start(self, carry: Carry, snapshot: Any = None, replays: bool = True) -> None:
        self.adopt(carry)
        self.carry = self.chunks.compile(self.carry, self.data)

    def advance(self, target: Position) -> None:
        self.carry, self.position = self.chunks.run(self.carry, self.data, self.position, target), target

    def toward(self, event: int, size: int) -> Position:
        target = super().toward(event, size)
        end = min(event, self.chunks.cheap_end(target.opt_steps))
        return target if end == target.opt_steps else super().toward(end, COUNTER_LIMIT)


class JaxEnvSource(CompiledSource):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        assert plan.env
        self._envs = JaxEpisodes(plan.env, plan.spec, plan.learner.actor)
        self.repeats = self._envs.envs.repeats

    def _make_chunks(self) -> Chunks:
        return _chunks(self, self.schedule, self._collect, self._may_collect, self._may_learn)

    def init_episodes(self, keys: Array) -> PyTree:
        return self._envs.begin(self._env_keys(keys, 0))

    def _env_keys(self, keys: Array, counter: Array | int) -> Array:
        return jax.random.split(draw_key(keys, Stream.ENV, counter), self.plan.envs_per_device)

    def _collect(self, carry: Carry, data: PyTree, enabled: Enabled) -> Carry:
        state = carry.state
        vector_steps = state.clock.vector_steps
        policy, episodes = self.plan.learner.latest_policy(state.agent), state.episodes
        actions, memory = self.steps.act(policy, episodes.memory, episodes.obs, state.key, vector_steps)
        step_keys, reset_keys = jax.vmap(jax.random.split, out_axes=1)(self._env_keys(state.key, vector_steps + 1))
        episodes, step = self._envs.step(step_keys, episodes, actions, memory)
        episodes = self._envs.restart(reset_keys, episodes, enabled & (step.episode[:, ENDED] > 0))
        state = state._replace(episodes=select(enabled, episodes, state.episodes))
        if MISTAKE in step.extras:
            carry = note_mistake(carry, step.extras.pop(MISTAKE).max(), enabled)
        return self.steps.store(carry._replace(state=state), step, enabled=enabled)

    def _may_collect(self, carry: Carry, target: Array) -> Array:
        clock = carry.state.clock
        return ~self.schedule.owes(clock) & (clock.vector_steps < target[0])

    def _may_learn(self, carry: Carry, target: Array) -> Array:
        return self.schedule.owes(carry.state.clock) & _before_last_opt(carry, target)
