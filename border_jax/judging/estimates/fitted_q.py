"""Fitted Q evaluation (Le et al., 2019), and a classifier that says where a log has nothing like a policy's action."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from border_jax import backend
from border_jax.agents import td_target
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree
from border_jax.datasets.dataset import Dataset
from border_jax.nn.modules import MLP, ActionValue
from border_jax.nn.network import Model, Network
from border_jax.replay.storage import transition_packer
from border_jax.spaces import VECTOR, Spec
from border_jax.transforms.one_hots import OneHots
from border_jax.transforms.standardise import Standardise

_HIDDEN, _BATCH, _RATE = (64, 64), 128, 2e-3
_HORIZONS, _LONGEST_HORIZON = 6, 1_000  # The target moves once for each step that values look ahead.
_UPDATES_PER_MOVE, _LEAST_UPDATES, _MOST_FOR_SIZE = 40, 2_000, 20_000
_CLASSIFIER_UPDATES, _UNLIKELY_ODDS = 1_500, 50
_BLUR = 0.1  # The classifier gets blurred actions, since no log holds a policy's exact continuous ones.
_ROWS_AT_A_TIME = 8_192


class Actions(NamedTuple):
    """A policy's, in each row of a log, as agents see them."""

    now: Any
    next: Any


class _Log(NamedTuple):
    """Holds all that depends on a log's numbers."""

    rows: PyTree
    statistics: Any  # They are those of the observations.
    scale: Array
    bounds: Array  # Values lie within these, in units of the scale.


