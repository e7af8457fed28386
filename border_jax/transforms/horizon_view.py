"""How replay is read under `gamma: auto`, and the extras by which the transforms of such a run tell each other."""

from dataclasses import dataclass, replace

import jax.numpy as jnp

from border_jax.agents.settings import USUAL_GAMMA
from border_jax.core.types import Batch
from border_jax.core.windows import NSteps, Window
from border_jax.spaces.extra import STEP, TIMES_OUT

# The view adds these to each sample.
FIRST_REWARD, TERMINATED, N_SUMMED = "@first_reward", "@terminated", "@steps_summed"
GAMMA, N_STORED, SLOT = "@gamma", "@n_stored", "@slot"
EARLIER_OBS = "@earlier_obs"  # It is the stored observation from when the sample's episode was half as old.
# `Horizon` adds these. Where episodes end at a deadline that no feature shows, it is the share of steps that end one.
BLIND_END_RATE = "@blind_end_rate"
ENDS_ON_THE_DOT = "@ends_on_the_dot"  # It says whether episodes terminate after one fixed number of steps.
# `RewardOutliers` adds these.
REWARD_CENTRE, REWARD_SPREAD = "@reward_centre", "@reward_spread"


@dataclass(frozen=True)
class StepsOfTheHorizon:
    """Gives n-step returns under the discount that the transform of that name has found."""

    name: str
    steps: NSteps

    def __call__(self, window: Window) -> Batch:
        state = window.agent_state.get(self.name)
        gamma = state.gamma if state else USUAL_GAMMA
        most = jnp.where(state.takes_several_steps, self.steps.n, 1) if state else self.steps.n
        batch, last, n_steps = replace(self.steps, gamma=gamma).up_to(window, most if self.steps.may_shorten else None)

        # Where the observation shows the time, a time limit is a deadline, and no reward lies beyond it.
        is_cut = batch.extras.get(TIMES_OUT, (n_steps <= window.n_newer) & window.at(n_steps).first)
        terminated = (last.terminated != 0) | (is_cut & (state.has_clock if state else False))
        earlier = window.at(-jnp.minimum(batch.extras[STEP] // 2, window.n_older))
        extras = {
            FIRST_REWARD: window.at(0).reward,
            TERMINATED: terminated,
            EARLIER_OBS: earlier.obs,
            SLOT: window.slot,
        }
        for name, number in ((N_SUMMED, n_steps), (GAMMA, gamma), (N_STORED, window.n_stored)):
            extras[name] = jnp.full(batch.reward.shape, number, jnp.float32)
        return batch._replace(discount=jnp.where(terminated, 0, batch.discount), extras=batch.extras | extras)
