"""Acting, storing and learning as pure functions, for one seed on one device.

Every mode of training is a loop over these three.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.core.conditional import Enabled, select
from border_jax.core.generator import root_key
from border_jax.core.keys import Stream, draw_key, stream_keys
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Step, Transition, UpdateInfo
from border_jax.envs.protocol import select_envs
from border_jax.errors import ConfigError
from border_jax.learner.actor import Actor, Memory, Options
from border_jax.learner.learner import Learner
from border_jax.learner.state import AgentState, PolicyState
from border_jax.nn.state import one_batch_over
from border_jax.parallel.layout import Layout
from border_jax.replay.buffer import ReplayBuffer
from border_jax.replay.storage import Ring
from border_jax.spaces.extra import ACTIVE, MEMORY
from border_jax.training.stepping.sampler import StepProcessor, SyncSampler
from border_jax.training.stepping.state import Carry, Clock, MetricSums, TrainState

STEP_QUANTITIES = ("observation", "action", "reward")
MISTAKES_FROM = 2**16  # The codes of an env's mistakes follow those of quantities that are not finite.


class EarlierSteps(NamedTuple):
    """Counts the steps of the runs that this one goes on from. Its schedules count from there."""

    env_steps: int = 0
    opt_steps: int = 0


@dataclass(frozen=True)
class Acting:
    """Chooses the actions of training. It stands apart from the rest, since actors run it in their own processes."""

    actor: Actor
    sampler: SyncSampler
    num_envs: int
    random_steps: int  # Warm-up has so many vector steps.
    earlier: EarlierSteps

    def __call__(
        self, policy: PolicyState, memory: Memory, obs: Observation, keys: Array, vector_steps: Array, own: Any = None
    ) -> tuple[Array, Memory]:
        """An actor's keys follow its `own` steps, and its warm-up and epsilon the count of the whole run."""
        step, warming_up = vector_steps if own is None else own, vector_steps < self.random_steps
        agent, hold_key = self.actor.chain.agent, draw_key(keys, Stream.HOLD, 0)
        early, late = agent.warm_up_noise_step(hold_key, step), agent.noise_step(hold_key, step)
        key = draw_key(keys, Stream.ACT, step if early is late else jnp.where(warming_up, early, late))
        env_steps = vector_steps.astype(jnp.float32) * self.num_envs
        env_steps = env_steps + float(self.earlier.env_steps) if self.earlier.env_steps else env_steps

        def choose(options: Options) -> Array:
            return self.sampler.act(options, policy, obs, key, env_steps, warming_up)

        return self.actor.act_by(choose, policy, memory, obs)


