"""`gamma: auto`: a horizon that follows from how the observations move."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.settings import USUAL_GAMMA
from border_jax.core.types import Array, Batch, Key
from border_jax.core.windows import NSteps, View, Window
from border_jax.spaces.extra import COUNTING, STEP, Extra
from border_jax.transforms.base import Link, Transform, Updated
from border_jax.transforms.dependence import Dependence, narrowed

# The extras that the view adds to each sample.
FIRST_REWARD, TERMINATED, N_STEPS = "@first_reward", "@terminated", "@steps_summed"
GAMMA, N_STORED = "@gamma", "@n_stored"

_MEMORY_IN_BATCHES = 1_000
_RELAXATION_TIMES, _LONGEST_HORIZON = 20, 2_000
_DEADLINE = 0.1  # Episodes end at a deadline if their lengths deviate by less than this share.
# The future is dropped below the first z-score, and taken up again above the second. Chance alone reaches about 3.5.
_NO_EVIDENCE, _EVIDENCE = 4.5, 6.0
_FEWEST_TRANSITIONS = 2_000
_SPARSE = 0.9  # Rewards are sparse if two steps pay the same this often.


class HorizonState(NamedTuple):
    """The horizon, and the running means that it follows from."""

    gamma: Array
    takes_several_steps: Array
    n_batches: Array
    same_reward: Array  # The share of pairs of steps that pay the same.
    lengths: Array  # The share of samples that terminate, times their episode's length to the powers 0, 1 and 2.
    distances: Array  # For each feature: the squared distance between any two steps, and between consecutive ones.
    dependence: Dependence


class Horizon(Transform):
    """Chooses the discount, and whether returns have one step or several.

    A payoff can be as far away as the state is slow, so the horizon is a multiple of the time that the slowest feature
    takes to forget its value. If neither a state nor an action tells anything about the next state, the future is
    only noise, and the discount is 0.

    Where the policy decides when an episode ends, a long horizon lets a small error make never ending look best, so
    it is then at most half of an episode.

    Returns of several steps count the mistakes of exploration. They are used only where news has far to travel: that
    of such an end, or of a sparse reward.
    """

    def init(self, key: Key) -> HorizonState:
        obs, zero = self.agent.example_obs, jnp.zeros((), jnp.float32)
        action = self.agent.spec.action.zeros()[None]
        dependence = Dependence.empty(self._causes(obs, action), self._effects(obs, np.zeros(1, bool)))
        lengths, distances = jnp.zeros(3, jnp.float32), jnp.zeros((2, obs.shape[1]), jnp.float32)
        return HorizonState(zero + USUAL_GAMMA, zero, zero, zero, lengths, distances, dependence)

    def declare_extras(self) -> Mapping[str, Extra]:
        return COUNTING

    def for_policy(self, state: HorizonState) -> None:
        return None

    def summary(self, state: HorizonState) -> dict[str, Any]:
        return {"gamma": state.gamma}

    def replay_view(self, view: View) -> View:
        assert isinstance(view, NSteps)
        return _StepsOfTheHorizon(self.name, view)

    def _causes(self, obs: Array, action: Any) -> Array:
        """Return the state's features, the action's, and their products."""
        action = narrowed(self.agent.spec.action.as_input(action), 4)
        obs, action = (jnp.pad(x, [(0, 0), (1, 0)], constant_values=1) for x in (narrowed(jnp.tanh(obs), 8), action))
        return (obs[:, None] * action[..., None]).reshape(len(obs), -1)

    def _effects(self, next_obs: Array, terminated: Any) -> Array:
        return jnp.concatenate([narrowed(jnp.tanh(next_obs), 64), terminated[:, None]], axis=-1, dtype=jnp.float32)

    def fit(self, state: HorizonState, batch: Batch, link: Link) -> HorizonState:
        n_batches, size = jnp.minimum(state.n_batches + 1, _MEMORY_IN_BATCHES), len(batch.reward)
        now, then, reward = jnp.tanh(batch.obs), jnp.tanh(batch.next_obs), batch.extras[FIRST_REWARD]
        between_any, between_next = (now - jnp.roll(now, 1, 0)) ** 2, (then - now) ** 2 / batch.extras[N_STEPS][:, None]
        effects = self._effects(batch.next_obs, batch.extras[TERMINATED])
        length = batch.extras[STEP] + batch.extras[N_STEPS] - 1
        seen = (
            (reward == jnp.roll(reward, 1)).mean(dtype=jnp.float32),
            (batch.extras[TERMINATED] * jnp.stack([jnp.ones_like(length), length, length**2])).mean(1),
            jnp.stack([between_any, between_next]).mean(1),
            Dependence.of(self._causes(batch.obs, batch.action), effects),
        )
        same_reward, lengths, distances, dependence = jax.tree.map(
            lambda old, new: old + (new - old) / n_batches, tuple(state[3:]), link.reduce(seen)
        )

        n_stored = batch.extras[N_STORED][0]
        n_stored, n_drawn = link.reduce(jnp.stack([n_stored, n_batches * size]), jax.lax.psum)
        evidence = dependence.largest_z_score(1 / n_stored + 1 / n_drawn)
        is_early = jnp.minimum(n_stored, n_drawn) < _FEWEST_TRANSITIONS
        has_future = is_early | (evidence > jnp.where(state.gamma > 0, _NO_EVIDENCE, _EVIDENCE))
        horizon = jnp.minimum(_RELAXATION_TIMES * (distances[0] / (distances[1] + 1e-12)).max(), _LONGEST_HORIZON)

        mean_length, mean_square = lengths[1:] / (lengths[0] + 1e-20)
        ends_vary = (lengths[0] > 1e-10) & (mean_square > (1 + _DEADLINE**2) * mean_length**2)
        horizon = jnp.where(ends_vary, jnp.minimum(horizon, mean_length / 2), horizon)
        gamma = jnp.where(has_future, jnp.maximum(1 - 1 / horizon, USUAL_GAMMA), 0)
        several = jnp.float32(has_future & (ends_vary | (same_reward > _SPARSE)))
        return HorizonState(gamma, several, n_batches, same_reward, lengths, distances, dependence)

    def update(self, state: HorizonState, batch: Batch, link: Link) -> Updated:
        states, info = super().update(state, batch, link)
        return states, info._replace(metrics=info.metrics | {"gamma": state.gamma})


@dataclass(frozen=True)
class _StepsOfTheHorizon:
    """Gives n-step returns under the discount that the transform of that name has found."""

    name: str
    steps: NSteps

    def __call__(self, window: Window) -> Batch:
        state = window.agent_state.get(self.name)
        gamma = state.gamma if state else USUAL_GAMMA
        most = jnp.where(state.takes_several_steps > 0, self.steps.n, 1) if state else self.steps.n
        batch, last, n_steps = replace(self.steps, gamma=gamma).up_to(window, most if self.steps.may_shorten else None)
        extras = {FIRST_REWARD: window.at(0).reward, TERMINATED: last.terminated != 0}
        for name, number in ((N_STEPS, n_steps), (GAMMA, gamma), (N_STORED, window.n_stored)):
            extras[name] = jnp.full(batch.reward.shape, number, jnp.float32)
        return batch._replace(extras=batch.extras | extras)
