"""Fitted Q evaluation (Le et al., 2019): a policy's discounted return, from logged data alone."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property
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
from border_jax.nn.normalizer import Normalizer, relative_deviation
from border_jax.policies.policy import Policy
from border_jax.replay.storage import transition_packer
from border_jax.spaces import VECTOR, ChoiceActions

logger = logging.getLogger(__name__)

_FITS, _T_QUANTILE = 5, 2.776  # each on its own resample of the episodes; Student's, for 95% of so many
_HIDDEN, _BATCH, _RATE = (64, 64), 128, 2e-3
_HORIZONS, _LONGEST_HORIZON = 6, 1_000  # the target moves once for each step that values look ahead
_UPDATES_PER_MOVE, _LEAST_UPDATES = 40, 3_000
_MOST_DRIFT = 0.15  # in the second half; a fit that converges as gamma does still moves by 0.05
_CLASSIFIER_UPDATES, _UNLIKELY_ODDS, _MOST_UNLIKELY = 1_500, 50, 0.1
_BLUR = (
    0.1  # of continuous actions, for the classifier: no log holds the policy's exact ones, however well it covers them
)
_FEWEST_EPISODES, _MOST_CUT_OFF = 10, 0.1
_ROWS_AT_A_TIME, _MOST_STATES = 1_024, 4_096


class ValueEstimate(NamedTuple):
    value: float | None  # None where the data cannot support one, and the warnings say why
    interval: tuple[float, float] | None
    logged_value: float
    agreement: float
    warnings: list[str]


def estimate(policy: Policy, dataset: Dataset, seed: int = 0) -> ValueEstimate:
    policy.refuse_memory("be valued from a log")
    log, space, gamma = dataset.transitions(), dataset.spec.action, policy.learner.agent.gamma
    starts = np.flatnonzero(log.first)
    episode = np.cumsum(log.first != 0) - 1
    step = np.arange(len(dataset)) - starts[episode]
    logged_value = float((gamma**step * log.reward).sum() / len(starts))

    fitting = _Fitting(policy, dataset, min(_LONGEST_HORIZON, 1 / (1 - gamma) if gamma < 1 else step.max() + 1))
    chosen, next_chosen = (fitting.act(part) for part in ("obs", "next_obs"))
    distance = float(space.distance(chosen, np.asarray(log.action)).mean())
    agreement = 1 - distance if isinstance(space, ChoiceActions) else distance

    rng, histories = np.random.default_rng(seed), []
    fit, ring = backend.current().jit(fitting.fit), jax.device_put(dataset.ring.rows)
    for index in range(_FITS):
        logger.info("Fitting values, %d of %d", index + 1, _FITS)
        drawn = rng.integers(len(starts), size=len(starts))
        times_drawn = np.bincount(drawn, minlength=len(starts)).astype(np.float32)[episode]
        first = starts[drawn[:_MOST_STATES]]
        histories.append(np.asarray(fit(rng.integers(2**31), ring, next_chosen, times_drawn, first, chosen[first])))
    values, halfway = np.array(histories, np.float64).T
    value, margin = float(values.mean()), _T_QUANTILE * float(values.std(ddof=1))

    warnings, doubts = [], []
    if len(starts) < _FEWEST_EPISODES:
        doubts.append(f"The log has too few episodes ({len(starts)}) for an estimate")
    lasts = np.append(starts[1:], len(dataset)) - 1
    if (cut_off := float((gamma ** (step[lasts] + 1) * (log.terminated[lasts] == 0)).mean())) > _MOST_CUT_OFF:
        warnings.append(
            f"The log's episodes are cut off with {cut_off:.0%} of the discounted future still to come. The estimate "
            "includes that future and the logged value does not, so do not compare the two"
        )
    unlikely = float(backend.current().jit(fitting.unlikely_share)(rng.integers(2**31), ring, chosen))
    if unlikely > _MOST_UNLIKELY:
        doubts.append(
            f"In {unlikely:.0%} of the states the policy takes an action that the log hardly ever takes there. The "
            "data says nothing about those, so there is no estimate"
        )
    chance = (values - halfway).std(ddof=1) / math.sqrt(_FITS)  # halfway, the learning rate is still high
    if not abs(value - halfway.mean()) <= _MOST_DRIFT * max(abs(value), fitting.scale / 10) + chance:
        doubts.append(
            f"The fit has not converged, so there is no estimate: it went from {halfway.mean():.4g} to {value:.4g}"
        )
    for warning in warnings + doubts:
        logger.warning("%s.", warning)
    if doubts:
        return ValueEstimate(None, None, logged_value, agreement, warnings + doubts)
    return ValueEstimate(value, (value - margin, value + margin), logged_value, agreement, warnings)


@dataclass(frozen=True, eq=False)
class _Fitting:
    policy: Policy
    dataset: Dataset
    horizon: float

    def __post_init__(self) -> None:
        self.scale, self._normalizer  # noqa: B018  (outside any trace)

    @cached_property
    def scale(self) -> float:
        """Of returns, which the network gives in this unit."""
        log = self.dataset.transitions()
        steps = min(self.horizon, len(self.dataset) / max(1, int(np.count_nonzero(log.terminated))))
        return float(max(np.abs(log.reward).mean() * steps, log.reward.std())) or 1.0

    @cached_property
    def _normalizer(self) -> Any:
        if VECTOR not in self.dataset.spec.observation.parts:
            return None
        mean, variance = self.dataset.statistics()
        return Normalizer(mean, variance, 0, relative_deviation(mean, variance, np).astype(np.float32))  # type: ignore[arg-type]

    def act(self, part: str) -> np.ndarray:
        """The policy's action in each row."""
        size = min(_ROWS_AT_A_TIME, len(self.dataset))
        obs, example = getattr(self.dataset.transitions(), part), self.dataset.spec.observation.zeros()
        actions = []
        for start in range(0, len(self.dataset), size):
            rows = np.arange(start, start + size) % len(self.dataset)
            batch = jax.tree.map(lambda x, zero, rows=rows: x[rows].astype(zero.dtype), obs, example)
            actions.append(np.asarray(self.policy.learner.compiled_step(self.policy.state, None, batch)[0]))
        return np.concatenate(actions)[: len(self.dataset)]

    def _read(self, ring: PyTree, rows: Array) -> Any:
        return transition_packer(self.dataset.spec).unpack(tuple(array[rows] for array in ring))

    def _inputs(self, obs: Observation, action: Array) -> tuple[Observation, Array]:
        observation = self.dataset.spec.observation.unmasked
        parts = observation.split(self.policy.learner.inputs(obs))
        parts |= {VECTOR: self._normalizer(parts[VECTOR])} if self._normalizer else {}
        return observation.join(parts), self.dataset.spec.action.as_input(action)

    def _network(self, ring: PyTree, updates: int) -> Network:
        """LayerNorm keeps values from running away on actions that the data lacks."""
        example = self._read(ring, jnp.zeros(1, jnp.int32))
        rate = optax.linear_schedule(_RATE, 0, updates * 3 // 4, transition_begin=updates // 4)
        module = ActionValue(MLP(_HIDDEN, layer_norm=True))
        return Network(module, optax.adam(rate), self._inputs(example.obs, example.action))

    def fit(self, seed: Array, ring: PyTree, next_action: Array, weight: Array, first: Array, action: Array) -> Array:
        """The mean value of `action` in the rows `first`, at the end and halfway."""
        half = math.ceil(_HORIZONS * self.horizon / 2)
        per_move = max(_UPDATES_PER_MOVE, _LEAST_UPDATES // (2 * half))
        network, gamma = self._network(ring, 2 * half * per_move), self.policy.learner.agent.gamma
        rewards = self.dataset.transitions().reward
        bounds = (
            np.array([min(rewards.min(), 0), max(rewards.max(), 0)]) / (1 - gamma) / self.scale if gamma < 1 else ()
        )

        def move(model: Model, key: Key) -> tuple[Model, None]:
            target_params = model.params

            def update(model: Model, key: Key) -> tuple[Model, None]:
                rows = jax.random.randint(key, (_BATCH,), 0, len(weight))
                log = self._read(ring, rows)
                later = jnp.clip(network(target_params, *self._inputs(log.next_obs, next_action[rows])), *bounds)
                discount = jnp.where(log.terminated, 0, gamma)
                batch = Batch(log.obs, log.action, log.reward / self.scale, log.next_obs, discount, weight[rows])
                target = td_target(batch, later)

                def loss_fn(params: PyTree) -> tuple[Array, None]:
                    return (
                        batch.weight * (network(params, *self._inputs(log.obs, log.action)) - target) ** 2
                    ).mean(), None

                return network.step(model, loss_fn, lambda same: same)[0], None

            return jax.lax.scan(update, model, jax.random.split(key, per_move))[0], None

        def one_half(model: Model, key: Key) -> tuple[Model, Array]:
            model = jax.lax.scan(move, model, jax.random.split(key, half))[0]
            return model, self.scale * network(model.params, *self._inputs(self._read(ring, first).obs, action)).mean()

        init_key, key = jax.random.split(root_key(seed))
        return jax.lax.scan(one_half, network.init(init_key), jax.random.split(key))[1][::-1]

    def unlikely_share(self, seed: Array, ring: PyTree, chosen: Array) -> Array:
        """A classifier learns to tell the policy's actions from the logged ones, and is asked about other rows."""
        network, n_pairs = self._network(ring, _CLASSIFIER_UPDATES), -(-len(chosen) // 2)
        init_key, key, test_key, pair_key = jax.random.split(root_key(seed), 4)
        swapped = jax.random.randint(pair_key, (n_pairs,), 0, 2)  # or in episodes of two, it would see only first steps

        def one_of_each_pair(key: Key, size: int, side: int) -> Array:
            pairs = jax.random.randint(key, (size,), 0, n_pairs)
            return jnp.minimum(2 * pairs + (swapped[pairs] ^ side), len(chosen) - 1)

        def update(model: Model, key: Key) -> tuple[Model, None]:
            rows = one_of_each_pair(key, _BATCH, 0)
            log = self._read(ring, rows)
            actions = jnp.stack([chosen[rows], log.action])
            if not isinstance(self.dataset.spec.action, ChoiceActions):
                actions += _BLUR * jax.random.normal(jax.random.fold_in(key, 1), actions.shape, actions.dtype)

            def loss_fn(params: PyTree) -> tuple[Array, None]:
                own, logged = (network(params, *self._inputs(log.obs, a)) for a in actions)
                return (jax.nn.softplus(-own) + jax.nn.softplus(logged)).mean(), None

            return network.step(model, loss_fn, lambda same: same)[0], None

        model = jax.lax.scan(update, network.init(init_key), jax.random.split(key, _CLASSIFIER_UPDATES))[0]
        rows = one_of_each_pair(test_key, _MOST_STATES, 1)
        log_odds = network(model.params, *self._inputs(self._read(ring, rows).obs, chosen[rows]))
        n_actions = math.prod(getattr(self.dataset.spec.action, "counts", ()))  # a random log takes each so rarely
        return (log_odds > math.log(max(_UNLIKELY_ODDS, 5 * n_actions))).mean()
