"""`gamma: auto`: a horizon that follows from how the observations move."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from border_jax.agents.settings import USUAL_GAMMA
from border_jax.agents.value_tail import RUIN
from border_jax.core.types import Array, Batch, Key
from border_jax.core.windows import NSteps, View
from border_jax.nn.normalizer import is_wild
from border_jax.spaces.extra import COUNTING, TIMES_OUT, Extra, episode_step
from border_jax.transforms.base import Link, Transform, Updated
from border_jax.transforms.dependence import Dependence, narrowed, running_mean, sample_size
from border_jax.transforms.horizon_view import (
    BLIND_END_RATE,
    EARLIER_OBS,
    ENDS_ON_THE_DOT,
    FIRST_REWARD,
    N_SUMMED,
    TERMINATED,
    StepsOfTheHorizon,
)

_MEMORY_IN_BATCHES = 400
# A good policy pulls the state back faster than it would move by itself, so the multiple is generous.
_RELAXATION_TIMES, _SHORTEST_HORIZON = 80, 50
_SHORTEST_EPISODE = 20  # A shorter one bounds the horizon no further.
_DEADLINE = 0.1  # Episodes end at a deadline if their lengths deviate by less than this share.
_ON_THE_DOT = 0.01  # Below this share, no action has any say in when they end.
_CLOCK = 0.995  # A feature shows the time if it explains this share of the variance of an episode's step.
# The future is dropped below the first z-score, and taken up again above the second. Chance alone reaches about 3.5.
_NO_EVIDENCE, _EVIDENCE = 4.5, 6.0
_FEWEST_TRANSITIONS = 2_000
_SPARSE = 0.9  # Rewards are sparse if two steps pay the same this often.


class Dynamics(NamedTuple):
    """Means over samples, of what the horizon follows from."""

    mean_step: Array  # It is about half of an episode's length.
    same_reward: Array  # The share of pairs of steps that pay the same.
    lengths: Array  # The share of samples that terminate, times their episode's length to the powers 0, 1 and 2.
    far_change: Array  # For each feature, its squared change since the episode was half as old.
    step_change: Array  # For each feature, its squared change in one step.
    shows_time: Array  # For each feature, its squared correlation with the episode's step.
    dependence: Dependence

    @property
    def relaxation_time(self) -> Array:
        """The steps in which the slowest feature forgets its value. One that is fixed for an episode has none."""
        return jnp.where(self.step_change > 0, self.far_change / self.step_change, 0).max()

    @property
    def mean_length(self) -> Array:
        """The mean length of the episodes that terminate."""
        return self.lengths[1] / (self.lengths[0] + 1e-20)

    @property
    def terminates(self) -> Array:
        """Whether some episodes have a true end."""
        return self.lengths[0] > 1e-10

    @property
    def ends_vary(self) -> Array:
        """Whether episodes terminate, and not at a deadline."""
        return self._lengths_deviate_by(_DEADLINE)

    @property
    def ends_on_the_dot(self) -> Array:
        """Whether most episodes terminate, and all of those after the same number of steps."""
        return (self.lengths[1] > 0.5) & ~self._lengths_deviate_by(_ON_THE_DOT)

    def _lengths_deviate_by(self, share: float) -> Array:
        mean_square = self.lengths[2] / (self.lengths[0] + 1e-20)
        return self.terminates & (mean_square > (1 + share**2) * self.mean_length**2)


class HorizonState(NamedTuple):
    """The horizon, and what it follows from."""

    gamma: Array
    takes_several_steps: Array
    has_clock: Array
    n_batches: Array
    dynamics: Dynamics


class Horizon(Transform):
    """Chooses the discount, and whether returns have one step or several.

    A payoff can be as far away as the state is slow, so the horizon is a multiple of the time that the slowest feature
    takes to forget its value. If neither a state nor an action tells anything about the next state, the future is
    only noise, and the discount is 0.

    Where the policy decides when an episode ends, a long horizon lets a small error make never ending look best, so
    it is then at most half of an episode. Where a plant can be ruined, it would keep the values of ruin alive for
    most of the run, so it is then short. Where episodes only time out, no data shows what lies beyond their length,
    and values that reach past it run away, so the horizon is then at most an episode.

    Returns of several steps count the mistakes of exploration. They are used only where news has far to travel: that
    of such an end, of a deadline, or of a sparse reward.
    """

    def init(self, key: Key) -> HorizonState:
        obs, zero, no = self.agent.example_obs, jnp.zeros((), jnp.float32), jnp.zeros((), bool)
        action = self.agent.spec.action.zeros()[None]
        dependence = Dependence.empty(self._causes(obs, action), self._effects(obs, np.zeros(1, bool)))
        features = jnp.zeros(obs.shape[1], jnp.float32)
        dynamics = Dynamics(zero, zero, jnp.zeros(3, jnp.float32), features, features, features, dependence)
        return HorizonState(zero + min(USUAL_GAMMA, self.agent.max_gamma), no, no, zero, dynamics)

    def declare_extras(self) -> Mapping[str, Extra]:
        return COUNTING

    def for_policy(self, state: HorizonState) -> None:
        return None

    def summary(self, state: HorizonState) -> dict[str, Any]:
        return {"gamma": state.gamma}

    def replay_view(self, view: View) -> View:
        assert isinstance(view, NSteps)
        return StepsOfTheHorizon(self.name, view)

    def update(self, state: HorizonState, batch: Batch, link: Link) -> Updated:
        state = link.now_and_then(lambda old: self.fit(old, batch, link), state)
        extras = {name: array for name, array in batch.extras.items() if name != EARLIER_OBS}
        is_blind = ~state.dynamics.ends_vary & ~state.has_clock
        extras[BLIND_END_RATE] = jnp.full_like(batch.reward, is_blind * state.dynamics.lengths[0])
        extras[ENDS_ON_THE_DOT] = jnp.full(batch.reward.shape, state.dynamics.ends_on_the_dot)
        states, info = link.call_next(batch._replace(extras=extras), link.key)
        return states | {self.name: state}, info._replace(metrics=info.metrics | {"gamma": state.gamma})

    def fit(self, state: HorizonState, batch: Batch, link: Link) -> HorizonState:
        n_batches = jnp.minimum(state.n_batches + 1, _MEMORY_IN_BATCHES)
        dynamics = running_mean(state.dynamics, link.reduce(self._dynamics(batch, link)), n_batches)

        n_stored, n_effective = sample_size(batch, n_batches, link.reduce)
        evidence = dynamics.dependence.largest_z_score(n_effective)
        is_early = (n_stored < _FEWEST_TRANSITIONS) | (n_effective < _FEWEST_TRANSITIONS / 2)
        has_future = is_early | (evidence > jnp.where(state.gamma > 0, _NO_EVIDENCE, _EVIDENCE))
        has_future &= dynamics.lengths[0] < 1  # Otherwise each episode is one step.
        news_travels_far = dynamics.ends_vary | (dynamics.same_reward > _SPARSE)

        horizon = _RELAXATION_TIMES * dynamics.relaxation_time
        horizon = jnp.where(dynamics.ends_vary, jnp.minimum(horizon, dynamics.mean_length / 2), horizon)
        if RUIN in batch.extras:
            horizon = jnp.minimum(horizon, _SHORTEST_HORIZON / batch.extras[RUIN][0])
        horizon = jnp.maximum(horizon, jnp.where(news_travels_far, 2, 1) * _SHORTEST_HORIZON)
        if TIMES_OUT not in batch.extras:  # A live system goes on after a cut, so its data does show what follows.
            episode = jnp.maximum(2 * dynamics.mean_step, _SHORTEST_EPISODE)
            horizon = jnp.where(dynamics.terminates, horizon, jnp.minimum(horizon, episode))
        gamma = jnp.where(has_future, jnp.minimum(1 - 1 / horizon, self.agent.max_gamma), 0)
        has_clock = dynamics.shows_time.max() > _CLOCK
        return HorizonState(gamma, has_future & (news_travels_far | has_clock), has_clock, n_batches, dynamics)

    def _dynamics(self, batch: Batch, link: Link) -> Dynamics:
        extras, now, step = batch.extras, jnp.tanh(batch.obs), episode_step(batch.extras)
        reward, length = extras[FIRST_REWARD], step + extras[N_SUMMED] - 1
        is_misread = is_wild(batch.obs).any(1)
        rows = jnp.where(is_misread, is_misread.argmin(), np.arange(len(step)))  # A few would hide a clock.
        time = Dependence.of((step[rows] - step[rows].mean())[:, None], batch.obs[rows])
        return Dynamics(
            mean_step=step.mean(dtype=jnp.float32),
            same_reward=(reward == jnp.roll(reward, 1)).mean(dtype=jnp.float32),
            lengths=(extras[TERMINATED] * jnp.stack([jnp.ones_like(length), length, length**2])).mean(1),
            far_change=((now - jnp.tanh(link.as_seen(extras[EARLIER_OBS]))) ** 2).mean(0),
            step_change=((jnp.tanh(batch.next_obs) - now) ** 2 / extras[N_SUMMED][:, None]).mean(0),
            shows_time=time.squared_correlations[0],
            dependence=Dependence.of(
                self._causes(batch.obs, batch.action), self._effects(batch.next_obs, extras[TERMINATED])
            ),
        )

    def _causes(self, obs: Array, action: Any) -> Array:
        """Return the state's features, the action's, and their products."""
        action = narrowed(self.agent.spec.action.as_input(action), 4)
        obs, action = (jnp.pad(x, [(0, 0), (1, 0)], constant_values=1) for x in (narrowed(jnp.tanh(obs), 8), action))
        return (obs[:, None] * action[..., None]).reshape(len(obs), -1)

    def _effects(self, next_obs: Array, terminated: Any) -> Array:
        features = narrowed(jnp.tanh(next_obs), 64) * ~terminated[:, None]  # What follows an end is never used.
        return jnp.concatenate([features, terminated[:, None]], axis=-1, dtype=jnp.float32)