@dataclass(frozen=True)
class _Programs:
    """The pure functions of a fit. They hold none of a log's numbers, so logs of one shape share what is compiled."""

    spec: Spec
    gamma: float
    horizon: float

    @cached_property
    def standardise(self) -> Standardise:
        return Standardise(everything=False, learns=False, robust=True).for_observations(self.spec.observation.unmasked)

    def _read(self, log: _Log, rows: Array) -> Any:
        return transition_packer(self.spec).unpack(tuple(array[rows] for array in log.rows))

    def _inputs(self, log: _Log, obs: Observation, action: Array) -> tuple[Observation, Array]:
        whole = self.spec.observation
        obs = whole.unmasked.network_input(whole.without_mask(obs)[0])
        if log.statistics is not None:
            obs = self.standardise.apply(log.statistics, None, obs)[0]
        if any(field.codes for field in whole.unmasked.fields):
            obs = OneHots().for_observations(whole.unmasked).apply(None, None, obs)[0]
        return obs, self.spec.action.as_input(action)

    def _network(self, log: _Log, updates: int = 4) -> Network:
        """LayerNorm keeps values from running away on actions that the data lacks."""
        example = self._read(log, jnp.zeros(1, jnp.int32))
        rate = optax.linear_schedule(_RATE, 0, updates * 3 // 4, transition_begin=updates // 4)
        module = ActionValue(MLP(_HIDDEN, layer_norm=True))
        return Network(module, optax.adam(rate), self._inputs(log, example.obs, example.action))

    def outputs(self, params: PyTree, log: _Log, rows: Array, actions: Array, of_obs: Array) -> Array:
        step = self._read(log, rows)
        obs = jax.tree.map(lambda now, later: jnp.where(of_obs, now, later), step.obs, step.next_obs)
        return self._network(log)(params, *self._inputs(log, obs, actions))

    def fit(self, seed: Array, log: _Log, next_action: Array, weight: Array) -> PyTree:
        half, gamma = math.ceil(_HORIZONS * self.horizon / 2), self.gamma
        least = min(max(_LEAST_UPDATES, len(weight) // 10), _MOST_FOR_SIZE)
        per_move = max(_UPDATES_PER_MOVE, least // (2 * half))
        network = self._network(log, 2 * half * per_move)

        def move(model: Model, key: Key) -> tuple[Model, None]:
            target_params = model.params

            def update(model: Model, key: Key) -> tuple[Model, None]:
                rows = jax.random.randint(key, (_BATCH,), 0, len(weight))
                step = self._read(log, rows)
                later = jnp.clip(
                    network(target_params, *self._inputs(log, step.next_obs, next_action[rows])), *log.bounds
                )
                discount = jnp.where(step.terminated, 0, gamma)
                batch = Batch(step.obs, step.action, step.reward / log.scale, step.next_obs, discount, weight[rows])
                target = td_target(batch, later)

                def loss_fn(params: PyTree) -> tuple[Array, None]:
                    error = network(params, *self._inputs(log, step.obs, step.action)) - target
                    return (batch.weight * error**2).mean(), None

                return network.step(model, loss_fn, lambda same: same)[0], None

            return jax.lax.scan(update, model, jax.random.split(key, per_move))[0], None

        def one_half(model: Model, key: Key) -> tuple[Model, PyTree]:
            model = jax.lax.scan(move, model, jax.random.split(key, half))[0]
            return model, model.params

        init_key, key = jax.random.split(root_key(seed))
        return jax.lax.scan(one_half, network.init(init_key), jax.random.split(key))[1]

    def classify(self, seed: Array, log: _Log, chosen: Array, taught: Array) -> PyTree:
        network, space = self._network(log, _CLASSIFIER_UPDATES), self.spec.action

        def blurred(actions: Array, key: Key) -> Array:
            discrete, continuous = space.split(actions)
            return space.join(discrete, continuous + _BLUR * jax.random.normal(key, continuous.shape, continuous.dtype))

        def update(model: Model, key: Key) -> tuple[Model, None]:
            row_key, *blur_keys = jax.random.split(key, 3)
            step = self._read(log, rows := jax.random.choice(row_key, taught, (_BATCH,)))
            inputs = [
                self._inputs(log, step.obs, blurred(*own))
                for own in zip((chosen[rows], step.action), blur_keys, strict=True)
            ]

            def loss_fn(params: PyTree) -> tuple[Array, None]:
                own, logged = (network(params, *each) for each in inputs)
                return (jax.nn.softplus(-own) + jax.nn.softplus(logged)).mean(), None

            return network.step(model, loss_fn, lambda same: same)[0], None

        init_key, key = jax.random.split(root_key(seed))
        return jax.lax.scan(update, network.init(init_key), jax.random.split(key, _CLASSIFIER_UPDATES))[0].params


@lru_cache(maxsize=4)
def _compiled(programs: _Programs, jit: Callable[..., Any]) -> dict[str, Any]:
    return {name: jit(getattr(programs, name)) for name in ("outputs", "fit", "classify")}


@dataclass(frozen=True, eq=False)
class Fitting:
    """Fits networks to one log."""

    dataset: Dataset
    gamma: float
    longest: int  # This is the length of the longest episode.

    def __post_init__(self) -> None:
        self._log  # noqa: B018  (outside any trace)

    @cached_property
    def _horizon(self) -> float:
        log = self.dataset.transitions()
        all_end = np.count_nonzero(log.terminated) == np.count_nonzero(log.first)
        discounted = 1 / (1 - self.gamma) if self.gamma < 1 else self.longest
        return min(_LONGEST_HORIZON, discounted, self.longest if all_end else math.inf)

    @cached_property
    def scale(self) -> float:
        """The unit in which the network gives returns."""
        log = self.dataset.transitions()
        steps = min(self._horizon, len(self.dataset) / max(1, int(np.count_nonzero(log.terminated))))
        return float(max(np.abs(log.reward).mean() * steps, log.reward.std())) or 1.0

    @cached_property
    def _log(self) -> _Log:
        rewards, statistics = self.dataset.transitions().reward, None
        if VECTOR in self.dataset.spec.observation.parts:
            statistics = self._programs.standardise.of_moments(*self.dataset.statistics(robust=True), 0, np)
        extremes = np.array([min(rewards.min(), 0), max(rewards.max(), 0)]) / self.scale
        bounds = extremes / (1 - self.gamma) if self.gamma < 1 else np.array([-np.inf, np.inf])
        return jax.device_put(
            _Log(self.dataset.ring.rows, statistics, *map(np.float32, (self.scale, bounds)))  # type: ignore[arg-type]
        )

    def outputs(self, params: PyTree, rows: np.ndarray, actions: Any, part: str = "obs") -> np.ndarray:
        """Return the network's outputs for those rows, with their entries of `actions`."""
        chunks = np.resize(rows, (-(-len(rows) // _ROWS_AT_A_TIME), _ROWS_AT_A_TIME))
        found = [self._compiled["outputs"](params, self._log, own, actions[own], part == "obs") for own in chunks]
        return np.concatenate(found)[: len(rows)].astype(np.float64)

    @cached_property
    def _programs(self) -> _Programs:
        return _Programs(self.dataset.spec, self.gamma, self._horizon)

    @property
    def _compiled(self) -> dict[str, Any]:
        return _compiled(self._programs, backend.current().precise_jit)

    def fit(self, seed: int, actions: Actions, weight: np.ndarray) -> list[PyTree]:
        """The network's params halfway, and at the end. Its outputs are in units of `scale`."""
        params = self._compiled["fit"](np.uint32(seed), self._log, actions.next, weight.astype(np.float32))
        return [jax.tree.map(lambda x, at=at: x[at], params) for at in (0, 1)]

    def classifier(self, seed: int, actions: Actions, taught: np.ndarray) -> PyTree:
        """Learn in those rows to tell a policy's actions from the logged ones. The outputs are the log odds."""
        return self._compiled["classify"](np.uint32(seed), self._log, actions.now, taught)

    @cached_property
    def unlikely_odds(self) -> float:
        """The odds from which the log hardly ever takes an action."""
        choices = self.dataset.spec.action.discrete
        n_actions = math.prod(choices.counts) if choices else 1  # A random log takes each so rarely.
        return max(_UNLIKELY_ODDS, 5 * n_actions)

    def unlikely(self, params: PyTree, actions: Actions, asked: np.ndarray) -> np.ndarray:
        """Return in which rows a classifier, which has not seen them, finds the policy's action unlike the log's."""
        odds, logged = self.unlikely_odds, self.dataset.transitions().action.astype(actions.now.dtype)
        of_log, of_policy = (self.outputs(params, asked, each) for each in (logged, actions.now))
        # On a short log it learns the rows by heart. So it is believed only where other logged actions bear it out.
        bars = np.append(math.log(odds), of_policy[of_policy > math.log(odds)])
        n_logged, n_chosen = (len(asked) - np.searchsorted(np.sort(scores), bars) for scores in (of_log, of_policy))
        return of_policy >= bars[n_logged * odds <= 5 * n_chosen].min(initial=np.inf)
