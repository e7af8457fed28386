"""Modes that need no host between steps: a JAX environment, and a dataset. A chunk is one compiled call."""

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.keys import Stream, draw_key
from border_jax.core.types import Array, PyTree
from border_jax.envs.jax_env import JaxLane
from border_jax.envs.make import make_jax_env
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.base import Source
from border_jax.training.stepping.schedule import Position
from border_jax.training.stepping.state import Carry


class OfflineSource(Source):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        # The target is an argument, so one program serves chunks of every length.
        self.program = self.compile(self._chunk, None, None)

    def advance(self, target: Position) -> None:
        self.carry = self.program(self.carry, self.data, self.layout.replicate(np.array(target, np.uint32)))
        self.position = target

    def _chunk(self, carry: Carry, data: PyTree, target: Array) -> Carry:
        return self.steps.learn_many(carry, data, target[1] - carry.state.clock.opt_steps)


class JaxEnvSource(OfflineSource):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        assert plan.env
        self._lane = JaxLane(make_jax_env(plan.env), plan.env, plan.learner.spec)

    def init_sampler(self, keys: Array) -> PyTree:
        return jax.vmap(self._lane.begin)(self._env_keys(keys, 0))

    def _env_keys(self, keys: Array, counter: Array | int) -> Array:
        return jax.random.split(draw_key(keys, Stream.ENV, counter), self.plan.envs_per_device)

    def _collect(self, carry: Carry) -> Carry:
        state = carry.state
        vector_steps = state.clock.vector_steps
        actions = self.steps.act(self.plan.learner.policy(state.agent), state.key, vector_steps, state.sampler.obs)
        keys = self._env_keys(state.key, vector_steps + 1)
        episodes, step = jax.vmap(self._lane.step_or_restart)(keys, state.sampler, actions)
        return self.steps.store(carry._replace(state=state._replace(sampler=episodes)), step)

    def _owed(self, carry: Carry) -> Array:
        """`Schedule.opts_due` less the steps taken. The products wrap, but their difference is small."""
        clock, interval = carry.state.clock, self.plan.config.trainer.opt_interval
        env_steps = clock.vector_steps * np.uint32(self.schedule.num_envs)
        credit = env_steps - clock.opt_steps * np.uint32(interval) - np.uint32(self.schedule.first_due - interval)
        return (jnp.maximum(credit.astype(jnp.int32), 0) // interval).astype(jnp.uint32)

    def _chunk(self, carry: Carry, data: PyTree, target: Array) -> Carry:
        def may_collect(carry: Carry) -> Array:
            return (self._owed(carry) == 0) & (carry.state.clock.vector_steps < target[0])

        def collect_then_learn(carry: Carry) -> Carry:
            carry = jax.lax.while_loop(may_collect, self._collect, carry)
            count = jnp.minimum(self._owed(carry), target[1] - carry.state.clock.opt_steps)
            return self.steps.learn_many(carry, data, count)

        return jax.lax.while_loop(lambda c: (jnp.stack(c.state.clock) < target).any(), collect_then_learn, carry)
