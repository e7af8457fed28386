"""Acting in a game: for half of the time, one seat is played by an earlier policy, or at random."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from border_jax.core.keys import Stream, draw_key
from border_jax.core.types import Array, Observation
from border_jax.envs.protocol import select_envs
from border_jax.learner.actor import Actor, Memory, Options
from border_jax.learner.pool import POOL_SIZE
from border_jax.learner.state import PolicyState
from border_jax.spaces.team import AGENT
from border_jax.training.stepping.steps import Acting

_SHARE_FROM_THE_POOL = 0.5
_RANDOM_SLOTS = 4  # Random play shows the positions that no good policy would reach, and how to win those.
_STEPS_FOR_A_MATCH = 128


@dataclass(frozen=True)
class SelfPlay(Acting):
    """Who plays follows from the step, so it needs no state. Those moves are learned from too, being off-policy."""

    def __call__(
        self, policy: PolicyState, memory: Memory, obs: Observation, keys: Array, vector_steps: Array, own: Any = None
    ) -> tuple[Array, Memory]:
        action, after = super().__call__(policy, memory, obs, keys, vector_steps, own)
        step, seats = vector_steps if own is None else own, self.actor.spec.observation.named(obs)[AGENT]
        slot_key, seat_key = jax.random.split(
            jax.random.fold_in(draw_key(keys, Stream.HOLD, 1), step // _STEPS_FOR_A_MATCH)
        )
        slot, seat = (
            jax.random.randint(slot_key, (), 0, POOL_SIZE + _RANDOM_SLOTS),
            jax.random.uniform(seat_key, (len(seats),)),
        )
        is_earlier = seats.argmax(-1) == jnp.floor(seat * seats.shape[-1] / _SHARE_FROM_THE_POOL)

        options = Options(self.actor, memory)
        earlier = options.act(policy.pool.at(jnp.minimum(slot, POOL_SIZE - 1)), obs).astype(action.dtype)
        at_random = options.random_action(obs, jax.random.fold_in(draw_key(keys, Stream.HOLD, 2), step))
        action = select_envs(is_earlier, jnp.where(slot < POOL_SIZE, earlier, at_random), action)
        return action, self.actor.observe(after, jnp.zeros(len(action)), action)


def acting_for(actor: Actor) -> type[Acting]:
    """Return the way of acting that suits those spaces."""
    return SelfPlay if actor.spec.team and actor.spec.team.is_game else Acting
