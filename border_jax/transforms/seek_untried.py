"""Exploration that walks to the nearest action which was never tried, where states are discrete."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.agents.choices import value_of
from border_jax.core.types import Array, Batch, Key, Observation
from border_jax.core.windows import View, Window
from border_jax.transforms.base import Link, Transform

_PLACE, _NEXT_PLACE = "@place", "@next_place"  # The view adds these to each sample.
_NOWHERE = 0  # This row of the table takes what is no code, and is never followed.
_ENTRIES = 2**15
_FADE, _OUT_OF_REACH = 0.9, 1e-3  # An action is sought from up to 65 steps away.
_STEPS_IN_A_TURN, _TURNS_FOR_A_SEARCH = 128, 4
_MOST_SET = 1 / 8  # Plain numbers are a code if at most this share of them is not 0.


class SeekUntried(Transform):
    """Keeps a table of how near each action leads to one that was never tried, as E-values do (Choshen et al., 2018).

    An entry starts at 1, and a stored step sets it to a share of the best entry of the next state. In a quarter of the
    time, training follows the table while anything is within reach. So it finds a reward behind a long row of exact
    choices, which random actions all but never do. The agent's rewards and values stay as they are.

    States share the table by a hash, so the search also ends where there are too many to try.
    """

    @property
    def _n_places(self) -> int:
        return _ENTRIES // self.agent.spec.action.size

    def init(self, key: Key) -> Array:
        return jnp.ones((self._n_places, self.agent.spec.action.size), jnp.float32)

    def replay_view(self, view: View) -> View:
        return _WithPlaces(self, view)

    def fit(self, state: Array, batch: Batch, link: Link) -> Array:
        place, next_place = batch.extras[_PLACE], batch.extras[_NEXT_PLACE]
        nearness = jnp.where(next_place == _NOWHERE, 0, _FADE * state[next_place].max(-1))
        nearness = jnp.where(nearness < _OUT_OF_REACH, 0, nearness)
        writes = backend.current().sort_writes(place * state.shape[1] + batch.action, nearness)
        found = backend.current().scatter(jnp.full_like(state, -1), *writes, repeats_agree=False)
        found = link.reduce(found, jax.lax.pmax)
        return jnp.where(found < 0, state, found)

    def steer(self, state: Array, stored_obs: Observation, action: Array, env_steps: Array) -> Array:
        place = self.place_of(stored_obs)
        nearness = state[place]
        is_nearer = nearness.max(-1) > value_of(nearness, action)
        is_searching = env_steps // _STEPS_IN_A_TURN % _TURNS_FOR_A_SEARCH == 0
        return jnp.where(is_searching & is_nearer & (place != _NOWHERE), nearness.argmax(-1), action)

    def place_of(self, stored_obs: Observation) -> Array:
        """Return each state's row in the table. It follows from which features are not 0, so units do not matter."""
        is_set = stored_obs.reshape(len(stored_obs), -1) != 0
        weights = np.random.RandomState(0).randint(2**32, size=is_set.shape[1], dtype=np.uint32)
        place = 1 + (is_set * weights).sum(-1, dtype=np.uint32) % np.uint32(self._n_places - 1)
        is_declared = not any(field.is_quantity for field in self.observation.fields)
        is_code = is_declared | (is_set.sum(-1) <= _MOST_SET * is_set.shape[1])
        return jnp.where(is_code, place.astype(np.int32), _NOWHERE)


@dataclass(frozen=True)
class _WithPlaces:
    """The table needs single steps, however many the agent's returns have."""

    seeker: SeekUntried
    view: View

    def __call__(self, window: Window) -> Batch:
        batch, step = self.view(window), window.at(0)
        next_place = jnp.where(step.terminated, _NOWHERE, self.seeker.place_of(step.next_obs))
        return batch._replace(extras=batch.extras | {_PLACE: self.seeker.place_of(step.obs), _NEXT_PLACE: next_place})