@dataclass(frozen=True, eq=False)
class Steps:
    learner: Learner
    act: Acting
    processor: StepProcessor
    reward_clip: float | None  # This is the config's, whichever processor was given.
    buffer: ReplayBuffer | None  # It keeps what is collected.
    dataset: ReplayBuffer | None  # It reads the dataset, whose ring is an argument so that it is never compiled in.
    batch_size: int  # Each device has so many samples.
    dataset_share: int  # So many of those come from the dataset.
    layout: Layout

    def init(self, seed: Array, device: Array) -> TrainState:
        # Every device starts from the same weights, and draws its own numbers from then on.
        agent = self.init_agent(draw_key(stream_keys(seed, 0), Stream.INIT, 0))
        keys = stream_keys(seed, device)
        replay_key = draw_key(keys, Stream.REPLAY, np.uint32(self.replay.config.seed))
        keys = keys.at[int(Stream.REPLAY)].set(jax.random.key_data(replay_key))
        replay = self.buffer.init() if self.buffer else self.replay.init_filled()
        return TrainState(Clock(np.uint32(0), np.uint32(0)), keys, agent, replay, None)  # type: ignore[arg-type]

    def agent_shape(self) -> AgentState:
        """Shapes and types alone. Tracing them also checks the networks."""
        return jax.eval_shape(lambda seed: self.init_agent(root_key(seed)), np.uint32(0))

    def store(self, carry: Carry, step: Step, first_env: Array | int = 0, enabled: Enabled = True) -> Carry:
        """One vector step."""
        assert self.buffer
        state, sums = carry
        clock = state.clock._replace(vector_steps=state.clock.vector_steps + 1)
        kept = enabled & step.extras[ACTIVE] if ACTIVE in step.extras else enabled
        step = step._replace(extras={name: x for name, x in step.extras.items() if name not in (ACTIVE, MEMORY)})
        step, n_mended = _with_finite_ends(step)
        replay = self.buffer.push(state.replay, self._transition(step), first_env, kept)
        fault = _note_fault(sums.fault, [(step.obs, step.next_obs), step.action, step.reward], 0, clock)
        added = MetricSums(sums.updates, sums.episodes + jnp.append(step.episode.sum(0), n_mended), fault)
        clock, sums = select(enabled, (clock, added), (state.clock, sums))
        return Carry(state._replace(clock=clock, replay=replay), sums)

    def _transition(self, step: Step) -> Transition:
        assert self.buffer
        transition, clip, extras = self.processor.process(step), self.reward_clip, self.buffer.spec.extras
        shapes = {name: np.shape(array)[1:] for name, array in transition.extras.items()}
        if shapes != (declared := {name: extra.shape for name, extra in extras.items() if not extra.running}):
            raise ConfigError(f"gives the extras {shapes}, but those declared are {declared}", "step_processor")
        return transition._replace(reward=jnp.clip(transition.reward, -clip, clip)) if clip else transition

    def learn(self, carry: Carry, data: Ring | None, enabled: Enabled = True) -> Carry:
        """One optimization step."""
        count = self.learner.agent.n_updates_per_opt
        first = carry.state.clock.opt_steps * count
        if count == 1:
            state, sums = self._update(carry, data, first, enabled)
        else:
            numbers = first + np.arange(count, dtype=np.uint32)
            state, sums = jax.lax.scan(
                lambda c, number: (self._update(c, data, number, enabled), None), carry, numbers
            )[0]
        clock = state.clock._replace(opt_steps=state.clock.opt_steps + jnp.uint32(enabled))
        return Carry(state._replace(clock=clock), sums)

    def _update(self, carry: Carry, data: Ring | None, number: Array, enabled: Enabled) -> Carry:
        state, sums = carry
        replay_key = draw_key(state.key, Stream.REPLAY, number)
        batch, slots = self._sample(state, data, replay_key)
        key = draw_key(state.key, Stream.UPDATE, number)
        agent, info = self._update_agent(
            state.agent, batch, key, number, uniform_obs=self._uniform_obs(state, replay_key)
        )
        replay = state.replay
        if info.td_error is not None:
            replay = self.replay.update_priorities(replay, slots, info.td_error[: len(slots)], enabled)
        metrics = [info.metrics[name] for name in self.metric_names]
        now = state.clock._replace(opt_steps=state.clock.opt_steps + 1)
        added = MetricSums(
            sums.updates + jnp.array([1, *metrics], jnp.float32),
            sums.episodes,
            _note_fault(sums.fault, metrics, len(STEP_QUANTITIES), now),
        )
        agent, sums = select(enabled, (agent, added), (state.agent, sums))
        return Carry(state._replace(agent=agent, replay=replay), sums)

    def _sample(self, state: TrainState, data: Ring | None, key: Key) -> tuple[Batch, Array]:
        """The batch, and the slots of its first samples in `state.replay`."""
        opt_steps = state.clock.opt_steps + np.uint32(self.act.earlier.opt_steps)
        own_share = self.batch_size - self.dataset_share
        if not (self.buffer and self.dataset):
            replay = state.replay if data is None else state.replay._replace(ring=data)
            return self.replay.sample(replay, key, self.batch_size, opt_steps, state.agent)
        assert data
        own_key, data_key = jax.random.split(key)
        own, slots = self.buffer.sample(state.replay, own_key, own_share, opt_steps, state.agent)
        given, _ = self.dataset.sample(
            state.replay._replace(ring=data, priorities=None), data_key, self.dataset_share, opt_steps, state.agent
        )
        if self.buffer.prioritized and own_share:
            # Importance weights are at most 1, so ones would give the dataset more than its fraction of the loss.
            given = given._replace(weight=given.weight * own.weight.mean())
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), own, given), slots

    def _uniform_obs(self, state: TrainState, key: Key) -> Observation:
        """A prioritized batch would teach the normaliser the statistics of the surprising transitions."""
        if not (self.buffer and self.buffer.prioritized):
            return None
        if self.buffer.hindsight and self.learner.given.normalize_obs is not True:  # It has to see the new goals.
            return None
        return self.buffer.sample_observations(state.replay.ring, jax.random.fold_in(key, 2), self.batch_size)

    @property
    def replay(self) -> ReplayBuffer:
        replay = self.buffer or self.dataset
        assert replay
        return replay

    @cached_property
    def init_agent(self) -> jax.stages.Wrapped:
        """This `jit`, like the next, lets the checks and the compiled programs share one trace."""
        return jax.jit(self.learner.init)

    @cached_property
    def _update_agent(self) -> jax.stages.Wrapped:
        update = partial(self.learner.update, reduce=self.layout.reduce)
        return jax.jit(one_batch_over(self.layout.axis_name)(update) if self.layout.axis_name else update)

    @cached_property
    def metric_names(self) -> tuple[str, ...]:
        """Finding them traces one update, which also checks the agent before anything is compiled."""

        def one_update(seed: Array) -> UpdateInfo:
            key = draw_key(stream_keys(seed, 0), Stream.UPDATE, 0)
            batch = self.replay.example_batch(self.batch_size)
            return self._update_agent(self.init_agent(key), batch, key, seed, uniform_obs=None)[1]

        info = self.layout.result_shape(one_update, np.uint32(0))
        if self.replay.prioritized and info.td_error is None:
            raise ConfigError(f"needs TD errors, which {self.learner.agent.name} does not give", "replay.per_config")
        return tuple(sorted(info.metrics))


