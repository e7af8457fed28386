"""The view of replay that a recurrent network learns from."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from border_jax.agents.settings import MemoryConfig
from border_jax.core.types import Array, Batch
from border_jax.core.windows import NSteps, Window, discounted_sum
from border_jax.spaces.extra import STEP

# These extras say how many steps of a sequence are real, how many of those are burn-in, how far ahead each step's
# `next_obs` lies, and what each step earned by itself.
N_STEPS, N_BURNT, N_AHEAD, OWN_REWARD = "@n_steps", "@n_burnt", "@ahead", "@own_reward"


@dataclass(frozen=True)
class BurnInSequences:
    """Gives the sequence of its episode that each sample lies in, with each step's n-step return.

    An episode's first sequence starts with it, and each later one with a burn-in. A short one repeats its steps.
    With `overlap`, a later one has the sample in its middle, so any two steps that are close enough share a sequence.
    Otherwise they lie on a grid.
    """

    memory: MemoryConfig
    steps: NSteps

    def __call__(self, window: Window) -> Batch:
        length, burn_in, gamma = self.memory.length, self.memory.burn_in, self.steps.gamma
        step = window.at(0).extras[STEP] - 1
        on_the_grid = step - jnp.maximum(step - burn_in, 0) // length * length
        in_the_middle = jnp.where(step < length, step, jnp.minimum(step, burn_in + length // 2))
        back = in_the_middle if self.memory.overlap else on_the_grid
        window = window.earlier(jnp.minimum(back, window.n_older))
        count = window.leading(burn_in + length)[1][:, None]
        time = jnp.arange(burn_in + length) % count
        later = time[..., None] + np.arange(self.steps.n)
        ahead = (later < count[..., None]).sum(-1, dtype=jnp.int32)
        own, last = window.at(time), window.at(time + ahead - 1)

        def summed(values: Array) -> Array:
            ahead_of_each = values[np.arange(len(time))[:, None, None], jnp.minimum(later, count[..., None] - 1)]
            return discounted_sum(ahead_of_each, later < count[..., None], gamma ** np.arange(self.steps.n))

        extras = window.extras(own, last, lambda name: summed(own.extras[name]))
        if self.steps.next_action:
            after = window.at(time + ahead)
            has_next = (time + ahead <= window.n_newer[:, None]) & ~after.first
            extras |= {"next_action": after.action, "has_next_action": has_next}
        burnt = jnp.where(own.first[:, :1], 0, jnp.minimum(burn_in, count - 1))
        each = {N_STEPS: count, N_BURNT: burnt, N_AHEAD: ahead, OWN_REWARD: own.reward}
        extras |= {name: jnp.broadcast_to(x, time.shape) for name, x in each.items()}
        discount = jnp.where(last.terminated, 0, gamma**ahead).astype(jnp.float32)
        weight = jnp.broadcast_to(window.weight[:, None], time.shape)
        return Batch(own.obs, own.action, summed(own.reward), last.next_obs, discount, weight, extras)
