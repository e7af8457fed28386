"""The replay buffer: pushing, choosing transitions, and n-step returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.config import ReplayBufferConfig
from border_jax.core.masking import Enabled
from border_jax.core.types import Array, Batch, Key, Observation, Transition
from border_jax.replay import running
from border_jax.replay.hindsight import Hindsight
from border_jax.replay.priorities import Priorities, Prioritized
from border_jax.replay.storage import FrameStorage, Ring, TransitionStorage, lanes_from
from border_jax.spaces import Spec


class ReplayState(NamedTuple):
    ring: Ring
    priorities: Priorities | None


@dataclass(frozen=True)
class ReplayBuffer:
    config: ReplayBufferConfig
    spec: Spec
    lanes: int
    length: int
    gamma: float
    shape_reward: Callable[[Array], Array] = jnp.asarray
    hindsight: Hindsight | None = None
    with_next_action: bool = False

    @cached_property
    def storage(self) -> TransitionStorage:
        kind = FrameStorage if self.spec.observation.frame_stack > 1 else TransitionStorage
        return kind(self.spec, self.lanes, self.length)

    @cached_property
    def prioritized(self) -> Prioritized | None:
        config = self.config.per_config
        return Prioritized(config, self.lanes * self.length) if config else None

    def init(self) -> ReplayState:
        return ReplayState(self.storage.init(), self.prioritized.init() if self.prioritized else None)

    def init_filled(self) -> ReplayState:
        """For a dataset, whose ring is kept apart and shared: the priorities alone, all equal."""
        tree, ones = self.prioritized, jax.lax.optimization_barrier(jnp.ones(self.lanes * self.length))  # no folding
        return ReplayState(None, tree and tree.build(ones, jnp.ones(())))  # type: ignore[arg-type]

    def example_batch(self, size: int) -> Batch:
        start = jnp.zeros(size, jnp.int32)
        return self.read(self.storage.init(), start, start, jnp.ones(size))

    def push(
        self, state: ReplayState, transition: Transition, first_lane: Array | int = 0, enabled: Enabled = True
    ) -> ReplayState:
        """Add one transition to each lane from `first_lane` on. `enabled` may have an entry for each."""
        lane = lanes_from(first_lane, len(transition.reward))
        transition = self._with_running_extras(state.ring, lane, transition)
        ring = self.storage.push(state.ring, first_lane, transition, enabled)
        if not (self.prioritized and state.priorities):
            return ReplayState(ring, None)
        newest = (ring.cursor[lane, None] - 1) % self.length
        dropped = self.storage.dropped(ring, lane)
        # A candidate that is still stored is swapped for the newest slot, where the larger priority wins.
        gone = self.storage.newer(ring, lane[:, None], dropped) >= ring.size[lane, None]
        time = jnp.concatenate([newest, jnp.where(gone, dropped, newest)], axis=1)
        priority = jnp.where(np.indices(time.shape)[1] == 0, state.priorities.largest, 0)
        slot = lane[:, None] * self.length + time
        enabled = jnp.repeat(jnp.asarray(enabled), time.shape[1]) if np.ndim(enabled) else enabled
        return ReplayState(ring, self.prioritized.assign(state.priorities, slot.ravel(), priority.ravel(), enabled))

    def _with_running_extras(self, ring: Ring, lane: Array, transition: Transition) -> Transition:
        if not (extras := self.spec.running_extras):
            return transition
        before = self.storage.read(ring, lane, (ring.cursor[lane] - 1) % self.length).extras
        values = jax.vmap(partial(running.advance, extras))(
            before, transition.first, self.shape_reward(transition.reward)
        )
        return transition._replace(extras=transition.extras | values)

    def sample(self, state: ReplayState, key: Key, size: int, opt_steps: Array) -> tuple[Batch, Array]:
        """A batch, and the slots that it came from."""
        if self.prioritized and state.priorities and size:
            slot, weight = self.prioritized.sample(state.priorities, key, size, opt_steps)
            lane, time = divmod(slot, self.length)
        else:
            (lane, time), weight = self._choose_uniformly(state.ring, key, size), jnp.ones(size)
        relabel = None
        if self.hindsight and size:
            relabel = self.hindsight.relabelling(self.storage, state.ring, lane, time, jax.random.fold_in(key, 3))
        return self.read(state.ring, lane, time, weight, relabel), lane * self.length + time

    def sample_observations(self, ring: Ring, key: Key, size: int) -> Observation:
        """Uniformly, whatever the priorities."""
        return self.storage.read(ring, *self._choose_uniformly(ring, key, size)).obs

    def update_priorities(
        self, state: ReplayState, slot: Array, td_error: Array, enabled: Enabled = True
    ) -> ReplayState:
        if not (self.prioritized and state.priorities) or not len(slot):
            return state
        return state._replace(priorities=self.prioritized.update(state.priorities, slot, td_error, enabled))

    def read(
        self,
        ring: Ring,
        lane: Array,
        time: Array,
        weight: Array,
        change: Callable[[Transition], Transition] | None = None,
    ) -> Batch:
        """The n-step windows that start there, cut short at an episode's end and at the cursor."""

        def read(lane: Array, time: Array) -> Transition:
            transition = self.storage.read(ring, lane, time % self.length if self.config.n_step > 1 else time)
            return change(transition) if change else transition

        start = last = read(lane, time)
        reward, n_steps = self.shape_reward(start.reward), jnp.ones((), jnp.int32)
        if self.config.n_step > 1:
            ahead = jnp.arange(self.config.n_step)
            window = read(lane[:, None], time[:, None] + ahead)
            stored = ahead[1:] <= self.storage.newer(ring, lane, time)[:, None]
            continues = stored & ~window.terminated[:, :-1] & ~window.first[:, 1:]
            n_steps = jnp.where(continues, self.config.n_step, ahead[1:]).min(-1)
            rewards = self.gamma**ahead * self.shape_reward(window.reward)
            reward = jnp.where(ahead < n_steps[:, None], rewards, 0).sum(-1)
            last = read(lane, time + n_steps - 1)
        discount = jnp.where(last.terminated, 0, self.gamma**n_steps).astype(jnp.float32)
        extras = {
            name: (last if extra.at == "last" else start).extras[name] for name, extra in self.spec.extras.items()
        }
        if self.with_next_action:
            after = self.storage.read(ring, lane, (time + n_steps) % self.length)
            known = (n_steps <= self.storage.newer(ring, lane, time)) & ~after.first
            extras |= {"next_action": after.action, "has_next_action": known}
        return Batch(start.obs, start.action, reward, last.next_obs, discount, weight, extras=extras)

    def _choose_uniformly(self, ring: Ring, key: Key, size: int) -> tuple[Array, Array]:
        ends = jnp.cumsum(ring.size)
        # The bias of a remainder is below capacity / 2**32, and it takes half the draws of `randint`.
        index = (jax.random.bits(key, (size,), jnp.uint32) % ends[-1].astype(jnp.uint32)).astype(jnp.int32)
        if self.lanes == 1:
            return jnp.zeros_like(index), (ring.cursor[0] - ends[0] + index) % self.length
        method = "compare_all" if self.lanes <= 32 else "scan_unrolled"
        lane = jnp.searchsorted(ends, index, side="right", method=method)
        return lane, (ring.cursor[lane] - ends[lane] + index) % self.length