def _with_finite_ends(step: Step) -> tuple[Step, Array]:
    """Simulators end an episode whose physics became NaN. That successor is never used, so `obs` stands in."""
    broken, parts = jnp.zeros(len(step.reward), bool), jax.tree.leaves(step.next_obs)
    for part in (part for part in parts if jnp.issubdtype(part.dtype, jnp.floating)):
        broken |= step.terminated & ~jnp.isfinite(part).reshape(len(part), -1).all(-1)

    def mend(part: Array, before: Array) -> Array:
        return select_envs(broken, before, part) if jnp.issubdtype(part.dtype, jnp.floating) else part

    return step._replace(next_obs=jax.tree.map(mend, step.next_obs, step.obs)), broken.sum(dtype=jnp.float32)


def note_mistake(carry: Carry, number: Array, enabled: Enabled) -> Carry:
    fault, code = carry.sums.fault, MISTAKES_FROM + number.astype(jnp.uint32)
    fault = jnp.where(enabled & (fault[0] == 0) & (number > 0), jnp.stack([code, *carry.state.clock]), fault)
    return carry._replace(sums=carry.sums._replace(fault=fault))


def _note_fault(fault: Array, quantities: Sequence[PyTree], offset: int, clock: Clock) -> Array:
    code = jnp.uint32(0)
    for index, quantity in reversed(list(enumerate(quantities, offset + 1))):
        for leaf in jax.tree.leaves(quantity):
            if jnp.issubdtype(leaf.dtype, jnp.floating):
                code = jnp.where(jnp.isfinite(leaf).all(), code, np.uint32(index))
    return jnp.where(fault[0] == 0, jnp.stack([code, *clock]), fault)
