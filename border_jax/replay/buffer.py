"""The replay buffer: pushing, choosing transitions, and n-step returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.config import ReplayBufferConfig
from border_jax.core.conditional import Enabled
from border_jax.core.searching import count_at_most
from border_jax.core.types import Array, Batch, Key, Observation, Transition
from border_jax.core.windows import Latest, View, Window
from border_jax.replay import episode_extras
from border_jax.replay.priorities import Priorities, Prioritized
from border_jax.replay.storage import FrameStorage, Ring, TransitionStorage, env_indices_from
from border_jax.spaces import Spec
from border_jax.spaces.extra import RELABELLED


class ReplayState(NamedTuple):
    ring: Ring
    priorities: Priorities | None
    goal_ends: Array | None = None  # Hindsight keeps here what it has learned about the rewards that end episodes.


class Relabeller(Protocol):
    """Changes the transitions of a batch as they are read. `hindsight/` has the one that swaps goals."""

    def init(self) -> Array | None:
        """Return the state that it keeps in replay, if it has one."""

    def observe(self, goal_ends: Array | None, steps: Transition, enabled: Enabled) -> Array | None:
        """Return that state after these steps were stored."""

    def relabelling(
        self, storage: TransitionStorage, ring: Ring, goal_ends: Any, env_index: Array, time: Array, key: Key
    ) -> Callable[[Transition], Transition]:
        """Return the function that changes the windows of the samples at these places."""


@dataclass(frozen=True)
class ReplayBuffer:
    config: ReplayBufferConfig
    spec: Spec
    n_envs: int
    length: int
    view: View
    shape_reward: Callable[[Array], Array] = jnp.asarray
    hindsight: Relabeller | None = None

    @cached_property
    def storage(self) -> TransitionStorage:
        kind = FrameStorage if self.spec.observation.frame_stack > 1 else TransitionStorage
        return kind(self.spec, self.n_envs, self.length)

    @cached_property
    def prioritized(self) -> Prioritized | None:
        config = self.config.per_config
        return Prioritized(config, self.n_envs * self.length) if config else None

    def init(self) -> ReplayState:
        priorities = self.prioritized.init() if self.prioritized else None
        return ReplayState(self.storage.init(), priorities, self.hindsight.init() if self.hindsight else None)

    def init_filled(self) -> ReplayState:
        """For a dataset, whose ring is kept apart and shared: the priorities alone, all equal."""
        # The barrier keeps XLA from folding them.
        tree, ones = self.prioritized, jax.lax.optimization_barrier(jnp.ones(self.n_envs * self.length))
        return ReplayState(None, tree and tree.build(ones, jnp.ones(())))  # type: ignore[arg-type]

    def example_batch(self, size: int) -> Batch:
        size = self.n_envs if isinstance(self.view, Latest) else size
        start = jnp.zeros(size, jnp.int32)
        return self.read(self.storage.init(), start, start, jnp.ones(size))

    def push(
        self, state: ReplayState, transition: Transition, first_env: Array | int = 0, enabled: Enabled = True
    ) -> ReplayState:
        """Add one transition to each env from `first_env` on. `enabled` may have an entry for each."""
        env_index = env_indices_from(first_env, len(transition.reward))
        transition = self._with_running_extras(state.ring, env_index, transition)
        ring = self.storage.push(state.ring, first_env, transition, enabled)
        goal_ends = self.hindsight.observe(state.goal_ends, transition, enabled) if self.hindsight else None
        state = state._replace(ring=ring, goal_ends=goal_ends)
        if not (self.prioritized and state.priorities):
            return state
        newest = (ring.cursor[env_index, None] - 1) % self.length
        dropped = self.storage.dropped(ring, env_index)
        # A candidate that is still stored is swapped for the newest slot, where the larger priority wins.
        gone = self.storage.newer(ring, env_index[:, None], dropped) >= ring.size[env_index, None]
        time = jnp.concatenate([newest, jnp.where(gone, dropped, newest)], axis=1)
        priority = jnp.where(np.indices(time.shape)[1] == 0, state.priorities.largest, 0)
        slot = env_index[:, None] * self.length + time
        enabled = jnp.repeat(jnp.asarray(enabled), time.shape[1]) if np.ndim(enabled) else enabled
        priorities = self.prioritized.assign(state.priorities, slot.ravel(), priority.ravel(), enabled)
        return state._replace(priorities=priorities)

    def _with_running_extras(self, ring: Ring, env_index: Array, transition: Transition) -> Transition:
        if not (extras := self.spec.running_extras):
            return transition
        before = self.storage.read(ring, env_index, (ring.cursor[env_index] - 1) % self.length).extras
        values = jax.vmap(partial(episode_extras.advance, extras))(
            before, transition.first, self.shape_reward(transition.reward)
        )
        return transition._replace(extras=transition.extras | values)

    def sample(
        self, state: ReplayState, key: Key, size: int, opt_steps: Array, agent_state: Any = None
    ) -> tuple[Batch, Array]:
        """Return a batch, and the slots that it came from. The view may follow `agent_state`."""
        if isinstance(self.view, Latest):
            env_index, weight = jnp.arange(self.n_envs), jnp.ones(self.n_envs)
            time = (state.ring.cursor - state.ring.size) % self.length
        elif self.prioritized and state.priorities and size:
            slot, weight = self.prioritized.sample(state.priorities, key, size, opt_steps)
            env_index, time = divmod(slot, self.length)
        else:
            (env_index, time), weight = self._choose(state.ring, key, size), jnp.ones(size)
        relabel = None
        if self.hindsight and size:
            key = jax.random.fold_in(key, 3)
            relabel = self.hindsight.relabelling(self.storage, state.ring, state.goal_ends, env_index, time, key)
        return self.read(state.ring, env_index, time, weight, relabel, agent_state), env_index * self.length + time

    def sample_observations(self, ring: Ring, key: Key, size: int) -> Observation:
        """Draw observations uniformly, whatever the priorities."""
        return self.storage.read(ring, *self._choose(ring, key, size)).obs

    def update_priorities(
        self, state: ReplayState, slot: Array, td_error: Array, enabled: Enabled = True
    ) -> ReplayState:
        if not (self.prioritized and state.priorities) or not len(slot):
            return state
        return state._replace(priorities=self.prioritized.update(state.priorities, slot, td_error, enabled))

    def read(
        self,
        ring: Ring,
        env_index: Array,
        time: Array,
        weight: Array,
        change: Callable[[Transition], Transition] | None = None,
        agent_state: Any = None,
    ) -> Batch:
        """The agent's view of the windows that start there."""

        def at(ahead: Any) -> Transition:
            column = (slice(None), *[None] * (np.ndim(ahead) - 1))
            place = time if isinstance(ahead, int) and not ahead else (time[column] + ahead) % self.length
            transition = self.storage.read(ring, env_index[column], place)
            if change:
                transition = change(transition)
            elif self.hindsight:
                transition = transition._replace(extras=transition.extras | {RELABELLED: jnp.zeros(place.shape, bool)})
            return transition._replace(reward=self.shape_reward(transition.reward))

        extras_at = {name: extra.at for name, extra in self.spec.extras.items()}
        newer = self.storage.newer(ring, env_index, time)
        older = jnp.asarray(ring.size)[env_index] - 1 - newer
        n_stored = jnp.asarray(ring.size).sum()
        slot, weight = (env_index * self.length + time).astype(jnp.int32), weight.astype(jnp.float32)
        return self.view(Window(at, newer, older, weight, extras_at, slot, n_stored, agent_state or {}))

    def _choose(self, ring: Ring, key: Key, size: int) -> tuple[Array, Array]:
        """Return env indices and times. Each is the newest of `1 + recency` uniform draws from one env's steps."""
        ends = jnp.cumsum(ring.size)
        index = backend.current().once(_uniform_below(ends[-1], key, (size,)))
        env_index = jnp.zeros_like(index) if self.n_envs == 1 else count_at_most(ends, index)
        of_env = 0 if self.n_envs == 1 else env_index
        age = ends[of_env] - index
        if self.config.recency:
            rivals = _uniform_below(ring.size[of_env], jax.random.fold_in(key, 4), (self.config.recency, size))
            age = backend.current().once(jnp.minimum(age, 1 + rivals.min(0)))
        return env_index, (ring.cursor[of_env] - age) % self.length


def _uniform_below(limit: Array, key: Key, shape: tuple[int, ...]) -> Array:
    # The bias of a remainder is below capacity / 2**32, and it takes half the draws of `randint`.
    return (jax.random.bits(key, shape, jnp.uint32) % limit.astype(jnp.uint32)).astype(jnp.int32)
